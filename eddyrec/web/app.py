"""The FastAPI application."""

import re
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from eddyrec.monitoring.traffic import Endpoint
from eddyrec.web import dashboard, dead_letters, lists, operating, records
from eddyrec.web.access import Access
from eddyrec.web.routing import Problem, reply
from eddyrec.web.service import Service

_ROUTES = [*lists.routes, *records.routes, *dead_letters.routes, *operating.routes, *dashboard.routes]


class _App(FastAPI):
    """The API's own routes check their input and name their errors, so they skip FastAPI's costly layers."""

    direct: list[tuple[str, re.Pattern[str], Endpoint]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["path"] = path = scope["raw_path"].decode("latin-1")  # as it was sent, so that an id may hold %2F
        for method, pattern, endpoint in self.direct:
            if method == scope["method"] and (found := pattern.fullmatch(path)):
                scope["path_params"] = found.groupdict()
                try:
                    response = await endpoint(Request(scope, receive))
                except HTTPException as error:
                    detail = error.detail.encode(errors="backslashreplace").decode()
                    response = reply(Problem(detail), error.status_code, error.headers)
                except ClientDisconnect:
                    return
                await response(scope, receive, send)
                return
        await super().__call__(scope, receive, send)

    def openapi(self) -> dict[str, Any]:
        document, components = super().openapi(), dict[str, Any]()
        for route in _ROUTES:
            document["paths"][route.path][route.method.lower()] |= route.operation(components)
        document["components"] = {
            "schemas": components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        }
        return document


def make_app(service: Service, access: Access) -> FastAPI:
    # FastAPI's pages of documentation load scripts from other hosts, which would see the keys typed into them.
    app = _App(title="eddyrec", version=version("eddyrec"), docs_url=None, redoc_url=None, redirect_slashes=False)
    app.direct = []
    for route in _ROUTES:
        name, description = route.handler.__name__, route.handler.__doc__
        endpoint = service.traffic.counted(route.method, route.path, route.endpoint(service, access))
        app.direct.append((route.method, compile_path(route.path)[0], endpoint))
        app.add_api_route(
            route.path, endpoint, methods=[route.method], name=name, operation_id=name, description=description
        )
    for path, page in dashboard.pages().items():
        app.add_api_route(path, page, methods=["GET", "HEAD"], include_in_schema=False)
    return app
