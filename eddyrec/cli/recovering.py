"""Commands for after something went wrong."""

from pathlib import Path
from typing import Annotated

import typer

from eddyrec.cli.options import AsJson, Config, Folder, in_a_folder, open_client

app = typer.Typer()
dead = typer.Typer(help="List refused records, or send them again.", no_args_is_help=True)
app.add_typer(dead, name="dead")

AcceptLoss = Annotated[
    bool, typer.Option("--accept-loss", help="Go on although Kafka no longer has all that is needed.")
]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask before the state in Redis is replaced.")]
_CATCHING_UP = "The workers now go on from Kafka, and make the lists again. `eddyrec status` shows how far they are."


@dead.command("list")
def list_letters(
    limit: Annotated[int, typer.Option(min=1, help="How many, the newest first.")] = 20,
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Print the latest dead letters, with their reasons."""
    from eddyrec import display
    from eddyrec.cli import printing

    with open_client(folder, config) as client:
        (display.as_json if as_json else printing.dead_letters)(client.dead_letters(limit))


@dead.command()
def replay(
    reason: Annotated[str, typer.Option(help="Only those whose reason has this text.")] = "",
    corrected: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Only those in this output of `list --json`, with its texts."),
    ] = None,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Send dead letters again, each once. One that is still bad comes back as a new dead letter."""
    from eddyrec.recovery.dead_letters import corrections

    texts = corrections(corrected) if corrected else None
    with open_client(folder, config) as client:
        print(f"Sent {client.replay_dead_letters(reason, texts):,} again.")


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(dir_okay=False, callback=in_a_folder)],
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Write the state in Redis to a file. Meanwhile lists are served, and new events wait in Kafka."""
    with open_client(folder, config) as client:
        client.back_up(file)
    print(f"Wrote {file}: {file.stat().st_size:,} bytes.")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    accept_loss: AcceptLoss = False,
    yes: Yes = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Replace the state in Redis with a backup. What Kafka has had since is applied on top."""
    with open_client(folder, config) as client:
        _confirm(client.settings.prefix, yes)
        client.restore(file, accept_loss)
    print(f"Restored. {_CATCHING_UP}")


@app.command()
def rebuild(accept_loss: AcceptLoss = False, yes: Yes = False, folder: Folder = None, config: Config = None) -> None:
    """Learn all again from Kafka. The state in Redis is dropped; the topics of events, items and users are read."""
    with open_client(folder, config) as client:
        _confirm(client.settings.prefix, yes)
        client.rebuild(accept_loss)
    print(f"Emptied. {_CATCHING_UP}")


def _confirm(prefix: str, yes: bool) -> None:
    if not yes:
        typer.confirm(f"This replaces all that Redis holds under {prefix!r}, lists included. Go on?", abort=True)
