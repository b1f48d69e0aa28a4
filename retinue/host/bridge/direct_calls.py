"""Tool calls from an MCP client that has no relay, as on Tangle's agent route.

The relay keeps its client waiting, and gives each call an id so that a repeat is recognized.
This does both for a client that calls the bridge itself.
"""

import asyncio
import hashlib
import itertools
import json
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from starlette.responses import Response, StreamingResponse

from retinue.core.json_values import json_object, object_at

PROGRESS_SECONDS = 15.0  # clients give up after 60 s of silence
_MAX_REMEMBERED = 1000

Answer = Callable[[str], Awaitable[Response]]  # given the call's id


class DirectCalls:
    """A call whose client gave up keeps its id, so that the same call sent again joins it."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, str], asyncio.Future[Response]] = {}  # by worker and request id
        self._abandoned: dict[str, str] = {}  # call ids, by a digest of the call

    async def respond(self, worker: str, body: bytes, accept: str, answer: Answer) -> Response:
        message = json_object(body) or {}  # the MCP server reports a malformed one
        params = object_at(message, "params")
        if message.get("method") == "notifications/cancelled" and (
            waiting := self._open.get((worker, repr(params.get("requestId"))))
        ):
            waiting.cancel()  # cancels only the wait: the tool keeps running
        if message.get("method") != "tools/call":
            return await answer(uuid.uuid4().hex)
        call = json.dumps([worker, params.get("name"), params.get("arguments")], sort_keys=True)
        digest = hashlib.sha256(call.encode()).hexdigest()
        call_id = self._abandoned.pop(digest, None) or uuid.uuid4().hex
        request = worker, repr(message.get("id"))
        waiting = self._open[request] = asyncio.ensure_future(answer(call_id))
        waiting.add_done_callback(lambda done: self._ended(request, digest, call_id, done))
        streams = "text/event-stream" in accept
        try:
            await asyncio.wait([waiting], timeout=PROGRESS_SECONDS if streams else None)
        except asyncio.CancelledError:
            waiting.cancel()
            raise
        if waiting.done():
            return Response(status_code=204) if waiting.cancelled() else waiting.result()
        token = object_at(params, "_meta").get("progressToken")
        events = _events(waiting, message.get("id"), token)
        return StreamingResponse(events, media_type="text/event-stream")

    def _ended(
        self, request: tuple[str, str], digest: str, call_id: str, done: asyncio.Future[Response]
    ) -> None:
        if self._open.get(request) is done:
            del self._open[request]
        if done.cancelled() or done.exception():
            self._abandoned[digest] = call_id
            if len(self._abandoned) > _MAX_REMEMBERED:
                del self._abandoned[next(iter(self._abandoned))]


async def _events(
    waiting: asyncio.Future[Response], request_id: object, token: object
) -> AsyncIterator[bytes]:
    try:
        for count in itertools.count(1):
            progress = {"progressToken": token, "progress": count}
            notification = {"method": "notifications/progress", "params": progress}
            yield b": waiting\n\n" if token is None else _event(notification)
            if (await asyncio.wait([waiting], timeout=PROGRESS_SECONDS))[0]:
                break
    finally:
        waiting.cancel()
    if waiting.cancelled():
        return
    if waiting.exception():
        text = "The host cannot answer for now. Send the same call again to get its result."
        yield _event({"id": request_id, "error": {"code": -32603, "message": text}})
    else:
        yield _event(json_object(bytes(waiting.result().body)) or {})


def _event(message: dict[str, Any]) -> bytes:
    return f"event: message\ndata: {json.dumps({'jsonrpc': '2.0', **message})}\n\n".encode()
