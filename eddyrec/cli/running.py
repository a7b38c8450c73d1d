"""Commands that run the system."""

from typing import Annotated

import typer

from eddyrec.cli.options import Config, Folder
from eddyrec.errors import InputError
from eddyrec.roles import Role

app = typer.Typer()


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
