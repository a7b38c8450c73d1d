"""Commands that read a file."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from eddyrec.cli.options import AsJson, Config, Folder, Html, open_client
from eddyrec.errors import InputError
from eddyrec.inputs.files.options import Options, read_mapping

app = typer.Typer()

File = Annotated[
    Path, typer.Argument(exists=True, dir_okay=False, help="CSV, TSV, JSON Lines, Parquet or xlsx, compressed or not.")
]
Map = Annotated[
    list[str] | None,
    typer.Option(
        "--map", metavar="FIELD=COLUMN", help="Which column holds a field, as in user=Buyer; repeat for more."
    ),
]
Keep = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN", help="Take this as context or as an attribute, and drop those not named; repeat for more."
    ),
]
Drop = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Leave this out; repeat for more.")]
Type = Annotated[str | None, typer.Option("--type", help="The type of events that have none, such as purchase.")]
DecimalComma = Annotated[
    bool | None,
    typer.Option(
        "--decimal-comma/--decimal-point", help="How to read attributes like 1,234, if the file does not show it."
    ),
]
Encoding = Annotated[str | None, typer.Option(help="That of a text file, such as cp1252.  [default: utf-8]")]
Sheet = Annotated[str | None, typer.Option(help="The sheet to read, if several have the columns.")]
Refused = Annotated[
    Path | None,
    typer.Option(dir_okay=False, help="List the refused rows in this CSV.  [default: a new temporary file]"),
]
DayFirst = Annotated[
    bool | None,
    typer.Option("--day-first/--month-first", help="How to read dates like 01/02/2024, if the file does not show it."),
]
DaysFrom = Annotated[
    datetime | None, typer.Option(formats=["%Y-%m-%d"], help="The times are numbers of days since this date.")
]


def _options(ctx: typer.Context) -> Options:
    """From the parameters that both commands declare, `mapped` to `refused`."""
    given = ctx.params
    return Options(
        mapped=read_mapping(given["mapped"] or ()),
        keep=given["keep"] or (),
        drop=given["drop"] or (),
        type=given["event_type"],
        day_first=given["day_first"],
        days_from=given["days_from"],
        decimal_comma=given["decimal_comma"],
        encoding=given["encoding"],
        sheet=given["sheet"],
        refused=Path(given["refused"]) if given["refused"] else None,
    )


@app.command("import")
def import_(
    ctx: typer.Context,
    file: File,
    items: Annotated[bool, typer.Option("--items", help="The file is a catalogue: item, and attributes.")] = False,
    users: Annotated[bool, typer.Option("--users", help="The file describes users: user, and attributes.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until everything is learned and in the lists.")] = False,
    mapped: Map = None,
    keep: Keep = None,
    drop: Drop = None,
    event_type: Type = None,
    day_first: DayFirst = None,
    days_from: DaysFrom = None,
    decimal_comma: DecimalComma = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    refused: Refused = None,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Publish a file of events, items or users. Importing the same file again doubles nothing.

    Exits with 1 if rows were refused, other than the returns and guests' orders in a list of sales.
    """
    from eddyrec.importing import import_file

    if items and users:
        raise InputError("A file holds items or users, not both. Give --items or --users.")
    options = _options(ctx)
    with open_client(folder, config) as client:
        sound = import_file(client, file, "items" if items else "users" if users else "events", options, wait=wait)
    raise typer.Exit(0 if sound else 1)


@app.command()
def evaluate(
    ctx: typer.Context,
    file: File,
    items: Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="A catalogue for the log.")] = None,
    scored: Annotated[int, typer.Option(min=1, help="How many events to score.")] = 5000,
    context: Annotated[
        list[str] | None, typer.Option(help="A column that is known when a list is asked for; repeat for more.")
    ] = None,
    as_json: AsJson = False,
    html: Html = None,
    mapped: Map = None,
    keep: Keep = None,
    drop: Drop = None,
    event_type: Type = None,
    day_first: DayFirst = None,
    days_from: DaysFrom = None,
    decimal_comma: DecimalComma = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    refused: Refused = None,
    config: Config = None,
) -> None:
    """Measure how well eddyrec does on a log. It is compared with popularity and each model alone, without servers."""
    from eddyrec import display
    from eddyrec.config import read_settings
    from eddyrec.evaluation import command, tables

    options = _options(ctx)
    report = command.evaluate_file(file, items, read_settings(config), scored, context or [], options)
    (display.as_json if as_json else tables.show)(report)
    if html:
        from eddyrec.evaluation.page import page

        html.write_text(page(report, file.name), encoding="utf-8")
