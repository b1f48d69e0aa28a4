"""Reading a CLI's events, which come from a sandbox and so may have any shape."""

from typing import Any, Literal

from retinue.core.json_values import at, text
from retinue.core.records.agent import AgentEvent

CUT_OFF = "the model's reply was cut off by its length limit"
OVERFLOW = "the conversation overflowed the model's context window"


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
