"""An agent CLI's conversations, and how much of each the provider has cached."""

import json
import time
from itertools import takewhile
from typing import Any

from retinue.core.payloads.model import CACHE_SECONDS
from retinue.models.call import ApiRequest
from retinue.models.usage import Usage

ConversationKey = tuple[str, int]


def conversation_key(worker_id: str, request: ApiRequest) -> ConversationKey:
    """Tells a CLI's main conversation from its subagents', and from itself after compaction."""
    return worker_id, hash(json.dumps(list(takewhile(_is_prompt, _messages(request)))))


def has_replies(request: ApiRequest) -> bool:
    """Whether the model has answered earlier in this conversation."""
    return not all(map(_is_prompt, _messages(request)))


def _messages(request: ApiRequest) -> list[Any]:
    messages = request.body.get("messages") or request.body.get("input")
    return messages if isinstance(messages, list) else []


def _is_prompt(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") in ("system", "developer", "user")


class CacheEstimates:
    """Remembers, for each conversation, how much of its last request the provider cached."""

    def __init__(self) -> None:
        self._last: dict[ConversationKey, tuple[float, int]] = {}  # the time and the tokens

    def tokens(self, key: ConversationKey) -> int:
        expired = time.monotonic() - CACHE_SECONDS
        self._last = {each: last for each, last in self._last.items() if last[0] > expired}
        return self._last.get(key, (0, 0))[1]

    def record(self, key: ConversationKey, estimate: int, usage: Usage | None, at: float) -> None:
        """`estimate` is our own count of the request, in which the next hold is made too."""
        if usage:
            self._last[key] = at, estimate * (usage.cache_read + usage.cache_write) // usage.input
