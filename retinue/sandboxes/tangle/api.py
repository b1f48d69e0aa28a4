"""Tangle's HTTP API: its errors, and what may be tried again."""

import asyncio
import itertools
import os
import time
from typing import Any

import httpx
import structlog

from retinue.core.errors import BadInput, Unavailable
from retinue.core.json_values import json_object
from retinue.core.redaction import redact
from retinue.core.retry_after import retry_after
from retinue.sandboxes.remote.loops import PerLoop
from retinue.sandboxes.remote.rules import ApiKey, check_url
from retinue.sandboxes.remote.shell import CALL_SECONDS

DEFAULT_URL = "https://sandbox.tangle.tools"
ATTEMPTS = 4
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 65.0  # a rate limit's window is a minute

_FIXES = {
    401: "check TANGLE_API_KEY",
    402: "add credit to the Tangle account",
    403: "check that TANGLE_API_KEY may be used for sandboxes",
    413: "Tangle takes at most 1 MiB in a request, so shorten the task or the prompt",
}
_LASTING = {400, 401, 402, 403, 413, 422, 501}
# Tangle's catalog marks these as final, although their status is 500 or 503.
_LASTING_CODES = {
    "BACKEND_START_FAILED",
    "FIRECRACKER_IMAGE_UNAVAILABLE",
    "GPU_PROVIDER_NOT_CONFIGURED",
}
_RESTART_SECONDS = 300  # the longest wait for a planned restart of a sandbox's host

log = structlog.get_logger()


class Refused(Unavailable):
    """An error response to a request that may succeed later."""

    def __init__(self, message: str, status: int, code: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Api:
    """The HTTP client for Tangle's API, with retries."""

    def __init__(self, api_key: str | None, base_url: str | None) -> None:
        self._key = ApiKey(api_key, "TANGLE_API_KEY")
        self._url = (base_url or os.environ.get("TANGLE_BASE_URL") or DEFAULT_URL).rstrip("/")
        self._clients = PerLoop(self._connect, httpx.AsyncClient.aclose)

    async def aclose(self) -> None:
        await self._clients.aclose()

    async def call(self, method: str, path: str, **request: Any) -> dict[str, Any]:
        response = await self.send(method, path, **request)
        body = json_object(response.content)
        if body is None:
            raise Unavailable(
                f"{self._url} answered {method} {path} with no JSON object; check TANGLE_BASE_URL"
            )
        return body

    async def send(
        self, method: str, path: str, *, stream: bool = False, **request: Any
    ) -> httpx.Response:
        """A successful response. The caller closes one that is a `stream`."""
        client = await self._clients.get()
        built = client.build_request(method, path, **request)
        repeatable = method != "POST" or "Idempotency-Key" in built.headers
        restart_ends = time.monotonic() + _RESTART_SECONDS
        for attempt in itertools.count(1):
            pause = FIRST_PAUSE * 2 ** (min(attempt, ATTEMPTS) - 1)
            last = attempt >= ATTEMPTS
            error: Exception
            try:
                response = await client.send(built, stream=stream)
                if response.is_success:
                    return response
                await response.aread()
            except httpx.RequestError as failure:
                why = redact(str(failure)) or type(failure).__name__
                error = Unavailable(
                    f"cannot reach Tangle at {self._url} ({why});"
                    " check the network and TANGLE_BASE_URL"
                )
                again = repeatable or isinstance(failure, httpx.ConnectError | httpx.ConnectTimeout)
            else:
                error = _refusal(response)
                code = error.code if isinstance(error, Refused) else None
                again = code is not None and (
                    _turned_away(response, code) or (repeatable and response.is_server_error)
                )
                pause = retry_after(response.headers, pause)
                if code == "HOST_AGENT_RESTARTING":
                    last = time.monotonic() > restart_ends
            if not again or last or pause > LONGEST_PAUSE:
                break
            log.info("asking Tangle again", after=pause, because=str(error))
            await asyncio.sleep(pause)
        raise error

    def _connect(self) -> httpx.AsyncClient:
        check_url(self._url, "TANGLE_BASE_URL")
        return httpx.AsyncClient(
            base_url=f"{self._url}/v1",
            headers={"Authorization": f"Bearer {self._key.reveal()}"},
            timeout=httpx.Timeout(CALL_SECONDS + 15, connect=10),
            # Every running agent and command holds a connection.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        )


def _problem(response: httpx.Response) -> dict[str, Any]:
    """Normalize Tangle's four error formats. `error` is an object, a sentence or a single word."""
    body = json_object(response.content) or {}
    error = body.get("error")
    if isinstance(error, dict):
        return body | error
    return {"message": error or response.reason_phrase, **body}


def _refusal(response: httpx.Response) -> BadInput | Refused:
    problem, status, request = _problem(response), response.status_code, response.request
    label = f"{status} {problem['code']}" if problem.get("code") else status
    said = " ".join(str(problem[part]) for part in ("message", "details") if problem.get(part))
    fix = _FIXES.get(status) or problem.get("nextStep")
    message = f"Tangle refused {request.method} {request.url.path} ({label}): {redact(said)[:600]}"
    message += f"; {redact(str(fix))[:300]}" if fix else ""
    for name, header in ("requestId", "X-Request-Id"), ("traceId", "X-Trace-Id"):
        if value := problem.get(name) or response.headers.get(header):  # Tangle's support asks
            message += f" [{name} {str(value)[:100]}]"
    code = str(problem.get("code") or "")
    lasting = status in _LASTING or code in _LASTING_CODES
    return BadInput(message) if lasting else Refused(message, status, code)


def _turned_away(response: httpx.Response, code: str) -> bool:
    """Whether the request was rejected before it had any effect, so that it is safe to repeat."""
    limited = response.status_code == 429 and "Retry-After" in response.headers
    return limited or code in ("IN_PROGRESS", "HOST_AGENT_RESTARTING", "NOT_MANAGED")
