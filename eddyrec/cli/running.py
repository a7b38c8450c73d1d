"""Commands that run the system."""

from typing import TYPE_CHECKING, Annotated

import typer

from eddyrec.cli.options import Config, Folder
from eddyrec.errors import InputError
from eddyrec.roles import SERVE, Role

if TYPE_CHECKING:
    from eddyrec.config import Settings

app = typer.Typer()


def _logging(settings: "Settings") -> "Settings":
    from eddyrec.monitoring import logs

    logs.configure("supervisor", settings)
    return settings


@app.command()
def up(folder: Folder = None, config: Config = None) -> None:
    """Run Kafka, Redis, the workers and the HTTP API on this machine, until Ctrl-C."""
    from eddyrec import display
    from eddyrec.config import DEFAULT_DIR, read_settings
    from eddyrec.local.system import running

    with running(folder or DEFAULT_DIR, _logging(read_settings(config))) as (supervisor, settings):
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
        start_workers(supervisor, _logging(find_system(folder, config)), roles)
        print(f"Running: {', '.join(roles)}.", flush=True)
        supervisor.run()


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(help="Any but loopback needs a key.  [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="[default: 8420]")] = None,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Serve the HTTP API on your own Kafka and Redis, restarting it if it dies."""
    from eddyrec.config import find_system
    from eddyrec.local.processes import Supervisor
    from eddyrec.local.workers import start_workers

    settings = _logging(find_system(folder, config))
    http = settings.http.model_copy(update={"host": host or settings.http.host, "port": port or settings.http.port})
    with Supervisor() as supervisor:
        start_workers(supervisor, settings.model_copy(update={"http": http}), [SERVE])
        print(f"Serving {http.url}", flush=True)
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
