"""Load the SDK, and turn its errors into ours."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from retinue.core.redaction import redact
from retinue.sandboxes.protocol import SandboxGone, SandboxLimitReached
from retinue.sandboxes.remote.rules import ApiKey, check_url, missing_extra, refusal

if TYPE_CHECKING:
    from sprites import AsyncSpritesClient

_FIXES = {
    401: "check SPRITE_TOKEN",
    402: "add credit to the Fly.io organization",
    403: "check that SPRITE_TOKEN may create and delete Sprites",
}


def connect(token: ApiKey, url: str) -> AsyncSpritesClient:
    try:
        from sprites import AsyncSpritesClient
    except ImportError as error:
        raise missing_extra("sprites", error) from None
    if not url:
        return AsyncSpritesClient(token.reveal())
    check_url(url, "SPRITES_API_URL")
    return AsyncSpritesClient(token.reveal(), base_url=url)


@contextmanager
def explained(action: str) -> Iterator[None]:
    from sprites import SpriteError

    try:
        yield
    except SpriteError as error:
        status = _status(error)
        label = f" ({status})" if status else ""
        message = f"Sprites could not {action}{label}: {redact(str(error))[:600]}"
        if status == 404:
            raise SandboxGone(message) from None
        if status == 429:  # a new Sprite starts with its first command, which may meet it too
            raise SandboxLimitReached(message) from None
        raise refusal(message, status, _FIXES) from None


def _status(error: Exception) -> int:
    """Most of the SDK's errors have the HTTP status only in their text."""
    from sprites.exceptions import APIError, AuthenticationError, NotFoundError

    match error:
        case AuthenticationError():
            return 401
        case NotFoundError():
            return 404
        case APIError():
            return error.status_code or 0
    return int(found[1]) if (found := re.search(r"\(status (\d{3})\)", str(error))) else 0
