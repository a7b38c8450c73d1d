"""A peer of speed.py: what an engineer would write with Faust, River and Redis as they come.

It is set up to be fast: uvloop, raw records decoded by msgspec, batches from `take`, one Redis pipeline for each batch.
It keeps each user's recent items and the factors that changed, makes no lists, and is not exactly-once. Start-up is not
timed. Prints events a second.
"""

import asyncio
import os
import sys
import time
from collections import defaultdict

import faust
import msgspec
import redis
import uvloop
from river_model import Event, biased_mf


def main() -> None:
    kafka, topic, wanted, url = sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4]
    asyncio.set_event_loop(loop := uvloop.new_event_loop())
    app = faust.App(
        "stock-faust",
        broker=f"kafka://{kafka}",
        loop=loop,
        web_enabled=False,
        topic_disable_leader=True,
        stream_buffer_maxsize=65_536,
        broker_check_crcs=False,
    )
    model = biased_mf()
    client, decode = redis.Redis.from_url(url), msgspec.json.Decoder(Event).decode

    @app.agent(app.topic(topic, value_serializer="raw", key_serializer="raw"))
    async def learn(stream: faust.Stream) -> None:
        done, started = 0, None
        async for records in stream.take(1000, within=0.1):
            started = started or time.monotonic()
            recent, items = defaultdict(list), set()
            for event in map(decode, records):
                model.learn_one(event.user, event.item, event.rating)
                recent[event.user].append(event.item)
                items.add(event.item)
            pipeline = client.pipeline(transaction=False)
            for user, own in recent.items():
                pipeline.lpush(f"peer:recent:{user}", *own)
            pipeline.hset("peer:users", mapping={user: model.u_latents[user].tobytes() for user in recent})
            pipeline.hset("peer:items", mapping={item: model.i_latents[item].tobytes() for item in items})
            pipeline.execute()
            if (done := done + len(records)) >= wanted:
                os.write(1, b"\n%d" % (done / (time.monotonic() - started)))
                os._exit(0)

    faust.Worker(app, loop=loop, loglevel="error", quiet=True).execute_from_commandline()


if __name__ == "__main__":
    main()
