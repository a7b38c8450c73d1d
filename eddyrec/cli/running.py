"""Commands that run the system."""

from typing import TYPE_CHECKING, Annotated

import typer

from eddyrec.cli.options import Config, Folder, Roles, roles_of
from eddyrec.errors import InputError
from eddyrec.roles import SERVE

if TYPE_CHECKING:
    from eddyrec.config import Settings

app = typer.Typer()


def _logging(settings: "Settings") -> "Settings":
    from eddyrec.monitoring import logs

    logs.configure("supervisor", settings)
    return settings


def _keep_running(settings: "Settings", roles: list[str], when_ready: str) -> None:
    from eddyrec.local.processes import Supervisor
    from eddyrec.local.workers import start_workers

    with Supervisor() as supervisor:
        start_workers(supervisor, _logging(settings), roles)
        print(when_ready, flush=True)
        supervisor.run()


@app.command()
def up(folder: Folder = None, config: Config = None) -> None:
    """Run everything on this machine. That is Kafka, Redis, the workers and the HTTP API, until Ctrl-C."""
    from eddyrec import display
    from eddyrec.config import DEFAULT_DIR, read_settings
    from eddyrec.local.system import running

    with running(folder or DEFAULT_DIR, _logging(read_settings(config))) as (supervisor, settings):
        display.serving(settings)
        supervisor.run()


@app.command()
def worker(role: Roles = None, folder: Folder = None, config: Config = None) -> None:
    """Run the stages on your own Kafka and Redis. Each is a process, and is restarted if it dies."""
    from eddyrec.config import find_system

    roles = roles_of(role)
    _keep_running(find_system(folder, config), roles, f"Running: {', '.join(roles)}.")


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(help="Any but loopback needs a key.  [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="[default: 8420]")] = None,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Serve the HTTP API on your own Kafka and Redis. It is restarted if it dies."""
    from eddyrec.config import find_system

    settings = find_system(folder, config)
    http = settings.http.model_copy(update={"host": host or settings.http.host, "port": port or settings.http.port})
    _keep_running(settings.model_copy(update={"http": http}), [SERVE], f"Serving {http.url}")


@app.command()
def demo(folder: Folder = None) -> None:
    """Watch one click change a list. First 100,004 MovieLens ratings are streamed through a local system."""
    try:
        from eddyrec.demo import run_demo
    except ModuleNotFoundError as error:
        raise InputError(
            f"The demo needs {error.name}. Run `pip install {error.name}`, or install eddyrec with its `demo` extra."
        ) from None

    run_demo(folder)
