"""Answering `ask_question` and `give_up`, for a worker or a lead on any harness."""

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from retinue.core.payloads.ending_tools import ENDING_TOOLS, PASSED_ON, EndingTool
from retinue.core.payloads.tools import ToolCall, ToolResult, ToolSchema, failed
from retinue.core.records.text import cut
from retinue.workflows.agent.base import AgentWorkflow

_MAX_BYTES = 8_000


def answer_ending_tools(owner: AgentWorkflow, granted: Iterable[ToolSchema]) -> None:
    """A host's own tool with one of these names stays a host tool."""
    for schema in granted:
        if schema.built_in and (tool := ENDING_TOOLS.get(schema.name)):
            owner.tools[tool.name] = partial(_end, owner, tool)


async def _end(owner: AgentWorkflow, tool: EndingTool, call: ToolCall) -> ToolResult:
    if not isinstance(call.arguments, str):
        return failed(f"The {tool.argument} is too long. Shorten it.")
    text = None
    with suppress(ValueError, RecursionError, KeyError, TypeError):
        text = json.loads(call.arguments)[tool.argument]
    if not (isinstance(text, str) and text.strip()):
        return failed(f'{tool.name} needs the argument "{tool.argument}", as text.')
    # JSON can hold half of a surrogate pair, which no payload can.
    owner.scope.stop(tool.ending, cut(text.strip().encode(errors="replace").decode(), _MAX_BYTES))
    return ToolResult(text=PASSED_ON)
