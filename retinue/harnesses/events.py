"""Reading a CLI's events, which come from a sandbox and so may have any shape."""

import json
from typing import Any, Literal

from retinue.core.records.agent import AgentEvent

CUT_OFF = "the model's reply was cut off by its length limit"
OVERFLOW = "the conversation overflowed the model's context window"


def at(value: Any, *path: str) -> Any:
    """What lies under these keys, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def text(value: Any) -> str:
    """Any JSON value as text that UTF-8 can hold: JSON allows half a surrogate pair."""
    if value is None:
        return ""
    try:
        shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except RecursionError:
        return "(nested too deeply to show)"
    return shown.encode(errors="replace").decode()


def content_text(content: Any) -> str:
    """A tool's result, which is text or a list of blocks. Images and the like are only named."""
    if not isinstance(content, list):
        return text(content)
    return "\n".join(
        text(at(block, "text")) if at(block, "type") == "text" else f"[{text(at(block, 'type'))}]"
        for block in content
    )


class OpenCalls:
    """The tool of each call that has no result yet, since results name only the call."""

    _LIMIT = 1000

    def __init__(self) -> None:
        self._tools: dict[str, str] = {}

    def add(self, call_id: Any, tool: Any) -> None:
        if len(self._tools) >= self._LIMIT:
            del self._tools[next(iter(self._tools))]
        self._tools[text(call_id)] = text(tool)

    def pop(self, call_id: Any) -> str | None:
        return self._tools.pop(text(call_id), None)


def entry(
    kind: Literal["say", "call", "result", "note", "error", "end"], value: Any, tool: Any = None
) -> AgentEvent:
    return AgentEvent(kind=kind, text=text(value), tool=text(tool) or None)
