"""Commands for operators."""

import typer

from eddyrec.cli.options import AsJson, Config, Folder, open_client

app = typer.Typer()


@app.command()
def status(as_json: AsJson = False, folder: Folder = None, config: Config = None) -> None:
    """Print counts, lag and live quality."""
    from eddyrec import display

    with open_client(folder, config) as client:
        (display.as_json if as_json else display.status)(client.status())
