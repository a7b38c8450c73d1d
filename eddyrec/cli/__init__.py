"""The command line. Each command imports what it needs, so that the others start quickly."""

import io
import logging
import signal
import sys
from typing import Annotated

import typer

from eddyrec.cli import files, lists, models, operating, records, recovering, running
from eddyrec.errors import EddyrecError

app = typer.Typer(
    help="A streaming recommender on Kafka, Faust and Redis.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (running, files, lists, records, operating, recovering, models):
    app.add_typer(commands.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"eddyrec {version('eddyrec')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    # Set even for SIGINT, which a shell tells its background jobs to ignore.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        app()
    except (EddyrecError, OSError) as error:
        from eddyrec.monitoring.logs import in_json

        if in_json():
            logging.error("%s", error)
        sys.exit(1 if in_json() else f"error: {error}")
