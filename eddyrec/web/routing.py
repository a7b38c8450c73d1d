"""Routes whose bodies and queries are msgspec types: one definition checks a request and describes it in OpenAPI."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote

import msgspec
from fastapi import Request, Response
from starlette.exceptions import HTTPException

from eddyrec.errors import InputError, LateError, StateError, UnavailableError
from eddyrec.inputs.requests import MAX_ID_LENGTH, bad_request, identifier
from eddyrec.web.access import Access, Right
from eddyrec.web.service import Service

MAX_BODY_BYTES = 8 * 1024 * 1024
_MAX_QUERY_FIELDS = 2000
_JSON = "application/json"
_REFERENCE = "#/components/schemas/{name}"


class Problem(msgspec.Struct):
    detail: str


class NoQuery(msgspec.Struct, forbid_unknown_fields=True):
    pass


@dataclass
class Call:
    service: Service
    id: str  # the user or item in the path
    query: Any
    body: bytes


Handler = Callable[[Call], Awaitable[Any]]


def reply(value: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, _JSON)


def decoded(body: bytes, kind: Any) -> Any:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise bad_request(error) from None


@dataclass
class Route:
    method: str
    path: str
    right: Right
    handler: Handler  # its name and docstring describe the operation
    query: type[msgspec.Struct]
    body: Any
    returns: Any

    def endpoint(self, service: Service, access: Access) -> Callable[[Request], Awaitable[Response]]:
        repeated = {field.name for field in msgspec.structs.fields(self.query) if field.type == list[str]}

        async def handle(request: Request) -> Response:
            access.check(request.headers, self.right)
            try:
                query = _query(request.scope["query_string"], self.query, repeated)
                body = await _body(request) if self.body else b""
                made = await self.handler(Call(service, _path_id(request.path_params), query, body))
            except LateError as error:
                return reply(Problem(str(error)), 202)
            except InputError as error:
                raise HTTPException(400, str(error)) from None
            except (UnavailableError, StateError) as error:
                raise HTTPException(503, str(error), {"Retry-After": "1"}) from None
            return made if isinstance(made, Response) else reply(made)

        return handle

    def operation(self, components: dict[str, Any]) -> dict[str, Any]:
        """Its OpenAPI description. The types that this refers to are added to `components`."""

        def schema(kind: Any) -> dict[str, Any]:
            (own,), named = msgspec.json.schema_components([kind], ref_template=_REFERENCE)
            components.update(named)
            return own

        def content(description: str, *kinds: Any) -> dict[str, Any]:
            own = {"anyOf": list(map(schema, kinds))} if len(kinds) > 1 else schema(kinds[0])
            return {
                "description": description,
                "content": {"text/plain" if kinds == (str,) else _JSON: {"schema": own}},
            }

        in_path = {"type": "string", "minLength": 1, "maxLength": MAX_ID_LENGTH}
        parameters = [
            {"name": name, "in": "path", "required": True, "schema": in_path, "description": "Percent-encoded."}
            for name in re.findall(r"{(\w+)}", self.path)
        ] + [
            {"name": field.name, "in": "query", "schema": schema(field.type)}
            for field in msgspec.structs.fields(self.query)
        ]
        responses = {"200": content("Done.", self.returns)} | {
            status: content(meaning, Problem) for status, meaning in (("4XX", "Refused."), ("503", "Try again."))
        }
        if self.method != "GET" and self.right != "read":
            responses["202"] = content("Kafka has it, and it has not been seen to take effect.", self.returns, Problem)
        described = {"parameters": parameters, "responses": responses}
        if self.body:
            described["requestBody"] = content("", self.body) | {"required": True}
        return described | ({} if self.right == "none" else {"security": [{"key": [self.right]}]})


class Routes(list[Route]):
    def add(
        self,
        method: str,
        path: str,
        right: Right,
        returns: Any,
        query: type[msgspec.Struct] = NoQuery,
        body: Any = None,
    ) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.append(Route(method, path, right, handler, query, body, returns))
            return handler

        return register


def _path_id(parameters: dict[str, str]) -> str:
    for name, encoded in parameters.items():
        try:
            return identifier(name, unquote(encoded, errors="strict"))
        except UnicodeError:
            raise InputError(f"{name} is not percent-encoded UTF-8.") from None
    return ""


def _query(text: bytes, kind: type[msgspec.Struct], repeated: set[str]) -> Any:
    fields: dict[str, Any] = {}
    try:
        for name, value in parse_qsl(text.decode(), True, errors="strict", max_num_fields=_MAX_QUERY_FIELDS):
            if name in repeated:
                fields.setdefault(name, []).append(value)
            elif fields.setdefault(name, value) != value:
                raise ValueError(f"{name} is given twice")
        return msgspec.convert(fields, kind, strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        raise bad_request(error) from None


async def _body(request: Request) -> bytes:
    body, declared = bytearray(), int(request.headers.get("content-length", 0))
    if declared <= MAX_BODY_BYTES:
        async for part in request.stream():
            body += part
            if len(body) > MAX_BODY_BYTES:
                break
        else:
            return bytes(body).removeprefix("\ufeff".encode())
    raise HTTPException(413, f"A body may have up to {MAX_BODY_BYTES:,} bytes.", {"Connection": "close"})
