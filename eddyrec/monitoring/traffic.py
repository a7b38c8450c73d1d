"""Counts and times one server's requests. Only its event loop writes, so nothing is locked."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from eddyrec.state.histogram import Histogram

Endpoint = Callable[[Request], Awaitable[Response]]


@dataclass
class RouteTraffic:
    statuses: Counter[int] = field(default_factory=Counter)
    durations: Histogram = field(default_factory=Histogram)


class Traffic(dict[tuple[str, str], RouteTraffic]):
    """By method and route. A route is its pattern, so no user's id gets in."""

    def counted(self, method: str, route: str, endpoint: Endpoint) -> Endpoint:
        own = self[method, route] = RouteTraffic()

        async def handle(request: Request) -> Response:
            started, status = time.perf_counter(), 500
            try:
                status = (response := await endpoint(request)).status_code
                return response
            except (HTTPException, ClientDisconnect) as error:
                status = getattr(error, "status_code", 400)
                raise
            finally:
                own.statuses[status] += 1
                own.durations.observe(time.perf_counter() - started)

        return handle
