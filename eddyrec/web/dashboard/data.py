"""What the dashboard asks for. These routes change with it, and are no stable interface."""

import asyncio
from typing import Annotated, Any

import msgspec

from eddyrec.inputs.requests import MAX_ID_LENGTH
from eddyrec.monitoring.history import Point
from eddyrec.monitoring.snapshot import Snapshot
from eddyrec.streams.heart import memory_bytes
from eddyrec.web.dashboard import lookup
from eddyrec.web.routing import Call, Routes

routes = Routes()


class Since(msgspec.Struct, forbid_unknown_fields=True):
    since: float = 0.0


class Whose(msgspec.Struct, forbid_unknown_fields=True):
    """In the query, since browsers rewrite some ids in a path."""

    user: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)]


class Overview(msgspec.Struct):
    prefix: str
    stall_s: float
    server_memory_bytes: int
    now: Snapshot
    points: list[Point]


@routes.add("GET", "/dashboard/overview", "admin", Overview, Since)
async def dashboard_overview(call: Call) -> Any:
    """For the dashboard: the system now, and the points of its charts after `since`."""
    monitor, settings = call.service.monitor, call.service.client.settings
    snapshot = await monitor.latest()
    points = [point for point in monitor.history.points if point.ts > call.query.since]
    return Overview(settings.prefix, settings.stall_s, memory_bytes(), snapshot, points)


@routes.add("GET", "/dashboard/users", "admin", list[str])
async def dashboard_users(call: Call) -> Any:
    """For the dashboard: a few users to start with."""
    return await asyncio.to_thread(call.service.client.some_users)


@routes.add("GET", "/dashboard/user", "admin", lookup.Person, Whose)
async def dashboard_user(call: Call) -> Any:
    """For the dashboard: a user's history, windows and profile."""
    return await asyncio.to_thread(lookup.person, call.service.client, call.query.user)


@routes.add("GET", "/dashboard/list", "admin", lookup.Choices, Whose)
async def dashboard_list(call: Call) -> Any:
    """For the dashboard: a user's list, with titles."""
    return await asyncio.to_thread(lookup.choices, call.service.client, call.query.user)
