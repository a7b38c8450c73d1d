"""The process that serves HTTP."""

import asyncio
import gc
import socket
from collections.abc import Callable
from contextlib import closing
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from eddyrec.client import Client
from eddyrec.config import Settings
from eddyrec.errors import InputError
from eddyrec.roles import SERVE
from eddyrec.serving.warmup import warm_up
from eddyrec.web.access import Access
from eddyrec.web.app import make_app
from eddyrec.web.service import Service

_GRACE_S = 3


class _Gathering:
    """A transport that sends a response's head and body in one packet. Each write costs as much as a stored list."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._parts = transport, list[bytes]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._parts:
            asyncio.get_running_loop().call_soon(self._flush)
        self._parts.append(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        parts, self._parts = self._parts, []
        if parts and not self._transport.is_closing():
            self._transport.write(b"".join(parts))


class _Protocol(HttpToolsProtocol):
    def connection_made(self, transport: Any) -> None:
        super().connection_made(cast(asyncio.Transport, _Gathering(transport)))


def serve(settings: Settings, on_ready: Callable[[], None]) -> None:
    """Serve until SIGTERM. The port opens only once the model is loaded, so a balancer sends nothing before."""
    http, access = settings.http, Access(settings.http)
    with closing(_bound(http.host, http.port)) as listener, Client(settings=settings) as client:
        client.connect()
        warm_up(settings.model, SERVE)
        with client.replica() as replica:
            replica.follow(fully=True)
            replica.index.follow()
        with closing(Service(client)) as service:
            config = uvicorn.Config(
                make_app(service, access),
                log_config=None,
                access_log=False,  # paths hold users' ids
                server_header=False,
                proxy_headers=False,
                http=_Protocol,
                ws="none",
                lifespan="off",
                timeout_keep_alive=75,  # longer than balancers keep a connection idle
                timeout_graceful_shutdown=_GRACE_S,
            )
            gc.freeze()
            gc.set_threshold(100_000)
            listener.listen(config.backlog)
            on_ready()
            uvicorn.Server(config).run([listener])


def _bound(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}. Choose another with --port.") from None
    return listener
