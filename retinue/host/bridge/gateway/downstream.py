"""The agent CLI's end of a forwarded call."""

import asyncio
import json
from typing import Any

import structlog
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from retinue.core.redaction import redact
from retinue.host.bridge.session import SessionClosed
from retinue.models.endpoints import Api
from retinue.models.failures import OVERFLOW_CODE
from retinue.models.wire import error_body

log = structlog.get_logger()


def refusal(api: Api, message: str, code: str | None = None, status: int = 400) -> Response:
    """An error response that CLIs do not retry. They do retry a 429, a 5xx and sometimes a 401.

    OpenCode retries even this if its text holds "500" or "rate limit", so it is told not to wait.
    """
    body = error_body(api, status, redact(message), code)
    return JSONResponse(body, status, {"x-should-retry": "false", "retry-after-ms": "1"})


class ResponseWriter:
    """Buffers the response to one call.

    No method waits for the CLI, so it cannot delay a charge.
    """

    def __init__(self, api: Api, user_agent: str) -> None:
        loop = asyncio.get_running_loop()
        self.gone: asyncio.Future[None] = loop.create_future()
        self._api, self._user_agent = api, user_agent
        self._response: asyncio.Future[Response] = loop.create_future()
        self._whole: Response | None = None
        self._pieces: asyncio.Queue[bytes | None] = asyncio.Queue()

    @property
    def started(self) -> bool:
        """Whether part of a stream was sent, after which the call cannot be retried."""
        return self._response.done()

    def stream(self, piece: bytes) -> None:
        if not self.started:
            self._response.set_result(_Stream(self))
        self._pieces.put_nowait(piece)

    def answer(self, body: bytes) -> None:
        """Send a complete response when the call ends."""
        self._whole = Response(body, media_type="application/json")

    def refuse(self, message: str, code: str | None = None) -> None:
        """Answer with an error, before any of the reply has gone out."""
        self._whole = refusal(self._api, message, code)

    def break_off(self, message: str, code: str | None, *, retryable: bool) -> None:
        """End the stream with an error, in the form after which the CLI retries or gives up."""
        log.warning("a model's reply broke off", reason=message)
        # Claude Code gives up at an error event, and retries a stream that stops short. Other CLIs
        # would take such a stream for the whole reply.
        if not (retryable and self._user_agent.startswith("claude-cli/")):
            self.stream(_error_event(self._api, redact(message), code, retryable))

    def end(self) -> None:
        if self._whole and not self.started:
            self._response.set_result(self._whole)
        self._pieces.put_nowait(None)

    def finish(self, error: BaseException | None) -> None:
        """Make sure that the request has an answer, however its task ended."""
        if error and not (self.started or self.gone.done()):
            self._response.set_exception(error)
        elif error and not isinstance(error, SessionClosed):  # raised when the worker stops
            log.error("a model call failed in the gateway", exc_info=error)
        self._whole = self._whole or refusal(self._api, "the call was abandoned", status=503)
        self.end()

    async def response(self, receive: Receive) -> Response:
        if await self._before_hang_up(self._response, receive):
            return self._response.result()
        return Response(status_code=499)

    async def _before_hang_up(self, work: asyncio.Future[Any], receive: Receive) -> bool:
        hang_up = asyncio.create_task(_hang_up(receive))
        try:
            await asyncio.wait([work, hang_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            hang_up.cancel()
            if not work.done():
                self._leave()
        return work.done()

    async def send_stream(self, receive: Receive, send: Send) -> None:
        sending = asyncio.create_task(self._send_pieces(send))
        try:
            if await self._before_hang_up(sending, receive):
                sending.result()
        except OSError:
            pass  # how a server of ASGI 2.4 reports a hang-up
        finally:
            sending.cancel()
            self._leave()

    async def _send_pieces(self, send: Send) -> None:
        while (piece := await self._pieces.get()) is not None:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})

    def _leave(self) -> None:
        if not self.gone.done():
            self.gone.set_result(None)


class _Stream(Response):
    """Starlette's StreamingResponse does not tell its source when the client hangs up."""

    media_type = "text/event-stream"

    def __init__(self, client: ResponseWriter) -> None:
        self._client = client
        self.status_code = 200
        self.init_headers({"cache-control": "no-cache", "x-accel-buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await self._client.send_stream(receive, send)


async def _hang_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        await asyncio.sleep(0)


def _error_event(api: Api, message: str, code: str | None, retryable: bool) -> bytes:
    if retryable:
        error = error_body(api, 500, message, "server_error")
    else:  # Codex retries any code but a few
        final = code if code == OVERFLOW_CODE or api != "responses" else "invalid_prompt"
        error = error_body(api, 400, message, final)
    if api == "chat":
        return f"data: {json.dumps(error)}\n\n".encode()
    if api == "responses":
        # Grok Build refuses an event that lacks a required field.
        required = {"id": "", "object": "response", "created_at": 0, "model": "", "output": []}
        response = {**required, "status": "failed", **error}
        failed = {"type": "response.failed", "sequence_number": 0, "response": response}
        return f"event: response.failed\ndata: {json.dumps(failed)}\n\n".encode()
    return f"event: error\ndata: {json.dumps(error)}\n\n".encode()
