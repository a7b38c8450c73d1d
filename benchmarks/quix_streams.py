"""A peer of speed.py: Quix Streams teaches River's BiasedMF from the topic. It has no Redis and makes no lists.

It is set up to be fast: raw records decoded by msgspec, one step, no state store, at-least-once commits, and a consumer
that fetches again as soon as its queue has room. The clock starts at the first record. Prints events a second.
"""

import sys
import time

import msgspec
from quixstreams import Application
from river_model import Event, biased_mf


def main() -> None:
    kafka, topic, wanted = sys.argv[1], sys.argv[2], int(sys.argv[3])
    app = Application(
        kafka,
        consumer_group="quix-streams",
        auto_offset_reset="earliest",
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        loglevel="ERROR",
    )
    learn_one, decode = biased_mf().learn_one, msgspec.json.Decoder(Event).decode
    done, started = 0, 0.0

    def learn(record: bytes) -> None:
        nonlocal done, started
        started = started or time.monotonic()
        event = decode(record)
        learn_one(event.user, event.item, event.rating)
        if (done := done + 1) == wanted:
            print(done / (time.monotonic() - started), flush=True)
            app.stop()

    app.dataframe(app.topic(topic, value_deserializer="bytes", key_deserializer="bytes")).update(learn)
    app.run()


if __name__ == "__main__":
    main()
