"""Memory under a stream whose users and items keep changing.

    python benchmarks/soak.py [--users 1000000]

Each user comes once, for one event. Every fiftieth event brings a new catalogue item, which has words of its own and
expires soon. Both idle settings are cut to --idle seconds. A line is printed for each tenth of the stream, and one when
all has expired.
"""

import argparse
import json
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from pipeline import resident_mb

from eddyrec import Client, Settings
from eddyrec.local.system import running
from eddyrec.state.connection import connect

STEP = 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--rate", type=int, default=1500, help="events a second, at most")
    parser.add_argument("--idle", type=int, default=60)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    settings = Settings(user_idle_days=arguments.idle / 86_400, item_idle_days=arguments.idle / 86_400)
    with (
        tempfile.TemporaryDirectory() as folder,
        running(Path(folder), settings) as (supervisor, settings),
        Client(settings=settings) as client,
        closing(connect(settings.redis)) as redis,
    ):
        started = time.monotonic()

        def report(sent: int) -> None:
            status, redis_mb = client.status(), redis.info("memory")["used_memory"] >> 20
            line = {"s": round(time.monotonic() - started), "sent": sent, "users": status.users, "items": status.items}
            print(json.dumps(line | {"redis_mb": redis_mb, "rss_mb": resident_mb(supervisor)}), flush=True)

        for low in range(0, arguments.users, STEP):
            newest, due = (low + STEP) // 50, time.monotonic() + STEP / arguments.rate
            new = range(low // 50, newest)
            client.add_items([{"item": n, "title": f"w{n} v{n} k{n % 40}", "expires": time.time() + 20} for n in new])
            items = (newest - 1 - rng.geometric(0.01, STEP)).clip(0)
            client.learn(pd.DataFrame({"user": np.arange(low, low + STEP), "item": items, "page": items % 5000}))
            while time.monotonic() < due or client.status().lag_events > 5 * STEP:
                time.sleep(0.2)
            if (low + STEP) % (arguments.users // 10) == 0:
                report(low + STEP)
        while (status := client.status()).users or status.items or status.lists_pending:
            time.sleep(2)
        report(arguments.users)


if __name__ == "__main__":
    main()
