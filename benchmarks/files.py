"""Peak memory and speed of reading a made-up log whose rows are in no order.

python benchmarks/files.py 1000000 10000000                # eddyrec import, up to the point of sending to Kafka
python benchmarks/files.py 1000000 --format parquet
python benchmarks/files.py 1000000 --evaluate              # eddyrec evaluate, up to the start of its replay
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from resource import RUSAGE_SELF, getrusage
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet

from eddyrec import Client, Settings, display
from eddyrec.importing import import_file
from eddyrec.inputs.files.events import gather
from eddyrec.inputs.files.options import Options
from eddyrec.inputs.files.source import open_source
from eddyrec.inputs.lines import Lines

_PART = 500_000


class Discarding(Client):
    def publish(
        self, topic: str, encoded: Lines, file: int = 0, on_progress: Callable[[int], None] = lambda _: None
    ) -> dict[Any, int]:
        on_progress(sum(1 for _ in encoded.lines))
        return {}


def made_up(rows: int) -> Iterator[pd.DataFrame]:
    """Twenty events for each user, over a year."""
    rng = np.random.default_rng(0)
    for low in range(0, rows, _PART):
        size = min(_PART, rows - low)
        yield pd.DataFrame(
            {
                "userId": rng.integers(0, rows // 20 + 1, size),
                "movieId": (50_000 * rng.random(size) ** 3).astype(int),
                "rating": rng.integers(1, 11, size) / 2,
                "timestamp": pd.to_datetime(1_700_000_000 + rng.integers(0, 365 * 86_400, size), unit="s"),
                "device": rng.choice(["phone", "desk", "tablet"], size),
            }
        )


def write(path: Path, rows: int) -> None:
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.concat_tables(map(pyarrow.table, made_up(rows))), path)
    elif path.suffix == ".xlsx":
        pd.concat(made_up(rows)).to_excel(path, index=False)
    else:
        for n, part in enumerate(made_up(rows)):
            if path.suffix == ".csv":
                part.to_csv(path, mode="a", header=not n, index=False)
            else:
                part.to_json(path, mode="a", orient="records", lines=True, date_format="iso")


def measure(path: Path, evaluate: bool) -> tuple[float, int]:
    """Seconds, and the peak of resident memory in MB. Linux counts that in KiB."""
    settings, started = Settings(), time.perf_counter()
    if evaluate:
        with open_source(path, "events", settings.fields, Options(), display.progress()) as source:
            gather(source)
    else:
        import_file(Discarding(settings=settings), path, "events", Options(), wait=False)
    return time.perf_counter() - started, getrusage(RUSAGE_SELF).ru_maxrss * 1024 // 10**6


def apart(work: Callable[..., Any], *arguments: object) -> Any:
    """In a new process, so that one step's memory does not count in the next."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", type=int, nargs="+")
    parser.add_argument("--format", choices=["csv", "jsonl", "parquet", "xlsx"], default="csv")
    parser.add_argument("--evaluate", action="store_true")
    given = parser.parse_args()
    for rows in given.rows:
        with TemporaryDirectory() as folder:
            apart(write, path := Path(folder, f"log.{given.format}"), rows)
            seconds, peak_mb = apart(measure, path, given.evaluate)
            figures = {"file_mb": path.stat().st_size // 10**6, "rows_per_s": round(rows / seconds), "peak_mb": peak_mb}
        print(json.dumps({"format": given.format, "rows": rows} | figures))


if __name__ == "__main__":
    main()
