"""Load the SDK, and turn its errors into ours."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from retinue.core.errors import BadInput, Unavailable
from retinue.core.redaction import redact
from retinue.sandboxes.protocol import SandboxGone, SandboxLimitReached
from retinue.sandboxes.remote.rules import ApiKey, check_url, missing_extra

if TYPE_CHECKING:
    from sprites import AsyncSpritesClient

_FIXES = {
    401: "check SPRITE_TOKEN",
    402: "add credit to the Fly.io organization",
    403: "check that SPRITE_TOKEN may create and delete Sprites",
}
_PERMANENT = {400, 401, 402, 403, 422}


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
        message += f"; {_FIXES[status]}" if status in _FIXES else ""
        # A new Sprite starts with its first command, so that may meet the limit too.
        kinds = {404: SandboxGone, 429: SandboxLimitReached}
        raise (BadInput if status in _PERMANENT else kinds.get(status, Unavailable))(
            message
        ) from None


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
