"""Commands about what the models have learned."""

import enum
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from eddyrec.cli.options import AsJson, Config, Folder, Html, User, open_client
from eddyrec.errors import InputError

app = typer.Typer()
models = typer.Typer(help="List or roll back the versions of trained models.", no_args_is_help=True)
app.add_typer(models, name="models")

Paper = enum.StrEnum("Paper", ["windows", "splitting", "ensemble", "symbolic", "autoencoder"])


@app.command()
def profile(
    user: User,
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Print what kinds of item a user likes and dislikes."""
    from eddyrec import display
    from eddyrec.cli import printing

    with open_client(folder, config) as client:
        (display.as_json if as_json else printing.profile)(client.profile(user))


@app.command()
def splits(
    limit: Annotated[int, typer.Option(min=1, help="How many of each kind, the most certain first.")] = 20,
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Print the items and users that context splits in two."""
    from eddyrec import display
    from eddyrec.cli import printing

    with open_client(folder, config) as client, display.err.status("Reading all users"):
        found = client.splits(limit)
    (display.as_json if as_json else printing.splits)(found)


@models.command("list")
def list_versions(as_json: AsJson = False, folder: Folder = None, config: Config = None) -> None:
    """Print the latest versions of each trained model, with their scores and what became of them."""
    from eddyrec import display
    from eddyrec.cli import printing

    with open_client(folder, config) as client:
        (display.as_json if as_json else printing.versions)(client.versions())


@models.command()
def rollback(
    model: Annotated[str, typer.Argument(help="A trained model.")] = "sequence",
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Withdraw the serving version of a model. The one before it takes over within seconds."""
    with open_client(folder, config) as client:
        withdrawn, serving = client.roll_back(model)
    successor = f"Version {serving.number} serves now" if serving else "Until the next training, lists do without it"
    print(f"Rolled back version {withdrawn.number} of {model}. {successor}.")


@app.command()
def reproduce(
    paper: Paper,
    data: Annotated[
        Path | None, typer.Argument(exists=True, file_okay=False, help="Leave it out to see where to get the data.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A small sample: a check that it runs, not a result.")] = False,
    as_json: AsJson = False,
    html: Html = None,
) -> None:
    """Test a paper's claim on its data. You give the folder with that; it needs no servers."""
    from eddyrec import display

    experiment = import_module(f"eddyrec.reproduce.{paper}")
    if data is None:
        raise InputError(experiment.SOURCE)
    findings = experiment.run(data, quick)
    if as_json:
        display.as_json(findings.as_data())
    else:
        findings.show()
    if html:
        html.write_text(findings.as_html(), encoding="utf-8")
