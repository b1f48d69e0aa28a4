"""Tools, their calls and their results, and what one agent is granted."""

from __future__ import annotations

from typing import Any

import pydantic

from retinue.core.payloads.deployment import ActivityInput
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.payloads.workspace import Base
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.spend import PricedModel
from retinue.core.records.text import Text, one_line


class ToolSchema(Record):
    """A tool's name, description and parameters, and how it may be called."""

    name: str
    description: str
    parameters: dict[str, Any]
    idempotent: bool = False
    approval: bool = False
    timeout: float | None = None
    parallel: bool = False  # it does not touch the caller's sandbox, so calls may run in parallel
    # The run's workflow answers it, so no host needs to have it.
    built_in: bool = pydantic.Field(False, exclude_if=lambda value: not value)


class Grant(Record):
    """Everything that one agent's token gives access to."""

    run_id: str
    worker_id: str
    model: PricedModel
    tools: tuple[ToolSchema, ...]
    deadline: float | None  # seconds since the epoch
    batch_id: str = ""  # if the run is an item

    def tool(self, name: str) -> ToolSchema | None:
        return next((tool for tool in self.tools if tool.name == name), None)


class ToolCall(Record):
    """One call of a tool by an agent."""

    id: str
    name: str
    arguments: str | BlobRef  # JSON text


class Image(Record):
    """An image in a tool's result. `core.records.images` has the types and the size limit."""

    media_type: str
    data: BlobRef


class ToolResult(Text):
    """What a tool call returned to the agent."""

    is_error: bool = False
    images: tuple[Image, ...] = ()


DEFAULT_TIMEOUT = 600.0


def failed(text: str) -> ToolResult:
    return ToolResult(text=text, is_error=True)


def no_such_tool(name: str, grant: Grant) -> ToolResult:
    names = ", ".join(each.name for each in grant.tools) or "none"
    return failed(f'There is no tool called "{one_line(name, 100)}". Your tools are: {names}.')


def argument_errors(error: pydantic.ValidationError) -> str:
    problems = error.errors(include_url=False, include_input=False)[:10]
    return "; ".join(f"{'.'.join(map(str, f['loc'])) or 'arguments'}: {f['msg']}" for f in problems)


class SandboxToolInput(ActivityInput):
    """The input of the activity that runs a built-in tool in a sandbox."""

    box: SandboxRef
    call: ToolCall
    base: Base | None = pydantic.Field(None, exclude_if=lambda base: not base)  # only to install


class SandboxToolResult(ToolResult):
    """A built-in tool's result, with warnings for the run."""

    warnings: tuple[str, ...] = ()


class HostToolInput(ActivityInput):
    """The input of the activity that runs a host tool."""

    run_id: str
    worker_id: str
    call: ToolCall
    idempotent: bool
