"""Serves the files in `static`, under a policy that lets no other code run."""

from importlib.resources import files

from fastapi import Request, Response

from eddyrec.monitoring.traffic import Endpoint

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    # With trusted types required and none allowed, the browser refuses to parse any string as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with none at all, some browsers send "Origin: null", which Access refuses
    "Cache-Control": "no-cache",
}


def pages() -> dict[str, Endpoint]:
    """An endpoint for each file, by its path. So no request ever names a file to open."""
    return {
        "/" if file.name == "index.html" else f"/static/{file.name}": _serving(file.read_bytes(), kind)
        for file in (files("eddyrec.web.dashboard") / "static").iterdir()
        if (kind := _TYPES.get(file.name.rpartition(".")[2]))
    }


def _serving(content: bytes, kind: str) -> Endpoint:
    async def page(_: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=kind)

    return page
