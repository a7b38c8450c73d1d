"""Commands that read a file."""

from pathlib import Path
from typing import Annotated

import typer

from eddyrec.cli.options import AsJson, Config, Folder, Html, open_client
from eddyrec.errors import InputError

app = typer.Typer()

File = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A CSV or Parquet file.")]
DayFirst = Annotated[
    bool | None,
    typer.Option("--day-first/--month-first", help="How to read dates like 01/02/2024, if the file does not show it."),
]


@app.command("import")
def import_(
    file: File,
    items: Annotated[bool, typer.Option("--items", help="The file is a catalogue: item, and attributes.")] = False,
    users: Annotated[bool, typer.Option("--users", help="The file describes users: user, and attributes.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until everything is learned and in the lists.")] = False,
    day_first: DayFirst = None,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Publish a file of events, items or users. Importing the same file again doubles nothing."""
    from eddyrec.importing import import_file

    if items and users:
        raise InputError("A file holds items or users, not both. Give --items or --users.")
    with open_client(folder, config) as client:
        refused = import_file(
            client, file, "items" if items else "users" if users else "events", wait=wait, day_first=day_first
        )
    raise typer.Exit(1 if refused else 0)


@app.command()
def evaluate(
    file: File,
    items: Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="A catalogue for the log.")] = None,
    scored: Annotated[int, typer.Option(min=1, help="How many events to score.")] = 5000,
    context: Annotated[
        list[str] | None, typer.Option(help="A column that is known when a list is asked for; repeat for more.")
    ] = None,
    as_json: AsJson = False,
    html: Html = None,
    day_first: DayFirst = None,
    config: Config = None,
) -> None:
    """Replay a log in time order, and compare eddyrec with popularity and with each model alone. Needs no servers."""
    from eddyrec import display
    from eddyrec.config import read_settings
    from eddyrec.evaluation import command, tables

    report = command.evaluate_file(file, items, read_settings(config), scored, context or [], day_first)
    (display.as_json if as_json else tables.show)(report)
    if html:
        from eddyrec.evaluation.page import page

        html.write_text(page(report, file.name), encoding="utf-8")
