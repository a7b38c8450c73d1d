import os
import secrets
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import docker
import pytest
from hypothesis import settings as hypothesis_settings

from eddyrec import Settings
from eddyrec.local.processes import Supervisor
from eddyrec.local.servers import Servers
from eddyrec.state.connection import connect

os.environ.setdefault("OMP_NUM_THREADS", "1")  # for torch, whose threads would compete with the other tests

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis_settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """When tests run in parallel, those that share the servers go one after another, and the rest file by file."""
    for item in items:
        shared = "servers" in getattr(item, "fixturenames", ()) or item.get_closest_marker("servers")
        folder = item.path.parent.name
        group = "servers" if shared else folder if folder in ("interfaces", "deployments") else item.path.name
        item.add_marker(pytest.mark.xdist_group(group))


def docker_answers():
    with suppress(docker.errors.DockerException, OSError):
        return docker.from_env(timeout=5).ping()
    return False


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """A real Kafka and Redis: in containers where a Docker engine answers, else as `eddyrec up` runs them."""
    with ExitStack() as stack:
        if docker_answers():
            from testcontainers.kafka import KafkaContainer
            from testcontainers.redis import RedisContainer

            broker = KafkaContainer().with_kraft().with_env("KAFKA_AUTO_CREATE_TOPICS_ENABLE", "false")
            for name in ("REPLICATION_FACTOR", "MIN_ISR"):
                broker.with_env(f"KAFKA_TRANSACTION_STATE_LOG_{name}", "1")
            kafka, redis = stack.enter_context(broker), stack.enter_context(RedisContainer("redis:7"))
            url = f"redis://{redis.get_container_host_ip()}:{redis.get_exposed_port(6379)}/0"
            yield SimpleNamespace(kafka=kafka.get_bootstrap_server(), redis=url)
        else:
            local = Servers(tmp_path_factory.mktemp("servers"), stack.enter_context(Supervisor()))
            local.wait()
            yield local


@pytest.fixture(scope="session")
def new_settings(servers):
    """Makes the settings of an installation that no other test shares."""

    def make(**changes):
        return Settings(kafka=servers.kafka, redis=servers.redis, prefix=f"t{secrets.token_hex(4)}", **changes)

    return make


@pytest.fixture(scope="session")
def redis(servers):
    with closing(connect(servers.redis)) as client:
        yield client
