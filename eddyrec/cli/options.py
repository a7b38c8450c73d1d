"""What several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from eddyrec.errors import InputError
from eddyrec.roles import Role

if TYPE_CHECKING:
    from eddyrec.client import Client


def in_a_folder(file: Path | None) -> Path | None:
    if file and not file.parent.is_dir():
        raise InputError(f"There is no folder {file.parent} to write {file.name} into.")
    return file


Html = Annotated[
    Path | None, typer.Option(dir_okay=False, callback=in_a_folder, help="Also write a report with plots here.")
]
Folder = Annotated[
    Path | None, typer.Option("--dir", file_okay=False, help="The folder of `eddyrec up`.  [default: .eddyrec]")
]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.  [default: eddyrec.toml, if there is one]")]
User = Annotated[str, typer.Argument(help="A user's id.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Roles = Annotated[list[Role] | None, typer.Option(help="A stage; repeat for more.  [default: all]")]


def roles_of(given: list[Role] | None) -> list[str]:
    return list(dict.fromkeys(map(str, given or Role)))


def open_client(folder: Path | None, config: Path | None) -> "Client":
    from eddyrec.client import Client
    from eddyrec.config import DEFAULT_DIR, find_system

    try:
        settings = find_system(folder, config)
    except InputError:
        from eddyrec.local.folder import wait_for_start

        wait_for_start(folder or DEFAULT_DIR)
        settings = find_system(folder, config)
    return Client(settings=settings)
