"""One worker process: `python -m eddyrec.worker ROLE READY_FILE`, with the settings as JSON on standard input.

It is started by a supervisor, and exits on a failure: starting again from what is committed is always right.
"""

import asyncio
import gc
import json
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import redis
import uvloop
from kafka.errors import KafkaError

from eddyrec.config import Settings
from eddyrec.errors import EXIT_FOR_GOOD, EddyrecError, InputError, StateError
from eddyrec.monitoring import logs
from eddyrec.roles import SERVE, Role
from eddyrec.serving.warmup import warm_up
from eddyrec.state.connection import Redis, connect, prepare
from eddyrec.streams import adapter
from eddyrec.streams.heart import Heart
from eddyrec.streams.learn import Learn
from eddyrec.streams.profile import Profile
from eddyrec.streams.rank import Rank
from eddyrec.streams.route import Route
from eddyrec.streams.stage import Stage
from eddyrec.streams.topics import Admin, Topics
from eddyrec.streams.train import Trainer

log = logging.getLogger("eddyrec.worker")  # its __name__ is __main__

STAGES: dict[str, type[Stage]] = {Role.ROUTE: Route, Role.PROFILE: Profile, Role.LEARN: Learn, Role.RANK: Rank}


def _work(role: str, settings: Settings, ready_file: Path) -> None:
    @cache
    def ready() -> None:
        log.info("Ready.")
        with suppress(FileNotFoundError):  # the supervisor only waits for the first start
            ready_file.touch()

    prepare(client := connect(settings.redis), settings)
    if role == SERVE:
        from eddyrec.web.server import serve

        serve(settings, ready)
    elif role == Role.TRAIN:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        ready()
        with suppress(KeyboardInterrupt):
            Trainer(settings, client).run()
    else:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # policies go in Python 3.16
            asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())  # for the consumer's thread too
        asyncio.new_event_loop().run_until_complete(_consume(role, settings, client, ready))


async def _consume(role: str, settings: Settings, client: Redis, ready: Callable[[], None]) -> None:
    admin = Admin(settings)
    admin.create(Topics(settings))
    warm_up(settings.model, role)
    stage = STAGES[role](settings, client, admin)
    gc.freeze()
    gc.set_threshold(100_000)
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    heart = Heart(role, settings, client, stage.vitals)
    await adapter.run(stage, heart, f"{settings.prefix}-{role}", ready, stop)
    heart.close()


def _exit_code(role: str, settings: Settings, ready_file: Path) -> int:
    try:
        _work(role, settings, ready_file)
    except (StateError, InputError) as error:
        log.error("%s", error)
        return EXIT_FOR_GOOD
    except (EddyrecError, redis.RedisError, KafkaError, TimeoutError) as error:
        log.warning("Stopping, to start again from what is committed. %s: %s", type(error).__name__, error)
        return 1
    except Exception:
        log.exception("Stopping on an unexpected error. Nothing of the failed step was committed.")
        return 1
    log.info("Stopped.")
    return 0


def main() -> None:
    role, ready_file = sys.argv[1:]
    sys.setswitchinterval(0.0005)  # the consumer's thread should not wait long for its turn
    settings = Settings.model_validate(json.loads(sys.stdin.readline()))
    logs.configure(role, settings)
    code = _exit_code(role, settings, Path(ready_file))
    logging.shutdown()
    os._exit(code)  # nothing is left to flush, and Faust's own shutdown can hang on a lost broker


if __name__ == "__main__":
    main()
