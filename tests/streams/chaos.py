"""A seeded run of faults on servers of its own, compared with a clean run.

python -m tests.streams.chaos [--events 1000000] [--faults 60] [--seed 1]
"""

import argparse
import json
import random
import signal
import socket
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from confluent_kafka import Producer
from redis import RedisError

from eddyrec import Client, Settings
from eddyrec.errors import UnavailableError
from eddyrec.local.processes import Supervisor
from eddyrec.local.servers import Servers
from eddyrec.local.workers import start_workers, worker
from eddyrec.roles import Role
from eddyrec.state.connection import connect
from tests.support import as_json, assert_same_state, eventually, messy

BAD = b"not an event"
FAULTS = [f"{action} {role}" for action in ("kill", "freeze") for role in (*Role, "Kafka", "Redis")]
FAULTS += ["stop Kafka", "fill Redis", "lose replies", "add workers", "remove workers"]
_FREEZE_S = 9  # longer than Kafka waits, so that others take over and the frozen wake as former owners


def assert_counts(status, log, rejected):
    events = log["id"].nunique()
    assert (status.events_applied, status.events_learned) == (events, events)
    assert (status.events_duplicate, status.events_rejected) == (len(log) - events, rejected)


class LossyProxy:
    """In front of Redis. While `to_lose` lasts, a commit reaches Redis, and the connection breaks before the reply."""

    def __init__(self, url):
        self._target, self._listener = ("127.0.0.1", urlsplit(url).port), socket.create_server(("127.0.0.1", 0))
        self.url, self.to_lose, self.lost = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0", 0, 0
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            doomed = threading.Event()
            for own in (client, server):
                own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._reply, args=(server, client, doomed), daemon=True).start()
            while data := client.recv(1 << 20):
                if self.to_lose > 0 and data.endswith(b"EXEC\r\n") and b"HSET" in data:
                    self.to_lose -= 1
                    doomed.set()
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _reply(self, server, client, doomed):
        with suppress(OSError):
            while (data := server.recv(1 << 20)) and not doomed.is_set():
                client.sendall(data)
        self.lost += doomed.is_set()
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)


class Saboteur:
    def __init__(self, supervisor, settings, servers, proxy, folder):
        self._supervisor, self._settings, self._proxy, self._folder = supervisor, settings, proxy, folder
        self._url, self._added = servers.redis, []
        self._first = dict(zip(["Redis", "Kafka", *Role], supervisor.children, strict=True))

    def cause(self, fault):
        """Returns how long it lasts, and what ends it."""
        action, *names = fault.split()
        if action in ("kill", "stop", "freeze"):
            processes = [self._first[name].process for name in names]
            for process in processes:
                process.send_signal({"kill": signal.SIGKILL, "stop": signal.SIGTERM, "freeze": signal.SIGSTOP}[action])
            if action == "freeze":
                return _FREEZE_S, lambda: [process.send_signal(signal.SIGCONT) for process in processes]
        elif action == "fill":
            self._limit_memory(1)
            return 2, lambda: self._limit_memory(0)
        elif action == "lose":
            self._proxy.to_lose += 5
        elif action == "add" and not self._added:
            self._added = [self._supervisor.start(worker(role, self._settings, self._folder / role)) for role in Role]
        else:  # the supervisor leaves a child with no process alone
            for child in self._added:
                process, child.process = child.process, None
                process.terminate()
                process.wait()
            self._added = []
        return 0, lambda: None

    def _limit_memory(self, limit):
        def done():
            self._supervisor.revive()
            with suppress(UnavailableError, RedisError), closing(connect(self._url)) as redis:
                return redis.config_set("maxmemory", limit)

        eventually(done, 120)


def run(folder, events, plan, seed, models=("default",)):
    """Each fault strikes while its share of the log is flowing, and once the pipeline has moved after the last."""
    log, started = messy(events, seed), time.monotonic()
    # No user has so many events that they would be taken for a bot's.
    log["user"] = (
        (events / 20 * np.random.default_rng(seed).random(events) ** 1.5).astype(int).astype(str)[log["id"].astype(int)]
    )
    records = [record for n, own in enumerate(as_json(log)) for record in ([own, BAD] if n % 1000 == 0 else [own])]
    acknowledged = Counter()
    with Supervisor() as supervisor:
        (servers := Servers(folder, supervisor)).wait()
        with closing(LossyProxy(servers.redis)) as proxy:
            settings = Settings(kafka=servers.kafka, redis=proxy.url, model={"models": models})
            start_workers(supervisor, settings)
            saboteur = Saboteur(supervisor, settings, servers, proxy, folder)
            options = {"enable.idempotence": True, "message.timeout.ms": 0, "queue.buffering.max.messages": 0}
            producer = Producer({"bootstrap.servers": servers.kafka, "log_level": 0, **options})
            client = Client(settings=settings.model_copy(update={"redis": servers.redis}))

            def status():
                supervisor.revive()
                producer.poll(0)
                with suppress(UnavailableError):
                    return client.status()

            def flow(some, seconds):
                for n, part in enumerate(np.array_split(np.array(some, object), max(10 * seconds, 1))):
                    for record in part:
                        producer.produce(
                            client.topics.events,
                            record,
                            str(n),
                            on_delivery=lambda error, _: acknowledged.update([error]),
                        )
                    supervisor.revive()
                    time.sleep(0.1)

            for number, fault in enumerate(plan):
                share = records[number * len(records) // len(plan) : (number + 1) * len(records) // len(plan)]
                third, before = len(share) // 3, eventually(status, 300).events_learned
                flow(share[:third], 1)
                eventually(lambda before=before: (now := status()) and now.events_learned > before, 300)
                flow(share[third : 2 * third], 0)
                seconds, end = saboteur.cause(fault)
                flow(share[2 * third :], max(seconds, 1))
                end()
            eventually(lambda: status() and not producer.flush(1), 300)
            assert acknowledged == {None: len(records)}
            last = eventually(lambda: (now := status()) and not (now.lag_events or now.lists_pending) and now, 1200)
            assert_counts(last, log, rejected=records.count(BAD))
            with closing(client), closing(connect(servers.redis)) as redis:
                assert_same_state(redis, settings, log)
    return {
        "events": events,
        "faults": len(plan),
        "replies_lost": proxy.lost,
        "seconds": round(time.monotonic() - started),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--events", 1_000_000), ("--faults", 60), ("--seed", 1)):
        parser.add_argument(name, type=int, default=default)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    faults = [own for _ in range(arguments.faults) for own in rng.sample(FAULTS, len(FAULTS))][: arguments.faults]
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(run(Path(scratch), arguments.events, faults, arguments.seed) | Counter(faults)))
