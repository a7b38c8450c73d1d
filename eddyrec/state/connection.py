"""Connects to Redis, and checks that it is fit to hold state."""

import logging
import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import hiredis
import redis
from redis.backoff import ExponentialBackoff, NoBackoff
from redis.retry import Retry

from eddyrec.config import Settings
from eddyrec.errors import InputError, StateError, UnavailableError
from eddyrec.state.cluster import Cluster, primaries
from eddyrec.state.formats import VERSIONS, check_version
from eddyrec.state.keys import Keys

log = logging.getLogger(__name__)

_OLDEST = (6, 2)  # for SMISMEMBER
_CONNECTIONS = 10_000  # one for each thread that is asking; past its default of 100, redis-py fails rather than waits

Redis = Any  # redis-py's annotations mix its blocking and awaitable clients


class _Packer:
    """Hands a command straight to hiredis. redis-py would first go through its arguments three times in Python."""

    def pack(self, command: str | bytes, *arguments: Any) -> list[bytes]:
        return [hiredis.pack_command((*command.split(), *arguments))]


def connect(url: str) -> Redis:
    """A client that has logged in. It sends a command again if the reply is lost, so writes are idempotent.

    A Redis Cluster is recognised. Its URL may name several nodes, with commas between, of which one must answer.
    """
    faults = []
    for place, own in _seeds(url).items():
        try:
            return _open(own)
        except redis.RedisError as error:
            faults.append(f"Cannot use Redis at {place}: {error}")
        except (TypeError, ValueError) as error:
            raise InputError(f"The Redis URL has an option that cannot be used: {error}") from None
    raise UnavailableError(" ".join(faults))


def _seeds(url: str) -> dict[str, str]:
    """Each address in `url`, with a URL of its own. What is wrong with a URL is said without quoting any of it."""
    with suppress(ValueError):
        parts = urlsplit(url)
        login, at, hosts = parts.netloc.rpartition("@")
        if parts.scheme == "unix":
            return {parts.path: url}
        seeds = {host: parts._replace(netloc=login + at + host) for host in hosts.split(",")}
        if "@" not in parts.path + parts.query + parts.fragment and all(own.port != 0 for own in seeds.values()):
            return {host: own.geturl() for host, own in seeds.items()}
    raise InputError(
        "The Redis URL is not of the form redis://user:password@host:port/0. In a password, write characters such as "
        "/ ? # @ and [ with percent signs, as %2F."
    )


def _open(url: str) -> Redis:
    options: dict[str, Any] = {"socket_timeout": 30, "socket_connect_timeout": 5, "protocol": 2}
    options["max_connections"] = _CONNECTIONS
    if url.startswith("rediss:"):
        # The URL's own options win. Without any password for a key, OpenSSL would ask for one on the terminal.
        options |= {"ssl_check_hostname": True, "ssl_password": ""}
    retry = Retry(ExponentialBackoff(cap=1, base=0.05), retries=4)
    client = redis.Redis.from_url(url, retry=retry, command_packer=_Packer(), **options)
    try:
        greeting = client.execute_command("HELLO")  # which, unlike INFO, no ACL can forbid
    except redis.ResponseError:  # a proxy, or a server that is too old for HELLO with no arguments
        greeting = [client.ping()]
        _refuse_old(client)
    if b"cluster" not in (greeting.values() if isinstance(greeting, dict) else greeting):
        return client
    client.close()
    return Cluster(url=url, retry=Retry(NoBackoff(), retries=0), **options)  # it has its own patience


def _refuse_old(client: Redis) -> None:
    with suppress(redis.ResponseError):  # a proxy may not say
        version = str(client.info("server").get("redis_version", ""))
        if (numbers := tuple(map(int, re.findall(r"\d+", version)))) and numbers < _OLDEST:
            client.close()
            raise StateError(f"This Redis is version {version}. eddyrec needs {_OLDEST[0]}.{_OLDEST[1]} or later.")


def fixed_settings(settings: Settings) -> dict[str, int]:
    return {"format": VERSIONS["redis"], "shards": settings.shards, "window_days": settings.model.window_days}


def prepare(client: Redis, settings: Settings) -> None:
    """Refuse a Redis that may evict state, or whose state was made under other fixed settings."""
    infos = [node.info("memory") | node.info("persistence") for node in primaries(client)]
    for info in infos:
        if info.get("maxmemory") and info.get("maxmemory_policy", "").startswith("allkeys"):
            raise StateError(
                f"This Redis evicts keys when it is full (maxmemory-policy {info['maxmemory_policy']}), which would "
                "lose users' state. Set maxmemory-policy to noeviction."
            )
    if not all(info.get("aof_enabled") for info in infos):
        log.warning("Redis has no append-only file. After a restart, what it lost is replayed from Kafka.")
    fixed, key, pipeline = fixed_settings(settings), Keys(settings.prefix).meta, client.pipeline()
    for name, value in fixed.items():
        pipeline.hsetnx(key, name, value)
    stored = dict(zip(fixed, map(int, pipeline.hmget(key, list(fixed)).execute()[-1]), strict=True))
    check_version("redis", stored["format"])
    for name, value in fixed.items():
        if stored[name] != value:
            raise StateError(
                f"The state in Redis was made with {name} = {stored[name]}, but the settings say {value}. "
                f"Set {name} = {stored[name]}, or start afresh under another prefix."
            )
