"""The quality tables in one run, with default settings and the peers beside us.

    python benchmarks/quality.py LOG/events.parquet ... --ratings ml-100k/events.parquet --peer-python PEERS/bin/python

items.parquet beside a log is its catalogue. The methods are in next_item.py and rating_error.py, and speed.py says how
PEERS is made. Choose settings with --validate only.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import next_item
import rating_error
from table import markdown


def measure(python: str, script: str, *arguments: object) -> list[float]:
    command = [python, Path(__file__).with_name(script), *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    print(*arguments, *printed, file=sys.stderr, flush=True)
    return list(map(float, printed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", type=Path, nargs="+")
    parser.add_argument("--ratings", type=Path, help="a log on which to measure rating error")
    parser.add_argument("--peer-python", default=sys.executable, help="one that has requirements.txt")
    parser.add_argument("--validate", action="store_true", help="use only the first 80%% of each log")
    given = parser.parse_args()
    share = 0.8 if given.validate else 1
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        cells = {
            name: [
                pool.submit(measure, given.peer_python if "implicit" in name else sys.executable, "next_item.py", *own)
                for own in ((name, log, share) for log in given.logs)
            ]
            for name in next_item.CONTENDERS
        }
        errors = {
            name: pool.submit(measure, sys.executable, "rating_error.py", name, given.ratings, share)
            for name in (rating_error.CONTENDERS if given.ratings else ())
        }
    rows = [[name, *("{:.4f} ±{:.4f}".format(*cell.result()) for cell in own)] for name, own in cells.items()]
    print(markdown(["NDCG@10", *(log.resolve().parent.name for log in given.logs)], rows))
    if errors:
        rows = [[name, f"{own.result()[0]:.4f}"] for name, own in errors.items()]
        print(f"\n{markdown(['RMSE', given.ratings.resolve().parent.name], rows)}")


if __name__ == "__main__":
    main()
