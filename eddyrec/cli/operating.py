"""Commands for operators."""

import typer

from eddyrec.cli.options import AsJson, Config, Folder, Roles, open_client, roles_of
from eddyrec.errors import UnavailableError

app = typer.Typer()


@app.command()
def status(as_json: AsJson = False, folder: Folder = None, config: Config = None) -> None:
    """Print counts, lag and live quality."""
    from eddyrec import display
    from eddyrec.cli import printing

    with open_client(folder, config) as client:
        (display.as_json if as_json else printing.status)(client.status())


@app.command()
def health(role: Roles = None, folder: Folder = None, config: Config = None) -> None:
    """Check the workers on this host, or in this container. The status is 1 if one has no heartbeat."""
    from contextlib import closing

    from eddyrec.config import find_system
    from eddyrec.monitoring.workers import check_workers
    from eddyrec.state.connection import connect

    settings, roles = find_system(folder, config), roles_of(role)
    with closing(connect(settings.redis)) as client:
        if problems := check_workers(settings, client, roles):
            raise UnavailableError(" ".join(problems))
    print(f"Healthy: {', '.join(roles)}.")
