"""The bridge's HTTP app. It authenticates each request before it reads or does anything else."""

import asyncio
import importlib
import re
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import structlog
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from retinue.core.payloads.agent import TokenClaims
from retinue.core.payloads.tools import Grant
from retinue.host.bridge import tokens
from retinue.host.bridge.direct_calls import DirectCalls
from retinue.host.bridge.gateway import Gateway
from retinue.host.bridge.session import AgentSession, SessionClosed
from retinue.host.tools.functions import describe_error
from retinue.models.access import HostStopping

T = TypeVar("T")

BODY_LIMIT = 32 << 20
_MCP = "retinue.host.bridge.mcp"
_CALL_ID = re.compile("[A-Za-z0-9_-]{8,64}")

log = structlog.get_logger()


class _HttpError(Exception):
    def __init__(self, status: int, message: str, **headers: str) -> None:
        self.response = JSONResponse(
            {"type": "error", "error": {"type": "retinue_bridge_error", "message": message}},
            status,
            {name.replace("_", "-"): value for name, value in headers.items()},
        )


def _unauthorized() -> _HttpError:
    message = "The token is missing, wrong, expired or another delegation's."
    return _HttpError(401, message, www_authenticate="Bearer", connection="close")


def _try_again(message: str) -> _HttpError:
    return _HttpError(503, message, x_retinue_retry="1", connection="close")


class BridgeApp:
    """Serves `/<slug>/mcp` and `/<slug>/model/...`, where the slug must match the token's."""

    def __init__(
        self, secret: bytes, gateway: Gateway, session_of: Callable[[TokenClaims], AgentSession]
    ) -> None:
        self._secret, self._gateway, self._session_of = secret, gateway, session_of
        self._cached_grants: list[tuple[TokenClaims, Grant]] = []
        self._model_calls: set[asyncio.Task[object]] = set()
        self._direct_calls = DirectCalls()
        self._closing = False
        self._mcp_loaded = False

    def token(self, claims: TokenClaims) -> str:
        return tokens.mint(self._secret, claims)

    @contextmanager
    def cache_grant(self, claims: TokenClaims, grant: Grant) -> Iterator[None]:
        """While this host runs the agent itself, it need not ask if the token is valid."""
        self._cached_grants.append((claims, grant))
        try:
            yield
        finally:
            self._cached_grants.remove((claims, grant))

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

    async def serve(
        self, only: TokenClaims | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Serve a request. A sandbox's own socket accepts `only` that sandbox's token."""

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = [*message.get("headers", ()), (b"x-retinue-bridge", b"1")]
                message = {**message, "headers": headers}
            await send(message)

        try:
            await self._route(only, Request(scope, receive), marked)
        except _HttpError as refusal:
            await refusal.response(scope, receive, marked)
        except SessionClosed:
            await _unauthorized().response(scope, receive, marked)
        except (ClientDisconnect, asyncio.CancelledError):  # uvicorn would log either as a crash
            log.debug("a connection closed in mid-request")

    async def _route(self, only: TokenClaims | None, request: Request, send: Send) -> None:
        claims = tokens.verify(self._secret, _token_of(request))
        if claims is None or only not in (None, claims):
            raise _unauthorized()
        # What comes before the slug is the path of RETINUE_BRIDGE_URL, if no proxy took it off.
        _, own, path = request.scope["path"].partition(f"/{claims.slug}/")
        if not own:
            raise _unauthorized()
        if self._closing:
            raise _try_again("This host is stopping.")
        session = self._session_of(claims)
        cached = next((g for b, g in self._cached_grants if b == claims), None)
        grant = cached or await _repeatable(session.grant())
        with structlog.contextvars.bound_contextvars(run=grant.run_id, worker=grant.worker_id):
            if path == "mcp":
                await self._tools(request, send, session, grant)
            elif path.startswith("model/"):
                await self._model(request, path.removeprefix("model"), send, session, grant)
            else:
                raise _HttpError(404, "The bridge serves only /mcp and /model.")

    async def _tools(
        self, request: Request, send: Send, session: AgentSession, grant: Grant
    ) -> None:
        if "origin" in request.headers:  # MCP requires this check, against DNS rebinding
            raise _HttpError(403, "The bridge does not serve web pages: remove the Origin header.")
        body = await _body_of(request)
        await self.load_mcp()

        async def answer(call_id: str) -> Response:
            work = sys.modules[_MCP].answer(request.scope, body, session, grant, call_id)
            response: Response = await _repeatable(work)
            return response

        if _CALL_ID.fullmatch(from_relay := request.headers.get("x-retinue-call", "")):
            answering = answer(from_relay)
        else:
            accept = request.headers.get("accept", "")
            answering = self._direct_calls.respond(grant.worker_id, body, accept, answer)
        response = await _while_connected(request, answering)
        await response(request.scope, request.receive, send)

    async def _model(
        self, request: Request, path: str, send: Send, session: AgentSession, grant: Grant
    ) -> None:
        body = await _body_of(request)
        task = asyncio.current_task()
        assert task is not None
        self._model_calls.add(task)
        try:
            response: Response = await self._gateway.forward(request, path, body, grant, session)
            await response(request.scope, request.receive, send)
        except HostStopping:
            raise _try_again("This host is stopping.") from None
        finally:
            self._model_calls.discard(task)


async def _repeatable(work: Awaitable[T]) -> T:
    """A host error does not show whether the call ran, so have the relay repeat the request."""
    try:
        return await work
    except SessionClosed:
        raise
    except Exception as error:
        log.warning("the bridge cannot answer for now", why=describe_error(error))
        raise _try_again("The host cannot answer for now; its log says why.") from None


async def _while_connected(request: Request, work: Awaitable[T]) -> T:
    """Stop waiting when the client disconnects, so that retries do not pile up.

    The call continues.
    """
    working, hung_up = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, hung_up], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        hung_up.cancel()


def _token_of(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")


async def _body_of(request: Request) -> bytes:
    too_large = _HttpError(413, "The request is over the bridge's limit of 32 MiB.")
    if int(request.headers.get("content-length", 0)) > BODY_LIMIT:
        raise too_large
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > BODY_LIMIT:
            raise too_large
    return bytes(body)
