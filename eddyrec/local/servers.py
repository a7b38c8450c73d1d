"""A real single-node Kafka and a real Redis, on loopback, with their data in one folder."""

import base64
import json
import os
import socket
import subprocess
import uuid
from contextlib import ExitStack
from pathlib import Path

import redis

from eddyrec.config import Settings
from eddyrec.errors import UnavailableError
from eddyrec.local import tools
from eddyrec.local.processes import Child, Supervisor
from eddyrec.monitoring.logs import say
from eddyrec.streams.topics import Admin

_HOST = "127.0.0.1"
# The second compiler tier and a parallel collector take more from two cores than they give a small broker.
_JVM = ("-Xms256m", "-Xmx768m", "-XX:+UseSerialGC", "-Xmn64m", "-XX:TieredStopAtLevel=1", "-Dlog4j2.level=WARN")
_PROPERTIES = """\
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@{host}:{controller}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://{host}:{kafka},CONTROLLER://{host}:{controller}
advertised.listeners=PLAINTEXT://{host}:{kafka}
log.dirs=data
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
log.cleaner.dedupe.buffer.size=16777216
log.segment.bytes=268435456
num.network.threads=1
num.io.threads=2
log.flush.interval.ms=1000
log.flush.scheduler.interval.ms=1000
"""


class Servers:
    """Starts both under `supervisor`. They keep their ports from one start to the next, while those are free."""

    def __init__(self, folder: Path, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        redis_server, run_java = tools.program("redis-server"), java_for_kafka()
        ports = _ports(folder / "ports.json")
        self.kafka, self.redis = f"{_HOST}:{ports['kafka']}", f"redis://{_HOST}:{ports['redis']}/0"
        homes = {name: folder.resolve() / name for name in ("kafka", "redis")}
        for home in homes.values():
            home.mkdir(exist_ok=True)

        options = ["--bind", _HOST, "--port", str(ports["redis"]), "--appendonly", "yes", "--save", ""]
        # Rewriting the append-only file takes a core, which shows in the lists' latency: do it seldom, and quickly.
        options += ["--auto-aof-rewrite-min-size", "2gb", "--rdbcompression", "no"]
        self.redis_child = supervisor.start(server_child("Redis", [redis_server, *options], homes["redis"]))

        (homes["kafka"] / "server.properties").write_text(_PROPERTIES.format(host=_HOST, **ports))
        if not (homes["kafka"] / "data" / "meta.properties").exists():
            cluster_id = "e" + base64.urlsafe_b64encode(uuid.uuid4().bytes).decode()[1:22]
            command = [*run_java, "kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", "server.properties"]
            done = subprocess.run(command, cwd=homes["kafka"], capture_output=True, text=True, check=False)
            if done.returncode:
                raise UnavailableError(f"Kafka could not format {homes['kafka']}: {done.stdout}{done.stderr}")
        self.kafka_child = supervisor.start(
            server_child("Kafka", [*run_java, "kafka.Kafka", "server.properties"], homes["kafka"])
        )

    def wait(self) -> None:
        """Wait until both answer. Much data takes a while to load."""
        self._supervisor.wait_until(self._redis_answers, "Redis", 600)
        self._supervisor.wait_until(self._kafka_answers, "Kafka", 600)

    def _redis_answers(self) -> bool:
        try:
            with redis.Redis.from_url(self.redis, retry=None) as client:
                return bool(client.ping())
        except redis.RedisError:
            return False

    def _kafka_answers(self) -> bool:
        host, _, port = self.kafka.partition(":")
        try:
            socket.create_connection((host, int(port)), timeout=1).close()
            Admin(Settings.model_construct(kafka=self.kafka)).close()
        except (OSError, UnavailableError):
            return False
        return True


def java_for_kafka() -> list[str | Path]:
    """The start of a command that runs one of Kafka's classes."""
    return [tools.program("java"), *_JVM, "-cp", tools.kafka_jars() / "*"]


def server_child(name: str, command: list[str | Path], home: Path) -> Child:
    return Child(name, command, log_file=home / "log.txt", folder=home, own_group=True, grace_s=30)


def reserve(name: str, port: int) -> socket.socket:
    """A socket that holds `port`, or another if that is in use or 0."""
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        other = socket.create_server((_HOST, 0))
        say(f"The {name} port is {other.getsockname()[1]}, not {port}: {os.strerror(error.errno or 0)}.")
        return other


def _ports(file: Path) -> dict[str, int]:
    wanted = json.loads(file.read_text()) if file.exists() else {}
    with ExitStack() as held:
        ports = {
            name: held.enter_context(reserve(name, wanted.get(name, 0))).getsockname()[1]
            for name in ("kafka", "controller", "redis")
        }
    file.write_text(json.dumps(ports))
    return ports
