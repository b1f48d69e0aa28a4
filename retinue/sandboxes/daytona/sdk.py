"""Load the SDK with the right endpoint, and turn its errors into ours."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from retinue.core.errors import BadInput, Unavailable
from retinue.core.redaction import redact
from retinue.sandboxes.protocol import SandboxLimitReached
from retinue.sandboxes.remote.rules import ApiKey, check_url, refusal

if TYPE_CHECKING:
    from daytona import AsyncDaytonaV2Client
    from daytona.v2 import AsyncSandbox

_FIXES = {
    401: "check DAYTONA_API_KEY",
    402: "add credit to the Daytona organization",
    403: "check that DAYTONA_API_KEY may create and delete sandboxes",
}
_IMAGE_ERRORS = ("IMAGE_BUILD_FAILED", "IMAGE_CLASS_MISMATCH", "IMAGE_FORMAT_OUTDATED")


class RateLimited(Unavailable):
    """Daytona asked us to wait before the next request."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds  # that Daytona asks us to wait


@dataclass(frozen=True)
class DaytonaConnection:
    """A Daytona client, and the sandboxes that it has opened."""

    client: AsyncDaytonaV2Client
    sandboxes: dict[str, AsyncSandbox] = field(default_factory=dict)  # by id; each holds its token

    async def aclose(self) -> None:
        await self.client.close()


def endpoint() -> str:
    """Empty for Daytona's own cloud. The SDK takes it from the environment alone."""
    return os.environ.get("DAYTONA_V2_API_URL", "").strip().rstrip("/")


def connect(key: ApiKey, intended: str) -> DaytonaConnection:
    _check_endpoint(intended)
    try:
        from daytona import AsyncDaytona, DaytonaConfig
        from daytona.v2 import SandboxEventsConfig
    except ImportError as error:
        raise BadInput(
            f"the daytona backend needs version 2 of Daytona's SDK ({error});"
            ' in the checkout of Retinue, run: pip install ".[daytona]"'
        ) from None
    _check_endpoint(intended)  # the import gave other threads time to change it
    # The two waits that we need do not justify a WebSocket that stays open.
    config = DaytonaConfig(api_key=key.reveal(), events=SandboxEventsConfig(enabled=False))
    return DaytonaConnection(AsyncDaytona(config).v2)


def _check_endpoint(intended: str) -> None:
    if endpoint() != intended:
        raise BadInput(
            "DAYTONA_V2_API_URL has changed since the provider was made, so its key would go"
            " somewhere else; set the variable first, and leave it set"
        )
    if intended:
        check_url(intended, "DAYTONA_V2_API_URL")
    elif os.environ.get("DAYTONA_API_URL", "").strip():
        raise BadInput(
            "DAYTONA_API_URL is set, but version 2 of Daytona's SDK ignores it and would talk to"
            " Daytona's own cloud; set DAYTONA_V2_API_URL to the address that you mean, or unset"
            " DAYTONA_API_URL"
        )


@contextmanager
def explained(action: str) -> Iterator[None]:
    from daytona.v2 import DaytonaError

    try:
        yield
    except DaytonaError as error:
        status = error.status_code or 0
        label = " ".join(str(part) for part in (status, error.code) if part)
        message = f"Daytona could not {action} ({label}): {redact(error.message)[:600]}"
        if (error.code or "").endswith("IMAGE_NOT_FOUND"):
            raise BadInput(f"{message}; set sandbox.image to a registered image") from None
        if error.code in _IMAGE_ERRORS:
            raise BadInput(f"{message}; set sandbox.image to another image") from None
        if error.code == "LIMIT_EXCEEDED":
            raise SandboxLimitReached(message) from None
        if status == 429:
            raise RateLimited(message, error.retry_after_seconds or 0) from None
        raise refusal(message, status, _FIXES) from None
