"""Connects to Redis, and checks that it is fit to hold state."""

import logging
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import ExponentialBackoff
from redis.retry import Retry

from eddyrec.config import Settings
from eddyrec.errors import StateError, UnavailableError
from eddyrec.state.formats import VERSIONS, check_version
from eddyrec.state.keys import Keys

log = logging.getLogger(__name__)

Redis = Any  # redis-py's annotations mix its blocking and awaitable clients


def connect(url: str) -> Redis:
    """A client that has answered a ping. It sends a command again if the reply is lost, so writes are idempotent."""
    retry = Retry(ExponentialBackoff(cap=1, base=0.05), retries=4)
    client = redis.Redis.from_url(url, retry=retry, socket_timeout=30, socket_connect_timeout=5, protocol=2)
    try:
        client.ping()
    except redis.RedisError as error:
        place = urlsplit(url)
        raise UnavailableError(
            f"Cannot use Redis at {place.netloc.rpartition('@')[2] or place.path}: {error}"
        ) from None
    return client


def prepare(client: Redis, settings: Settings) -> None:
    """Refuse a Redis that may evict state, or whose state was made under other fixed settings."""
    info = client.info("memory") | client.info("persistence")
    if info.get("maxmemory") and info.get("maxmemory_policy", "").startswith("allkeys"):
        raise StateError(
            f"This Redis evicts keys when it is full (maxmemory-policy {info['maxmemory_policy']}), which would lose "
            "users' state. Set maxmemory-policy to noeviction."
        )
    if not info.get("aof_enabled"):
        log.warning("Redis has no append-only file. After a restart, what it lost is replayed from Kafka.")
    fixed = {"format": VERSIONS["redis"], "shards": settings.shards, "window_days": settings.model.window_days}
    key, pipeline = Keys(settings.prefix).meta, client.pipeline()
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
