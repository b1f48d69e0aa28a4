"""Follow a reply in any of the three APIs: its usage, its output and how it ends."""

from dataclasses import dataclass, field
from typing import Any

from retinue.core.json_values import json_object, object_at
from retinue.models import wire
from retinue.models.failures import CallFailure, abnormal_end, reported, with_error_type
from retinue.models.prices import UsageTracker

Json = dict[str, Any]

_TEXTS = (
    "content",
    "reasoning_content",
    "reasoning",
    "refusal",
    "text",
    "thinking",
    "partial_json",
)
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
_BLOCK_ENDS = ("content_block_stop", "response.output_item.done")


@dataclass
class StreamEvent:
    """One server-sent event, or a plain JSON reply. `slots` locate the model's output in `data`."""

    raw: bytes
    data: Json
    slots: list[tuple[Json, str]] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(owner[key] for owner, key in self.slots)

    @property
    def whole(self) -> bool:
        return wire.is_plain(self.raw)


class StreamParser:
    """Reads the events of one attempt, and records its usage in `usage`."""

    def __init__(self, usage: UsageTracker) -> None:
        self.usage = usage
        self.stop_reason = ""  # the server's own word, in lower case
        self.failure: CallFailure | None = None  # an error event, or an abnormal stop reason
        self.generated = False  # the model has produced output
        self.finished = False  # the reply is complete, though its usage may still follow
        self.closed = False  # no further event is expected
        self._begun = False

    def take(self, raw: bytes) -> StreamEvent:
        payload = wire.data_of(raw)
        if payload == b"[DONE]":
            self.finished |= self._begun
            self.closed = True
        if payload == b"[DONE]" or not payload:
            return StreamEvent(raw, {})
        if (data := json_object(payload)) is None:
            raise CallFailure(
                "the model server sent a piece of reply that is not JSON", retryable=True
            )
        event, choice, error = StreamEvent(raw, data, _slots(data)), _choice(data), _error(data)
        self._begun = True
        self.stop_reason = _stop_reason(data) or self.stop_reason
        details = object_at(object_at(data, "delta") or data, "stop_details")
        self.failure = self.failure or (
            reported(error) if error else abnormal_end(self.stop_reason, details)
        )
        self.closed |= event.whole or data.get("type") in _LAST_EVENTS
        self.finished |= self.closed or bool(self.failure or (choice and self.stop_reason))
        self.usage.written += len(payload) if event.whole and not error else len(event.text)
        self.generated |= bool(self.usage.written) or data.get("type") in _BLOCK_ENDS
        holder = object_at(data, "response") or object_at(data, "message") or data
        if isinstance(tier := holder.get("service_tier"), str):
            self.usage.tier = tier
        if usage := object_at(holder, "usage"):
            # Messages reports input first and output last, when the input may be null or zero.
            earlier = {key: value for key, value in self.usage.report.items() if not usage.get(key)}
            self.usage.report = usage | earlier
            self.usage.provisional = (bool(choice) or holder is not data) and not self.finished
        return event


def _choice(data: Json) -> Json:
    match data:
        case {"choices": [dict(choice), *_]}:
            return choice
    return {}


def _error(data: Json) -> Any:
    response = object_at(data, "response") or data
    if error := data.get("error") or response.get("error") or _choice(data).get("error"):
        return with_error_type(error, response)
    if data.get("type") == "error":
        return data
    return "the response failed" if response.get("status") == "failed" else None


def _stop_reason(data: Json) -> str:
    choice, response = _choice(data), object_at(data, "response") or data
    native = str(choice.get("native_finish_reason"))  # OpenRouter may turn this one into "stop"
    reason = (
        (native if "MALFORMED" in native else choice.get("finish_reason"))
        or (object_at(data, "delta") or data).get("stop_reason")
        or object_at(response, "incomplete_details").get("reason")
    )
    return "" if reason in (None, "null") else str(reason).lower()


def _slots(data: Json) -> list[tuple[Json, str]]:
    delta = object_at(_choice(data) or data, "delta")
    slots = [(data, "delta"), *((delta, key) for key in _TEXTS)]
    if isinstance(calls := delta.get("tool_calls"), list):
        slots += [(object_at(c, "function"), "arguments") for c in calls if isinstance(c, dict)]
    return [(owner, key) for owner, key in slots if isinstance(owner.get(key), str)]
