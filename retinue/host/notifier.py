"""Posting notifications to the setting `notify_url`."""

import asyncio
import time

import httpx
import structlog
from pydantic import SecretStr

from retinue.core.payloads.waiting import Notification
from retinue.core.redaction import protect, redact

SECONDS = 4.0  # for each attempt
_ATTEMPTS = 2
_REPEAT_AFTER = 3600

log = structlog.get_logger()


class Notifier:
    """Sends a host's notifications. A failure is only logged."""

    def __init__(self, url: SecretStr) -> None:
        protect(url.get_secret_value())  # a webhook's address is its credential
        self._url = url
        self._sent: dict[str, float] = {}

    async def send(self, notification: Notification) -> None:
        now = time.monotonic()
        self._sent = {once: at for once, at in self._sent.items() if now - at < _REPEAT_AFTER}
        if notification.once in self._sent:
            return
        if notification.once:
            self._sent[notification.once] = now
        body = {key: redact(getattr(notification, key)) for key in ("text", "event", "id")}
        for _ in range(_ATTEMPTS):
            if not (problem := await self._post(body)):
                return
        log.warning("a notification was not delivered; check notify_url", why=problem)

    async def _post(self, body: dict[str, str]) -> str | None:
        try:
            async with (
                asyncio.timeout(SECONDS),
                httpx.AsyncClient() as http,
                http.stream("POST", self._url.get_secret_value(), json=body) as response,
            ):
                return None if response.is_success else f"it answered {response.status_code}"
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            return type(error).__name__  # its text may hold the address
