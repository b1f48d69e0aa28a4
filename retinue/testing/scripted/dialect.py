"""What the server needs to know about an API, and the rules that hold in all three."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from retinue.core.records.spend import Tokens
from retinue.testing.scripted.exchange import Call, Message, Refusal, Reply

Json = dict[str, Any]
PIECE = 4096  # characters in one event of a stream
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
REASONED_CALL = "_r"  # ends the item id of a call that follows a reasoning item


@dataclass(frozen=True)
class Offer:
    """A tool that a request offers. `namespace` is how Codex groups an MCP server's tools."""

    name: str
    parameters: Json
    namespace: str | None = None
    in_code: bool = False  # Codex offers it only to JavaScript that runs in its `exec` tool

    @property
    def full_name(self) -> str:
        if self.namespace in (None, "", "functions"):
            return self.name
        return f"{str(self.namespace).rstrip('_')}__{self.name}"


@dataclass(frozen=True)
class SentCall:
    """A tool call as the scripted model sends it to the client."""

    id: str
    name: str
    arguments: str
    namespace: str | None = None
    custom: bool = False  # a call of a custom tool, whose arguments are free text


class Reasoning(NamedTuple):
    """The reasoning text of a scripted reply, and its signature."""

    text: str
    signature: str | None = None
    chat_field: Literal["reasoning_content", "reasoning_details", "extra_content"] = (
        "reasoning_content"
    )


class CacheUse(NamedTuple):
    """The input tokens that were read from the cache and written to it."""

    read: int = 0
    write: int = 0
    write_1h: int = 0  # the part of `write` that is kept for an hour


NO_CACHE = CacheUse()


@dataclass(frozen=True, kw_only=True)
class ScriptedTurn:
    """A reply as it goes out: its tools spelled as offered, cut to the limit, and counted."""

    id: str
    model: str
    text: str
    calls: Sequence[SentCall]
    cut_off: bool
    tokens: Tokens
    reply: Reply
    reasoning: Reasoning | None = None
    cache: CacheUse = NO_CACHE

    def usage(self, counts: Json) -> Json:
        """The `usage` field, if the reply has one."""
        cost = {} if self.reply.cost is None else {"cost": self.reply.cost}
        return {"usage": counts | cost} if self.reply.usage else {}


class Dialect(Protocol):
    """Readers may raise KeyError, TypeError and the like for a body of the wrong shape."""

    def transcript(self, body: Json) -> Iterable[Message]: ...

    def offers(self, body: Json) -> Iterable[Offer]: ...

    def output_limit(self, body: Json) -> Any: ...

    def whole(self, turn: ScriptedTurn) -> Json: ...

    def stream(self, turn: ScriptedTurn, body: Json) -> Iterable[str]: ...


def text_of(content: Any) -> str:
    """The text of content that is a string, a list of parts or null."""
    if content is None or isinstance(content, str):
        return content or ""
    return "\n".join(part["text"] for part in content if "text" in part)


def pieces(text: str) -> Iterator[str]:
    """Even short text comes in two pieces, so that clients have to join them."""
    size = min(PIECE, len(text) // 2 + 1)
    return (text[start : start + size] for start in range(0, len(text), size))


def named_event(kind: str, **fields: Any) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def past_call(call_id: Any, name: Any, arguments: Any) -> Call:
    """A call from the transcript, whose arguments are JSON text."""
    check_name(name)
    if not call_id or not isinstance(call_id, str):
        raise Refusal(f"a call of {name} has no id")
    try:
        parsed = json.loads(arguments)
    except (TypeError, ValueError):
        parsed = None
    if not isinstance(parsed, dict):
        raise Refusal(f"the arguments of tool call {call_id} are not a JSON object")
    return Call(name, parsed, call_id)


def check_name(name: Any) -> None:
    if not isinstance(name, str) or not TOOL_NAME.fullmatch(name):
        raise Refusal(f"the tool name {name!r} does not match {TOOL_NAME.pattern}")


def check_transcript(messages: Sequence[Message]) -> None:
    """Every call has an id of its own, and one result before anything else is said."""
    if not messages:
        raise Refusal("the request has no messages")
    seen: set[str | None] = set()
    waiting: set[str | None] = set()
    for message in (*messages, Message("user", "")):
        if message.role == "tool":
            if message.call_id not in waiting:
                raise Refusal(f"the tool result {message.call_id} answers no open tool call")
            waiting.remove(message.call_id)
        elif waiting:
            raise Refusal(f"the tool call {min(map(str, waiting))} has no result")
        elif message.role == "assistant" and not (message.text.strip() or message.calls):
            raise Refusal("an assistant message has neither text nor tool calls")
        for call in message.calls:
            if call.id in seen:
                raise Refusal(f"the tool call id {call.id} is used twice")
            seen.add(call.id)
            waiting.add(call.id)
