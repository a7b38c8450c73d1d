"""Commands that print lists."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from eddyrec.cli.options import AsJson, Config, Folder, User, open_client
from eddyrec.errors import InputError

if TYPE_CHECKING:
    from eddyrec.client import Client
    from eddyrec.listing import Listing

app = typer.Typer()


def _repeated(name: str, metavar: str, meaning: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{meaning}; repeat for more.")


K = Annotated[int, typer.Option("-k", "--k", help="How many items.")]
Items = Annotated[list[str], typer.Argument(help="Items' ids.")]
Context = Annotated[list[str] | None, _repeated("--context", "FIELD=VALUE", "Such as device=phone")]
Filter = Annotated[list[str] | None, _repeated("--filter", "TERM", "Such as kind=tea, 'tags!=old' or 'price<=9'")]
Exclude = Annotated[list[str] | None, _repeated("--exclude", "ITEM", "Leave this item out")]
Boost = Annotated[list[str] | None, _repeated("--boost", "TERM*FACTOR", "Such as 'brand=acme*2'")]
Cap = Annotated[list[str] | None, _repeated("--cap", "FIELD=N", "At most N items for each value of a field")]
After = Annotated[str | None, typer.Option(help="For a further page: `next` from the last one's JSON.")]


def _show(ask: Callable[["Client"], "Listing"], as_json: bool, folder: Path | None, config: Path | None) -> None:
    from eddyrec import display
    from eddyrec.cli import printing

    with open_client(folder, config) as client, display.err.status("Loading"):
        found = ask(client)
    if as_json:
        display.as_json(found.as_data())
    else:
        printing.recommendations(found)


@app.command()
def recommend(
    user: Annotated[str | None, typer.Argument(help="A user's id. An unknown user, or none, gets trending.")] = None,
    basket: Annotated[list[str] | None, _repeated("--with", "ITEM", "An item of the visit or basket")] = None,
    like: Annotated[str | None, typer.Option("--similar-to", metavar="ITEM", help="The items nearest to one.")] = None,
    among: Annotated[list[str] | None, _repeated("--among", "ITEM", "Only put these in order")] = None,
    k: K = 10,
    context: Context = None,
    filters: Filter = None,
    exclude: Exclude = None,
    boost: Boost = None,
    cap: Cap = None,
    after: After = None,
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Print a list. It may be for a user or a basket, of similar items, of your own candidates, or of what trends."""
    from eddyrec.inputs.requests import request_of
    from eddyrec.inputs.terms import Terms
    from eddyrec.listing import Kind

    given: dict[Kind, list[str] | None] = {"session": basket, "similar": [like] if like else None, "rerank": among}
    kinds = [kind for kind, items in given.items() if items] or ["trending" if user is None else "user"]
    if len(kinds) > 1:
        raise InputError("Give only one of --with, --similar-to and --among.")
    rules = Terms(context or [], filters or [], exclude or [], boost or [], cap or [], after).fields()
    request = request_of(kinds[0], k, user=user, items=given.get(kinds[0]), **rules)
    _show(lambda client: client.answer([request])[0], as_json, folder, config)


@app.command()
def predict(
    user: User,
    items: Items,
    context: Context = None,
    model: Annotated[str | None, typer.Option(help="A model that rates.")] = None,
    as_json: AsJson = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Print the ratings that a user would give."""
    from eddyrec.inputs.terms import pairs_of

    situation = pairs_of("context", context or ())
    _show(lambda client: client.predict_ratings(user, items, situation, model), as_json, folder, config)


@app.command("click-through")
def click_through(as_json: AsJson = False, folder: Folder = None, config: Config = None) -> None:
    """Print how often lists were clicked. Counts are by kind of list and model version."""
    from eddyrec import display
    from eddyrec.cli import printing

    with open_client(folder, config) as client:
        (display.as_json if as_json else printing.click_through)(client.click_through())
