"""The command line. Each command imports what it needs, so that the others start quickly."""

import enum
import io
import logging
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from eddyrec.errors import EddyrecError, InputError
from eddyrec.roles import Role

if TYPE_CHECKING:
    from eddyrec.client import Client

app = typer.Typer(
    help="A streaming recommender on Kafka, Faust and Redis.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
models = typer.Typer(help="List or roll back the versions of trained models.", no_args_is_help=True)
app.add_typer(models, name="models")


def _in_a_folder(file: Path | None) -> Path | None:
    if file and not file.parent.is_dir():
        raise InputError(f"There is no folder {file.parent} to write the report into.")
    return file


Paper = enum.StrEnum("Paper", ["windows", "splitting", "ensemble", "symbolic", "autoencoder"])
Html = Annotated[
    Path | None, typer.Option(dir_okay=False, callback=_in_a_folder, help="Also write a report with plots here.")
]
Folder = Annotated[
    Path | None, typer.Option("--dir", file_okay=False, help="The folder of `eddyrec up`.  [default: .eddyrec]")
]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.  [default: eddyrec.toml, if there is one]")]
File = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A CSV or Parquet file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DayFirst = Annotated[
    bool | None,
    typer.Option("--day-first/--month-first", help="How to read dates like 01/02/2024, if the file does not show it."),
]


def _client(folder: Path | None, config: Path | None) -> "Client":
    from eddyrec.client import Client
    from eddyrec.config import find_system

    return Client(settings=find_system(folder, config))


@app.command()
def up(folder: Folder = None, config: Config = None) -> None:
    """Run Kafka, Redis and the workers on this machine, until Ctrl-C."""
    from eddyrec import display
    from eddyrec.config import DEFAULT_DIR, read_settings
    from eddyrec.local.system import running

    with running(folder or DEFAULT_DIR, read_settings(config)) as (supervisor, settings):
        display.serving(settings)
        supervisor.run()


@app.command()
def worker(
    role: Annotated[list[Role] | None, typer.Option(help="A stage to run; repeat for more.  [default: all]")] = None,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Run the stages on your own Kafka and Redis, one process each, restarting any that dies."""
    from eddyrec.config import find_system
    from eddyrec.local.processes import Supervisor
    from eddyrec.local.workers import start_workers

    roles = list(dict.fromkeys(map(str, role or Role)))
    with Supervisor() as supervisor:
        start_workers(supervisor, find_system(folder, config), roles)
        print(f"Running: {', '.join(roles)}.", flush=True)
        supervisor.run()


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
    with _client(folder, config) as client:
        refused = import_file(
            client, file, "items" if items else "users" if users else "events", wait=wait, day_first=day_first
        )
    raise typer.Exit(1 if refused else 0)


@app.command()
def recommend(
    user: Annotated[str, typer.Argument(help="A user's id. An unknown user gets what is trending.")],
    k: Annotated[int, typer.Option("-k", "--k", help="How many items.")] = 10,
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Print a user's list."""
    from eddyrec import display

    with _client(folder, config) as client:
        (display.as_json if as_json else display.recommendations)(client.recommend(user, k))


@app.command()
def status(as_json: AsJson = False, folder: Folder = None, config: Config = None) -> None:
    """Print counts, lag and live quality."""
    from eddyrec import display

    with _client(folder, config) as client:
        (display.as_json if as_json else display.status)(client.status())


@app.command()
def profile(
    user: Annotated[str, typer.Argument(help="A user's id.")],
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Print what kinds of item a user likes and dislikes."""
    from eddyrec import display

    with _client(folder, config) as client:
        (display.as_json if as_json else display.profile)(client.profile(user))


@app.command()
def splits(
    limit: Annotated[int, typer.Option(min=1, help="How many of each kind, the most certain first.")] = 20,
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Print the items and users that context splits in two, and why."""
    from eddyrec import display

    with _client(folder, config) as client:
        (display.as_json if as_json else display.splits)(client.splits(limit))


@models.command("list")
def list_versions(as_json: AsJson = False, folder: Folder = None, config: Config = None) -> None:
    """Print the latest versions of each trained model, with their scores and what became of them."""
    from eddyrec import display

    with _client(folder, config) as client:
        (display.as_json if as_json else display.versions)(client.versions())


@models.command()
def rollback(
    model: Annotated[str, typer.Argument(help="A trained model.")] = "sequence",
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Withdraw the serving version of a model. The one before it takes over within seconds."""
    with _client(folder, config) as client:
        withdrawn, serving = client.roll_back(model)
    successor = f"Version {serving.number} serves now" if serving else "Until the next training, lists do without it"
    print(f"Rolled back version {withdrawn.number} of {model}. {successor}.")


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
    """Test a paper's claim on its data, in a folder that you give. Needs no servers."""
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


@app.command()
def demo(folder: Folder = None) -> None:
    """Stream 100,004 MovieLens ratings through a local system, and watch one click change a list."""
    try:
        from eddyrec.demo import run_demo
    except ModuleNotFoundError as error:
        raise InputError(
            f"The demo needs {error.name}: install eddyrec with its `demo` extra, or run `make demo`."
        ) from None

    run_demo(folder)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    # Set even for SIGINT, which a shell tells its background jobs to ignore.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        app()
    except (EddyrecError, OSError) as error:
        sys.exit(f"error: {error}")
