"""The version of each stored format. Changing a layout means a new version here, and a way to read the old one."""

from eddyrec.errors import StateError

VERSIONS = {
    "redis": 1,  # the keys, each stage's head, and the catalogue's records
    "user": 1,  # a user's profile, archive, account and link
    "model": 1,  # the pages of the item model
    "trained": 1,  # the ledgers and files of trained models
    "list": 1,  # the JSON that apps read
    "wire": 1,  # records in the internal topics
    "erased": 1,  # records in the topic of erasures
    "backup": 1,  # the file of `eddyrec backup`
    "file": 1,  # a saved Recommender
}


def check_version(kind: str, found: object) -> None:
    if found != VERSIONS[kind]:
        raise StateError(
            f"Found {kind} data in format {found}, but this release reads format {VERSIONS[kind]}. "
            "Run the release that wrote it, or a newer one. Nothing was changed."
        )
