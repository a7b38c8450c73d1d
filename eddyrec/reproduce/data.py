"""Finds and reads the files of the published data sets."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from eddyrec.errors import InputError
from eddyrec.inputs import frames
from eddyrec.inputs.events import check
from eddyrec.inputs.files.whole import read_file, read_table
from eddyrec.models.arrays import Events

MOVIELENS = (
    "Give the folder of MovieLens 100K (Harper and Konstan, 2015; research use), from grouplens.org. "
    "Any folder with a file called events or ratings will do too, with user, item and rating columns, and perhaps "
    "files called items and users."
)
_LEAST_RATINGS = 500


class Ratings(NamedTuple):
    log: pd.DataFrame  # user, item, rating and any context
    items: pd.DataFrame  # attributes; may be empty
    users: pd.DataFrame

    def split(self, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """80% to train on and 20% to test on, at random, as the papers do."""
        log = self.log.sample(frac=1, random_state=seed, ignore_index=True)
        return log[len(log) // 5 :], log[: len(log) // 5]


def find(folder: Path, *stems: str) -> Path | None:
    """The file in `folder` with one of these names, whatever its case and endings."""
    files = {file.name.partition(".")[0].lower(): file for file in sorted(folder.iterdir(), reverse=True)}
    return next((files[stem.lower()] for stem in stems if stem.lower() in files), None)


def require(folder: Path, stem: str, source: str) -> Path:
    if (file := find(folder, stem)) is None:
        raise InputError(f"{folder} has no {stem} file. {source}")
    return file


def read(file: Path, texts: Sequence[str], numbers: Sequence[str]) -> pd.DataFrame:
    """These columns of `file`. Every row must have a number in each of `numbers`."""
    table = read_table(file, [*texts, *numbers])
    for name in numbers:
        found = pd.to_numeric(table[name].astype("string").str.replace(",", "."), errors="coerce").astype(float)
        if (bad := ~(found.abs() < 1e15)).any():
            raise InputError(f"{file}, row {bad.idxmax()}: {name} is not a number: {table[name][bad].iloc[0]!r:.40}")
        table[name] = found
    return table.astype(dict.fromkeys(texts, "string")).reset_index(drop=True)


def read_log(file: Path, context: Sequence[str] = ()) -> pd.DataFrame:
    """Ratings, with the columns `context`, in which "NA" is missing."""
    table = read_file(file)
    if "rating" not in table:
        raise InputError(f"{file} has no rating column.")
    log = (
        table[["user", "item"]]
        .astype("string")
        .assign(rating=frames.read_frame(table[["user", "item", "rating"]]).rating)
    )
    if (bad := ~np.isfinite(log["rating"]) | (log[["user", "item"]].fillna("") == "").any(axis=1)).any():
        raise InputError(f"{file}, row {bad.idxmax()}: every row needs a user, an item and a rating that is a number.")
    if context:
        log = log.join(read_table(file, context).astype("string").replace("NA", ""))
    return _enough(log.reset_index(drop=True), file)


def read_ratings(folder: Path, quick: bool) -> Ratings:
    """With `quick`, only the 150 users and 200 items with the most ratings."""
    if (folder / "u.data").exists():
        data = _read_movielens(folder)
    elif file := find(folder, "events", "ratings"):
        data = Ratings(read_log(file), _attributes(folder, "items"), _attributes(folder, "users"))
    else:
        raise InputError(f"{folder} has no ratings. {MOVIELENS}")
    log = data.log.drop_duplicates(["user", "item"], keep="last")
    for name, most in (("item", 200), ("user", 150)) if quick else ():
        log = log[log[name].isin(log[name].value_counts().index[:most])]
    items = data.items[data.items["item"].astype("string").isin(log["item"])] if len(data.items) else data.items
    return Ratings(_enough(log, folder), items.drop(columns=["title", "year"], errors="ignore"), data.users)


def as_events(log: pd.DataFrame, first_ms: int = 0) -> Events:
    """A millisecond apart."""
    return check(frames.read_frame(log), first_ms + np.arange(len(log)), time.time())[0]


def _attributes(folder: Path, kind: str) -> pd.DataFrame:
    return read_file(file, kind) if (file := find(folder, kind)) else pd.DataFrame()


def _enough(log: pd.DataFrame, place: Path) -> pd.DataFrame:
    if len(log) < _LEAST_RATINGS or log["rating"].nunique() < 2:
        raise InputError(f"{place} gives {len(log):,} ratings. It takes {_LEAST_RATINGS}, and not all the same.")
    return log


def _read_movielens(folder: Path) -> Ratings:
    items = read_file(folder / "u.item", "items")[["item", "genres"]]
    return Ratings(read_log(folder / "u.data"), items, read_file(folder / "u.user", "users").drop(columns="zip"))
