"""Commands that print lists."""

from typing import Annotated

import typer

from eddyrec.cli.options import AsJson, Config, Folder, open_client

app = typer.Typer()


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

    with open_client(folder, config) as client:
        found = client.recommend(user, k)
    display.as_json(found.as_data()) if as_json else display.recommendations(found)
