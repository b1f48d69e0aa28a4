"""The output limit of a call: what to ask for, and how to lower it when a server refuses it."""

import re
from dataclasses import dataclass
from typing import Any

from retinue.core.json_values import object_at
from retinue.core.records.spend import Api
from retinue.models.failures import CallFailure

# The usual limit. All of the budget's room would change at every turn, and be refused more often.
STEADY_OUTPUT = 32_000
LARGEST_OUTPUT = 128_000  # no model writes more in one reply, so more room needs no limit
_SMALLEST_USEFUL = 256
_SMALLEST_RESPONSE = 16  # the Responses API refuses less
_SMALLEST_THINKING = 1024  # Anthropic refuses less

_ABOUT_OUTPUT = re.compile(
    r"max_\w*tokens|maxOutputTokens|in the (completion|output)|output tokens", re.IGNORECASE
)
_OTHER_FIELD = re.compile(r"use \W?max_completion_tokens", re.IGNORECASE)
_STATED_OUTPUT = re.compile(
    r"(?:at most|<=|equal to|can only afford|range[^\[]*\[1,|> (?=\d+, which))\s*`?(\d+)"
)
_STATED_WINDOW = re.compile(
    r"(?:maximum context length is|available context size \(|tokens > (?=\d+ maximum))\s*(\d+)"
)


@dataclass
class ServerLimits:
    """What a server's refusals have shown about one model, so that it need not refuse again."""

    max_output: int | None = None
    window: int | None = None
    output_field: str | None = None  # in the chat API

    def fit(self, limit: int | None) -> int | None:
        most = (limit, self.max_output, self.window and self.window // 4)
        return limit and min(filter(None, most))

    def learn(self, failure: CallFailure, limit: int | None, field: str) -> int | None:
        """The limit for an immediate new attempt, or None if the refusal has another cause."""
        text = str(failure)
        if window := _STATED_WINDOW.search(text):
            self.window = int(window[1]) or None
        if limit is None:
            return None
        if failure.overflow and failure.status in (413, 429) and "per min" in text:
            return limit // 4 if limit >= 8000 else None  # a rate limit counts the limit as used
        if failure.status not in (400, 402, 422) or not _ABOUT_OUTPUT.search(text):
            return None
        if field == "max_tokens" and _OTHER_FIELD.search(text):
            self.output_field = "max_completion_tokens"
            return limit
        if failure.overflow:  # the input and the limit together do not fit the window
            lower = self.window // 4 if self.window else max(limit // 4, 2000)
            return lower if lower < limit else None
        stated = [int(number) for number in _STATED_OUTPUT.findall(text) if int(number) < limit]
        lower = max(stated, default=limit // 2)
        return lower if lower >= _SMALLEST_USEFUL else None

    def accepted(self, limit: int | None, after: CallFailure) -> None:
        """The server took `limit` after that refusal. Credit and window space come and go."""
        if not (after.overflow or after.status == 402 or _OTHER_FIELD.search(str(after))):
            self.max_output = limit


def output_limit(wanted: int | None, room: int | None) -> int | None:
    """The limit to ask for when the budget has `room`. None leaves it to the server."""
    if room is None or (wanted is None and room > LARGEST_OUTPUT):
        return wanted
    return max(1, min(wanted or STEADY_OUTPUT, room))


def with_limit(api: Api, body: dict[str, Any], limit: int | None, field: str) -> dict[str, Any]:
    """`body` with the output limit. `field` is its name in the chat API."""
    if api == "messages":
        limit, field = limit or STEADY_OUTPUT, "max_tokens"
    if limit is None:
        return body
    if api == "responses":
        return body | {"max_output_tokens": max(limit, _SMALLEST_RESPONSE)}
    return _thinking_within(body, limit) | {field: limit}


def _thinking_within(body: dict[str, Any], limit: int) -> dict[str, Any]:
    """Anthropic needs a thinking budget below the output limit.

    Each change of the budget invalidates the prompt cache, so it goes down in only two steps.
    """
    thinking = object_at(body, "thinking")
    budget = thinking.get("budget_tokens")
    if not isinstance(budget, int) or budget < limit:
        return body
    if limit > _SMALLEST_THINKING:
        lower = 4096 if limit >= 8192 else _SMALLEST_THINKING
        return body | {"thinking": thinking | {"budget_tokens": lower}}
    return {key: body[key] for key in body if key not in ("thinking", "context_management")}
