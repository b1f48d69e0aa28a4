"""One HTTP exchange with a model server: the request and the reply's events."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import httpx

from retinue.core import sse
from retinue.models.endpoints import PATHS, Api, Endpoint, request_headers
from retinue.models.failures import CallFailure, broken, refused

MAX_REPLY = 64 * 2**20

_LONGEST_ERROR = 64 * 2**10
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}


@asynccontextmanager
async def post(
    http: httpx.AsyncClient,
    endpoint: Endpoint,
    api: Api,
    body: bytes,
    stall: float,
    headers: Mapping[str, str],
) -> AsyncIterator[httpx.Response]:
    """The open response to a call that the server accepted. All else raises `CallFailure`."""
    try:
        async with http.stream(
            "POST",
            endpoint.base_url + PATHS[api],
            params=endpoint.query or None,
            content=body,
            headers={**headers, **request_headers(endpoint, api)},
            timeout=httpx.Timeout(stall, connect=15),
        ) as response:
            if not response.is_success or "html" in response.headers.get("content-type", ""):
                raise refused(response.status_code, response.headers, await _start_of(response))
            yield response
    except httpx.HTTPError as error:
        raise broken(error, endpoint.base_url) from None


def encode(body: Mapping[str, Any]) -> bytes:
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="replace")  # servers refuse lone surrogates, escaped or not


def error_body(api: Api, status: int, message: str, code: str | None = None) -> dict[str, Any]:
    """An error in the shape that the API's clients expect."""
    kind = "api_error" if status >= 500 else _ERROR_TYPES.get(status, "invalid_request_error")
    if api == "messages":
        return {"type": "error", "error": {"type": kind, "message": message}}
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


async def events(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Each server-sent event, or else a plain JSON reply as one event.

    It goes by the first byte, since servers mislabel both kinds.
    """
    start = b""
    async for chunk in chunks:
        if start := chunk.lstrip(b"\xef\xbb\xbf \t\r\n"):
            break
    if is_plain(start):
        body = bytearray(start)
        async for chunk in chunks:
            body += chunk
            check_size(len(body))
        yield bytes(body)
        return

    async def terminated() -> AsyncIterator[bytes]:
        yield start
        async for chunk in chunks:
            yield chunk
        yield b"\n\n"  # some servers leave out the last blank line

    async for event in sse.split_events(terminated(), check_size):
        if event.strip():
            yield event


def is_plain(event: bytes) -> bool:
    return event.startswith(b"{")


def data_of(event: bytes) -> bytes:
    return event if is_plain(event) else sse.field(event, b"data")


def check_size(size: int) -> None:
    if size > MAX_REPLY:
        raise CallFailure(f"the model's reply is over the limit of {MAX_REPLY >> 20} MiB")


async def _start_of(response: httpx.Response) -> bytes:
    body = b""
    try:
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > _LONGEST_ERROR:
                break
    except httpx.HTTPError:
        pass  # the status says enough
    return body
