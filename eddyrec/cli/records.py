"""Commands for one event, item or user. Each returns once its change has taken effect."""

from typing import Annotated

import typer

from eddyrec.cli.options import Config, Folder, User, open_client
from eddyrec.errors import InputError

app = typer.Typer()
items = typer.Typer(help="Read, change, hide, expire or delete an item.", no_args_is_help=True)
users = typer.Typer(help="Describe, join, export or erase a user.", no_args_is_help=True)
app.add_typer(items, name="items")
app.add_typer(users, name="users")

Item = Annotated[str, typer.Argument(help="An item's id.")]
Fields = Annotated[list[str] | None, typer.Argument(metavar="FIELD=VALUE...", show_default=False)]


def _pairs(fields: list[str] | None) -> dict[str, str]:
    from eddyrec.inputs.terms import pairs_of

    return pairs_of("field", fields or ())


@app.command()
def send(user: User, item: Item, fields: Fields = None, folder: Folder = None, config: Config = None) -> None:
    """Send one event. It may have fields such as type=purchase, rating=5 or list=ID; others are context."""
    with open_client(folder, config) as client:
        client.learn([_pairs(fields) | {"user": user, "item": item}], wait=True)


@items.command("show")
def show_item(item: Item, folder: Folder = None, config: Config = None) -> None:
    """Print an item as JSON."""
    from eddyrec import display

    with open_client(folder, config) as client:
        if (found := client.item(item)) is None:
            raise InputError(f"The item {item!r} is not in the catalogue.")
    display.as_json(found)


@items.command("set")
def set_item(item: Item, fields: Fields = None, folder: Folder = None, config: Config = None) -> None:
    """Add an item, or change these attributes and keep the others. a|b is a list, and no value removes one."""
    with open_client(folder, config) as client:
        client.update_item(item, {field: value or None for field, value in _pairs(fields).items()})


@items.command()
def hide(
    item: Item,
    undo: Annotated[bool, typer.Option("--undo", help="Show it again.")] = False,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Take an item out of all lists."""
    with open_client(folder, config) as client:
        client.hide_item(item, not undo)


@items.command()
def expire(
    item: Item,
    at: Annotated[str, typer.Argument(help="ISO 8601, Unix seconds, or `never`.")],
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Have an item leave all lists at a time."""
    with open_client(folder, config) as client:
        client.expire_item(item, None if at == "never" else at)


@items.command()
def delete(item: Item, folder: Folder = None, config: Config = None) -> None:
    """Drop an item's attributes, and keep it out of all lists until it is added again."""
    with open_client(folder, config) as client:
        client.delete_item(item)


@users.command("set")
def set_user(user: User, fields: Fields = None, folder: Folder = None, config: Config = None) -> None:
    """Replace a user's attributes."""
    with open_client(folder, config) as client:
        client.change("user", _pairs(fields) | {"user": user})


@users.command()
def join(
    visitor: Annotated[str, typer.Argument(help="The id that the visitor had before logging in.")],
    user: User,
    folder: Folder = None,
    config: Config = None,
) -> None:
    """Make a visitor's history, and any later events under that id, a user's."""
    with open_client(folder, config) as client:
        client.join(visitor, user)


@users.command()
def export(user: User, folder: Folder = None, config: Config = None) -> None:
    """Print all that is kept of a user, as JSON."""
    from eddyrec import display

    with open_client(folder, config) as client:
        display.as_json(client.export_user(user))


@users.command()
def erase(user: User, folder: Folder = None, config: Config = None) -> None:
    """Remove all that is kept of a user and of the visitors who joined them. This cannot be undone."""
    with open_client(folder, config) as client:
        client.erase_user(user)
