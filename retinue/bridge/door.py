"""The bridge's one HTTP app. Nothing is read or done for a request until its token has passed."""

import asyncio
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from retinue.bridge import tokens
from retinue.bridge.calls import Desk, DeskClosed, Grant
from retinue.bridge.gateway import Gateway
from retinue.bridge.tokens import Bearer

BODY_LIMIT = 32 << 20
_MCP = "retinue.bridge.mcp"

log = structlog.get_logger()


class Refusal(Exception):
    def __init__(self, status: int, message: str, **headers: str) -> None:
        self.response = JSONResponse(
            {"type": "error", "error": {"type": "retinue_bridge_error", "message": message}},
            status,
            {name.replace("_", "-"): value for name, value in headers.items()},
        )


def _unauthorized() -> Refusal:
    message = "The token is missing, wrong, expired or another delegation's."
    return Refusal(401, message, www_authenticate="Bearer", connection="close")


class Door:
    """Serves `/<slug>/mcp` and `/<slug>/model/...`, with the slug of the token's bearer."""

    def __init__(self, secret: bytes, gateway: Gateway, desk_of: Callable[[Bearer], Desk]) -> None:
        self._secret, self._gateway, self._desk_of = secret, gateway, desk_of
        self._attended: list[tuple[Bearer, Grant]] = []
        self._model_calls: set[asyncio.Task[object]] = set()
        self._closing = False
        self._mcp_loaded = False

    def token(self, bearer: Bearer) -> str:
        return tokens.mint(self._secret, bearer)

    @contextmanager
    def attending(self, bearer: Bearer, grant: Grant) -> Iterator[None]:
        """While this host runs the agent itself, it need not ask whether the token still holds."""
        self._attended.append((bearer, grant))
        try:
            yield
        finally:
            self._attended.remove((bearer, grant))

    async def load_mcp(self) -> None:
        """The SDK takes most of a second to import, so only hosts that serve tools pay for it."""
        if not self._mcp_loaded:
            await asyncio.to_thread(importlib.import_module, _MCP)
            self._mcp_loaded = True

    async def drain(self, seconds: float) -> None:
        """Send new requests to the next host, and let paid calls in flight finish."""
        self._closing = True
        if self._model_calls:
            await asyncio.wait(self._model_calls, timeout=seconds)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.serve(None, scope, receive, send)

    async def serve(self, only: Bearer | None, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve a request. A sandbox's own socket takes `only` that sandbox's token."""

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = [*message.get("headers", ()), (b"x-retinue-bridge", b"1")]
                message = {**message, "headers": headers}
            await send(message)

        try:
            await self._route(only, Request(scope, receive), marked)
        except Refusal as refusal:
            await refusal.response(scope, receive, marked)
        except DeskClosed:
            await _unauthorized().response(scope, receive, marked)
        except ClientDisconnect:
            log.debug("a sandbox hung up in mid-request")

    async def _route(self, only: Bearer | None, request: Request, send: Send) -> None:
        slug, _, path = request.scope["path"].lstrip("/").partition("/")
        bearer = tokens.verify(self._secret, _token_of(request))
        if bearer is None or bearer.slug != slug or only not in (None, bearer):
            raise _unauthorized()
        if self._closing:
            raise Refusal(503, "This host is stopping.", x_retinue_retry="1", connection="close")
        desk = self._desk_of(bearer)
        grant = next((g for b, g in self._attended if b == bearer), None) or await desk.grant()
        with structlog.contextvars.bound_contextvars(run=grant.run_id, worker=grant.worker_id):
            if path == "mcp":
                await self._tools(request, send, desk, grant)
            elif path.startswith("model/"):
                await self._model(request, path.removeprefix("model"), send, desk, grant)
            else:
                raise Refusal(404, "The bridge serves only /mcp and /model.")

    async def _tools(self, request: Request, send: Send, desk: Desk, grant: Grant) -> None:
        unread = [{"type": "http.request", "body": await _body_of(request)}]

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        await self.load_mcp()
        await sys.modules[_MCP].answer(request.scope, receive, send, desk, grant, BODY_LIMIT)

    async def _model(
        self, request: Request, path: str, send: Send, desk: Desk, grant: Grant
    ) -> None:
        body = await _body_of(request)
        task = asyncio.current_task()
        assert task is not None
        self._model_calls.add(task)
        try:
            response: Response = await self._gateway.forward(request, path, body, grant, desk)
            await response(request.scope, request.receive, send)
        finally:
            self._model_calls.discard(task)


def _token_of(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")


async def _body_of(request: Request) -> bytes:
    too_large = Refusal(413, "The request is over the bridge's limit of 32 MiB.")
    if int(request.headers.get("content-length", 0)) > BODY_LIMIT:
        raise too_large
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > BODY_LIMIT:
            raise too_large
    return bytes(body)
