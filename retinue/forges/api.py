"""Requests to a forge: its token, pages, conditional requests and rate limits."""

import asyncio
import inspect
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx
import structlog

from retinue.core.errors import BadInput, Unavailable
from retinue.core.records.text import one_line
from retinue.core.redaction import protect

# A function is called before each request, so it should keep its token until that expires.
Token = str | Callable[[], str | Awaitable[str]]

_KEPT_REPLIES = 5_000
_LOG_END = 64_000  # bytes
_TRY_AGAIN = re.compile(r"try (the merge )?again", re.IGNORECASE)

log = structlog.get_logger()


class Refused(BadInput):
    """The forge has answered, and would give that answer again."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class BadToken(Unavailable):
    """Work waits for a host that has a valid token."""


class NoAccess(Unavailable):
    """The repository itself is refused, as by a proxy whose server is down. Work waits for it."""


@dataclass(frozen=True)
class _Page:
    etag: str | None
    data: Any
    next_query: str | None


class Api:
    """Sends one request at a time. Paths follow `base`, unless they are whole addresses."""

    def __init__(
        self,
        http: httpx.AsyncClient,
        base: str,
        token: Token,
        *,
        headers: Mapping[str, str] | None = None,
        between_writes: float = 0,
    ) -> None:
        self._http, self._base, self._token = http, base, token
        self._headers, self._between_writes = headers or {}, between_writes
        self._turn = asyncio.Lock()
        self._kept: dict[str, _Page] = {}
        self._not_before = self._next_write = 0.0
        self._limited = 0  # answers in a row that named a rate limit

    async def token(self) -> str:
        given = self._token if isinstance(self._token, str) else self._token()
        token = (await given if inspect.isawaitable(given) else given).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise BadToken("the forge's token is empty, or has characters that no token has")
        protect(token)
        return token

    async def get(self, path: str, **query: Any) -> Any:
        return (await self._page(self._url(path, query))).data

    async def find(self, path: str, **query: Any) -> Any:
        """None if there is no such thing."""
        try:
            return await self.get(path, **query)
        except Refused as error:
            if error.status in (404, 410):
                return None
            raise

    async def all(self, path: str, key: str | None = None, **query: Any) -> list[Any]:
        """The entries of every page. `key` names the list, if a page is an object."""
        url, found = self._url(path, query), list[Any]()
        while True:
            page = await self._page(url)
            found += (page.data[key] if key else page.data) or ()
            if page.next_query is None:
                return found
            url = url.copy_with(query=page.next_query.encode())  # the token goes nowhere else

    async def write(self, method: str, path: str, body: Mapping[str, Any]) -> Any:
        response = await self._send(method, self._url(path), body=body, writes=True)
        return _json(response) if response.content else None

    async def ask(self, url: str, body: Mapping[str, Any]) -> Any:
        """A POST that only reads."""
        return _json(await self._send("POST", self._url(url), body=body))

    async def end_of(self, path: str) -> str:
        """The end of a text of any length. Nothing, if the forge does not give it."""
        end, headers = b"", await self._authorized()
        try:  # httpx leaves the token out when a redirect leads to another server
            async with self._http.stream(
                "GET", self._url(path), headers=headers, follow_redirects=True
            ) as response:
                if not response.is_success or "html" in response.headers.get("content-type", ""):
                    return ""
                async for piece in response.aiter_bytes():
                    end = (end + piece)[-_LOG_END:]
        except httpx.HTTPError as error:
            log.warning("cannot read a log of CI", why=type(error).__name__)
        return end.decode(errors="replace")

    def _url(self, path: str, query: Mapping[str, Any] | None = None) -> httpx.URL:
        return httpx.URL(path if path.startswith("http") else self._base + path, params=query or {})

    async def _authorized(self) -> dict[str, str]:
        return {**self._headers, "authorization": f"Bearer {await self.token()}"}

    async def _page(self, url: httpx.URL) -> _Page:
        page = self._kept.get(key := str(url))
        response = await self._send("GET", url, etag=page.etag if page else None)
        following = response.links.get("next", {}).get("url")
        next_query = httpx.URL(following).query.decode() if following else None
        if page is None or response.status_code != 304:
            page = _Page(response.headers.get("etag"), _json(response), next_query)
        elif next_query:
            page = _Page(page.etag, page.data, next_query)
        self._kept.pop(key, None)
        # A last page that is full stays the same when another is added after it.
        is_full = isinstance(page.data, list) and str(len(page.data)) == url.params.get("per_page")
        if page.etag and not (is_full and page.next_query is None):
            self._kept[key] = page
            if len(self._kept) > _KEPT_REPLIES:
                del self._kept[next(iter(self._kept))]
        return page

    async def _send(
        self,
        method: str,
        url: httpx.URL,
        *,
        body: Mapping[str, Any] | None = None,
        etag: str | None = None,
        writes: bool = False,
    ) -> httpx.Response:
        while True:
            await self._turn.acquire()
            try:
                wait = max(self._not_before, self._next_write * writes) - time.time()
                await asyncio.sleep(max(wait, 0))
                headers = await self._authorized() | ({"if-none-match": etag} if etag else {})
            except BaseException:
                self._turn.release()
                raise
            sending = asyncio.create_task(self._request(method, url, body, headers, writes))
            # A cancelled write keeps its turn, so that whoever looks next sees its result.
            sending.add_done_callback(self._end_turn)
            try:
                response = await asyncio.shield(sending)
            except httpx.HTTPError as error:
                why = str(error) or type(error).__name__
                raise Unavailable(f"{url.host} does not answer: {why}") from None
            if response is None:
                continue
            if response.status_code in (403, 404):
                if url == self._url(""):
                    raise NoAccess(_said(response, method, url))
                await self.get("")  # or the answer says nothing about what was asked for
            return _checked(response, method, url)

    async def _request(
        self, method: str, url: httpx.URL, body: object, headers: Mapping[str, str], writes: bool
    ) -> httpx.Response | None:
        """None at a rate limit. It sets the time of the next request before its turn ends."""
        try:
            response = await self._http.request(
                method, url, json=body, headers=headers, follow_redirects=True
            )
        finally:
            if writes:
                self._next_write = time.time() + self._between_writes
        return None if self._is_limited(response) else response

    def _end_turn(self, sent: asyncio.Task[httpx.Response | None]) -> None:
        if not sent.cancelled():
            sent.exception()  # or asyncio would log it, if its caller has gone
        self._turn.release()

    def _is_limited(self, response: httpx.Response) -> bool:
        seconds = rate_limit_wait(response, self._limited, time.time())
        self._limited = 0 if seconds is None else self._limited + 1
        if seconds is not None:
            log.warning("waiting for the forge's rate limit", seconds=round(seconds))
            self._not_before = time.time() + seconds
        return seconds is not None


def rate_limit_wait(response: httpx.Response, earlier: int, now: float) -> float | None:
    """Seconds to wait, or None if the answer is not about a rate limit."""
    headers, status = response.headers, response.status_code
    if status not in (403, 429):
        return None
    if (after := headers.get("retry-after", "")).isdecimal():
        return max(int(after), 1)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return min(max(int(reset) - now, 1), 3600)
    # Only its text tells GitHub's secondary limit from a missing right.
    if status == 429 or "rate limit" in response.text.lower():
        return min(60 << earlier, 3600)
    return None


def _checked(response: httpx.Response, method: str, url: httpx.URL) -> httpx.Response:
    status = response.status_code
    if response.request.method != method:
        raise Refused(f"{url} has moved; start the bot with the repository's new address", 301)
    if response.is_success or status == 304:
        return response
    said = _said(response, method, url)
    if status == 401:
        raise BadToken(f"the token is not valid, or has expired. {said}")
    # Both forges answer a merge with 405 while they work out whether it conflicts.
    if status >= 500 or status == 408 or (status == 405 and _TRY_AGAIN.search(said)):
        raise Unavailable(said)
    raise Refused(said, status)


def _said(response: httpx.Response, method: str, url: httpx.URL) -> str:
    text = response.text
    with suppress(ValueError, KeyError, TypeError):
        found = response.json()
        text = f"{found['message']} {found.get('errors') or ''}"
    asked = f"{url.host} answered {method} {url.path} with {response.status_code}"
    return f"{one_line(text, 300) or response.reason_phrase} ({asked})"


def _json(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise Unavailable(f"{response.url.host} did not answer with JSON") from None
