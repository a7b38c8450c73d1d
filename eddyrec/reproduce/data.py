"""Finds and reads the files of the published data sets."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from eddyrec.errors import InputError
from eddyrec.inputs.files import read_table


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
