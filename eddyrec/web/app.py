"""The FastAPI application."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from eddyrec.web import dashboard, dead_letters, lists, operating, records
from eddyrec.web.access import Access
from eddyrec.web.routing import Problem, reply
from eddyrec.web.service import Service

_ROUTES = [*lists.routes, *records.routes, *dead_letters.routes, *operating.routes, *dashboard.routes]


class _PlainRoute(APIRoute):
    """The endpoints check their own input, so FastAPI's dependencies would only cost time."""

    def get_route_handler(self) -> Callable[..., Any]:
        return self.endpoint


class _App(FastAPI):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":  # routes match the path as it was sent, so that an id may hold %2F
            scope["path"] = scope["raw_path"].decode("latin-1")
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
    app.router.route_class = _PlainRoute
    for route in _ROUTES:
        name = route.handler.__name__
        app.add_api_route(
            route.path,
            service.traffic.counted(route.method, route.path, route.endpoint(service, access)),
            methods=[route.method],
            name=name,
            operation_id=name,
            description=route.handler.__doc__,
        )
    for path, endpoint in dashboard.pages().items():
        app.add_api_route(path, endpoint, methods=["GET", "HEAD"], include_in_schema=False)

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        return reply(Problem(error.detail.encode(errors="backslashreplace").decode()), error.status_code, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def drop(*_: object) -> Response:
        return Response(status_code=400)

    return app
