"""The lead's tools beside `spawn_worker`, as the lead sees them: schemas, arguments and answers."""

import json
from typing import Any, TypeVar

import pydantic
from pydantic import Field, JsonValue

from retinue.core.payloads.agent import MAX_MESSAGE
from retinue.core.payloads.tools import ToolCall, ToolResult, ToolSchema, argument_errors
from retinue.core.records.record import Record

Arguments = TypeVar("Arguments", bound=Record)


class BadCall(Exception):
    """A call with a mistake that the lead can correct."""


class Observe(Record):
    worker_id: str
    diff: bool = False
    path: str | None = None
    offset: int = Field(0, ge=0)


class Steer(Record):
    worker_id: str
    instruction: str = Field(pattern=r"\S", max_length=MAX_MESSAGE)
    interrupt: bool = False


class Cancel(Record):
    worker_id: str
    reason: str = ""


class Submit(Record):
    result: JsonValue
    patch_from: str | None = None

    @property
    def text(self) -> str:
        result = self.result
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)


def _schema(
    name: str, description: str, required: list[str], **properties: tuple[str, str]
) -> ToolSchema:
    described = {
        key: {"type": kind, "description": text} for key, (kind, text) in properties.items()
    }
    parameters = {"type": "object", "properties": described, "required": required}
    return ToolSchema(
        name=name, description=description, parameters=parameters, parallel=True, built_in=True
    )


_WORKER_ID = ("string", "From the answer of spawn_worker.")
_SCHEMAS = (
    _schema(
        "observe_agent",
        "Look at a worker. While it runs: its spend and latest steps. After it has ended: its "
        "verdict, reply and changed files, or its diff. Do not call this to wait for a worker.",
        ["workerId"],
        workerId=_WORKER_ID,
        diff=("boolean", "Read the diff of a worker that has ended."),
        path=("string", "With diff: only this file or folder."),
        offset=("integer", "With diff: the nextOffset of the page before."),
    ),
    _schema(
        "steer_agent",
        "Send a message to a running worker, which reads it before it finishes.",
        ["workerId", "instruction"],
        workerId=_WORKER_ID,
        instruction=("string", "What the worker should know or do."),
        interrupt=("boolean", "Make it read the message now, even if that stops a running step."),
    ),
    _schema(
        "cancel_worker",
        "Stop a running or queued worker. Its changes so far are kept, and the rest of its budget "
        "is returned.",
        ["workerId"],
        workerId=_WORKER_ID,
        reason=("string", "Why, for the record."),
    ),
    _schema(
        "submit_result",
        "Put a result of your own before the check, when no worker is running. If it passes, it "
        "wins and the run ends.",
        ["result"],
        result=("string", "The result, in the form that the task asks for."),
        patchFrom=("string", "The workerId of an ended worker, whose changes are part of it."),
    ),
)
SCHEMAS = {schema.name: schema for schema in _SCHEMAS}


def read(call: ToolCall, kind: type[Arguments]) -> Arguments:
    if not isinstance(call.arguments, str):
        raise BadCall(
            f"The arguments are too long, at {call.arguments.size:,} bytes. Shorten them."
        )
    try:
        return kind.model_validate_json(call.arguments)
    except pydantic.ValidationError as error:
        raise BadCall(f"Bad arguments for {call.name}: {argument_errors(error)}") from None


def answer(**fields: Any) -> ToolResult:
    """A JSON object of the fields that are not None."""
    told = {name: value for name, value in fields.items() if value is not None}
    return ToolResult(text=json.dumps(told, ensure_ascii=False))
