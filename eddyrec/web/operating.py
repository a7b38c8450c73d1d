"""The routes for operators."""

import asyncio
from typing import Any

import msgspec
from fastapi import Response

from eddyrec.errors import UnavailableError
from eddyrec.inputs.requests import Request
from eddyrec.monitoring.metrics import CONTENT_TYPE, Metrics
from eddyrec.monitoring.sources import PATIENCE_S
from eddyrec.streams.status import Status
from eddyrec.web.routing import Call, Routes

routes = Routes()


class Health(msgspec.Struct):
    healthy: bool


@routes.add("GET", "/healthz", "none", Health)
async def health(call: Call) -> Any:
    """Whether Kafka and Redis answer, and every stage that has work is moving. A 503 names what is not."""
    if problems := (await call.service.monitor.latest()).problems:
        raise UnavailableError(" ".join(problems))
    return Health(True)


@routes.add("GET", "/readyz", "none", Health)
async def ready(call: Call) -> Any:
    """For load balancers: whether this server can answer lists. That needs neither Kafka nor the workers."""
    try:
        await asyncio.wait_for(call.service.answer([Request("trending", k=0)]), PATIENCE_S)
    except (UnavailableError, TimeoutError):  # this route needs no key, so it does not pass on addresses
        raise UnavailableError("This server cannot read lists from Redis.") from None
    return Health(True)


@routes.add("GET", "/metrics", "read", str)
async def metrics(call: Call) -> Any:
    """Prometheus's text format. It also answers while Kafka or Redis is down."""
    service = call.service
    found = Metrics(await service.monitor.latest(), service.traffic, service.client.settings.stall_s)
    return Response(found.text(), media_type=CONTENT_TYPE)


@routes.add("GET", "/v1/status", "admin", Status)
async def status(call: Call) -> Any:
    """Counts, lag and live quality."""
    return await asyncio.to_thread(call.service.client.status)
