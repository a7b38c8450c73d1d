"""Commands for operators."""

from typing import Annotated

import typer

from eddyrec.cli.options import AsJson, Config, Folder, open_client
from eddyrec.errors import UnavailableError
from eddyrec.roles import Role

app = typer.Typer()


@app.command()
def status(as_json: AsJson = False, folder: Folder = None, config: Config = None) -> None:
    """Print counts, lag and live quality."""
    from eddyrec import display

    with open_client(folder, config) as client:
        (display.as_json if as_json else display.status)(client.status())


@app.command()
def health(
    role: Annotated[list[Role] | None, typer.Option(help="A stage to check; repeat for more.  [default: all]")] = None,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Check the heartbeats of the workers on this host, or in this container. The status is 1 if one is silent."""
    from contextlib import closing

    from eddyrec.config import find_system
    from eddyrec.monitoring.workers import check_workers
    from eddyrec.state.connection import connect

    settings, roles = find_system(folder, config), list(dict.fromkeys(map(str, role or Role)))
    with closing(connect(settings.redis)) as client:
        if problems := check_workers(settings, client, roles):
            raise UnavailableError(" ".join(problems))
    print(f"Healthy: {', '.join(roles)}.")
