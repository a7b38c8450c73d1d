"""Who may call what."""

import hmac
import ipaddress
from typing import Literal
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from eddyrec.config import HttpSettings
from eddyrec.errors import InputError

Right = Literal["none", "read", "write", "admin"]


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Access:
    """With no key set, all that comes from this machine is let in. Otherwise a key is needed, and admin opens all."""

    def __init__(self, settings: HttpSettings) -> None:
        given = {"read": settings.read_keys, "write": settings.write_keys, "admin": settings.admin_keys}
        self._keys = [(key.encode(), right) for right, keys in given.items() for key in keys]
        if not self._keys and not is_loopback(settings.host):
            raise InputError(
                f"Refusing to listen on {settings.host} without an API key. Set EDDYREC_HTTP__READ_KEYS, "
                "EDDYREC_HTTP__WRITE_KEYS or EDDYREC_HTTP__ADMIN_KEYS, or listen on 127.0.0.1."
            )

    def check(self, headers: Headers, needed: Right) -> None:
        if needed == "none":
            return
        if not self._keys:
            _refuse_other_sites(headers)
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        shown = (token.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")).encode("latin-1")
        rights = {right for key, right in self._keys if hmac.compare_digest(key, shown)}
        if not rights:
            message = "That key is not known." if shown else "Send a key, as `Authorization: Bearer KEY`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        if not rights & {needed, "admin"}:
            raise HTTPException(403, f"This needs a key with the right {needed!r}.")


def _refuse_other_sites(headers: Headers) -> None:
    """A browser on this machine would carry any site's request here, also under a name that resolves to loopback."""
    host, origin = headers.get("host", "localhost"), headers.get("origin")
    try:
        local = host.startswith("127.0.0.1:") or is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        local = False
    if not local or (origin is not None and origin.partition("://")[2] != host):
        raise HTTPException(
            403, "With no API key set, only requests to localhost are served, and none from other sites."
        )
