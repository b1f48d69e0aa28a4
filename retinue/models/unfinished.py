"""Recognize a reply with no tool call that is plainly not meant as the agent's final answer."""

import re
from collections.abc import Iterable

from retinue.core.payloads.model import Unfinished

_THINKING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)
_CALL_MARKUP = re.compile(
    r"^\s*(<tool_call>|<function=|<function_calls>|<invoke name=|\[TOOL_CALLS\]|<\W?tool\Wcall)",
    re.MULTILINE,
)
_CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
_CALL_JSON = re.compile(
    r'\s*(?:```\w*\s*)?\[?\s*\{\s*"name"\s*:\s*"([\w-]+)"\s*,\s*"(?:arguments|parameters|input)"'
)
_NEXT_STEP = re.compile(
    r"((now|next|first|okay|ok),? )?(let me|let's|i(['\u2019]ll| will)|i('m| am) going to)"
    r" (now |first |next )?"
    r"(check|look|read|run|try|start|open|search|fix|write|create|edit|update|inspect|examine"
    r"|verify|test|see|spawn|delegate|implement|add|use|call)\b",
    re.IGNORECASE,
)
_LONGEST_ANNOUNCEMENT = 600


def why_unfinished(text: str, tools: Iterable[str], *, interim: bool) -> Unfinished | None:
    """`interim` means that the API itself marked the reply as not final."""
    text = _THINKING.sub("", text).strip()
    if not text:
        return "empty"
    written = _CALL_JSON.match(text)
    if (written and written[1] in tools) or _CALL_MARKUP.search(
        _CODE_BLOCK.sub("", text[:100_000])
    ):
        return "call-as-text"
    if interim:
        return "next-step"
    if len(text) <= _LONGEST_ANNOUNCEMENT:
        last_sentence = re.split(r"(?<=[.!?])\s+|\n+", text)[-1]
        if _NEXT_STEP.match(last_sentence):
            return "next-step"
    return None
