"""A model's reply, with its tool calls repaired so that a strict server accepts it back."""

import json
import re
import secrets
from dataclasses import dataclass, field
from typing import Any, Protocol

from retinue.core.payloads.model import Message
from retinue.core.records.record import Record
from retinue.core.redaction import redact

MAX_CALLS = 200
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")

_CALL_ID = re.compile(r"[!-~]{1,2048}")  # some routers carry a signature in the id


@dataclass
class DraftCall:
    """A tool call as the server sent it. `part` is its entry in the draft's `parts`."""

    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    part: dict[str, Any] | None = None


@dataclass
class Draft:
    """A reply as the server sent it."""

    text: str
    calls: list[DraftCall]
    parts: list[dict[str, Any]] = field(default_factory=list)  # Responses items, Messages blocks
    fields: dict[str, Any] = field(default_factory=dict)  # further keys of a chat message
    interim: bool = False  # the model marked it as not being its final answer


class ReplyBuilder(Protocol):
    """Each API has one. It puts a reply together from the data of its events."""

    def add(self, data: dict[str, Any]) -> None: ...

    def draft(self) -> Draft: ...


class RequestedCall(Record):
    """A tool call. If `fault` is set, the call must not run, and that error text is its result."""

    id: str
    name: str
    arguments: str  # the JSON text of an object
    fault: str | None = None


class RepairedReply(Record):
    """`message` is what to append to the conversation."""

    message: Message
    text: str
    calls: tuple[RequestedCall, ...] = ()
    dropped: int = 0  # calls beyond MAX_CALLS


def repair(draft: Draft, taken_ids: set[str], *, cut_off: bool) -> RepairedReply:
    """The reply without secrets, and with well-formed calls whose ids are not in `taken_ids`."""
    text, kept = redact(draft.text), draft.calls[:MAX_CALLS]
    calls = [_repaired(call, taken_ids, cut_off and call is draft.calls[-1]) for call in kept]
    message: Message = {"role": "assistant", "content": text}
    if not text.strip():
        message["content"] = None if calls else "(no reply)"
    message |= _redacted(draft.fields)
    if calls:
        message["tool_calls"] = [_sent(*pair) for pair in zip(calls, kept, strict=True)]
    if draft.parts and (calls or text.strip()):  # reasoning that nothing follows is refused
        for call, written in zip(calls, kept, strict=True):
            _update_part(written, call)
        dropped = {id(call.part) for call in draft.calls[MAX_CALLS:]}
        message["parts"] = [_redacted(part) for part in draft.parts if id(part) not in dropped]
    return RepairedReply(
        message=message, text=text, calls=tuple(calls), dropped=len(draft.calls) - len(calls)
    )


def _update_part(written: DraftCall, call: RequestedCall) -> None:
    part = written.part or {}
    if part.get("type") == "tool_use":
        part.update(id=call.id, name=call.name, input=json.loads(call.arguments))
        return
    part.update(call_id=call.id, name=call.name)
    if call.fault or not isinstance(part.get("arguments"), str) or not part["arguments"].strip():
        part["arguments"] = call.arguments


def _repaired(draft: DraftCall, taken_ids: set[str], cut_off: bool) -> RequestedCall:
    call_id, name, fault = redact(draft.id), redact(draft.name), None
    if call_id in taken_ids or not _CALL_ID.fullmatch(call_id):
        call_id = secrets.token_hex(5)[:9]  # Mistral takes nine letters or digits, and no other
    taken_ids.add(call_id)
    written = "".join(draft.arguments).strip()
    arguments = _object_text(written or ("" if cut_off else "{}"))
    if arguments is None and cut_off:
        fault = "this call was cut off by the output limit; send a shorter one"
    elif arguments is None:
        fault = f"the arguments must be one JSON object, but were: {redact(written)[:200]!r}"
    if not TOOL_NAME.fullmatch(name):
        name, fault = "invalid_tool_name", f"{name[:80]!r} is not the name of a tool"
    return RequestedCall(id=call_id, name=name, arguments=arguments or "{}", fault=fault)


def _object_text(text: str) -> str | None:
    """Serialized again, so that no escape hides a secret or a lone surrogate from `redact`."""
    try:
        value = json.loads(text, strict=False)
        plain = json.dumps(value, ensure_ascii=False, allow_nan=False)
        if (safe := redact(plain)) != plain:
            json.loads(safe)
    except (ValueError, RecursionError):
        return None
    return safe if isinstance(value, dict) else None


def _sent(call: RequestedCall, draft: DraftCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    extra = {"extra_content": _redacted(draft.extra)} if draft.extra else {}
    return {"id": call.id, "type": "function", "function": function, **extra}


def _redacted(value: dict[str, Any]) -> Any:
    return json.loads(_object_text(json.dumps(value)) or "{}")
