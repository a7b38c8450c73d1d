"""An imported row is known by its line's number, so a file must be numbered the same way each time."""

from eddyrec.errors import InputError
from eddyrec.state.connection import Redis
from eddyrec.state.keys import Keys


def register(client: Redis, keys: Keys, digest: int, numbering: int) -> None:
    _, first = client.pipeline().hsetnx(keys.imports, digest, numbering).hget(keys.imports, digest).execute()
    if int(first) != numbering:
        raise InputError(
            "A file with the same first rows was imported before, and gave other events: it has changed since, or is "
            "now read with other options. Some events would be lost or doubled, so nothing was sent. Put the new or "
            "corrected rows in a file of their own, or finish an interrupted import with the earlier options."
        )
