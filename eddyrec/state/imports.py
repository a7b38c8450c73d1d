"""An imported row is known by its line's number, so a file must be numbered the same way each time."""

from eddyrec.errors import InputError
from eddyrec.state.connection import Redis
from eddyrec.state.keys import Keys


def register(client: Redis, keys: Keys, digest: int, numbering: int) -> None:
    _, first = client.pipeline().hsetnx(keys.imports, digest, numbering).hget(keys.imports, digest).execute()
    if int(first) != numbering:
        raise InputError(
            "This file was imported before, but is now read differently: with other times, columns or types, or with "
            "other rows refused. Some would be lost or doubled. Import it with the earlier options and settings, or "
            "put the missing rows in a file of their own."
        )
