"""`spawn_worker` as the lead sees it: its schema, its arguments and its answer."""

import json
from typing import Literal

import pydantic

from retinue.core.graph.errors import nearest
from retinue.core.graph.models.graph import Edge, Graph
from retinue.core.payloads.delegation import DelegationResult
from retinue.core.payloads.run import SPAWN_TOOL
from retinue.core.payloads.tools import ToolCall, ToolResult, ToolSchema
from retinue.core.records.record import Record
from retinue.core.records.text import MAX_INLINE_BYTES, cut, json_size
from retinue.workflows.lead import tools
from retinue.workflows.lead.tools import BadCall

_SUPERVISING = ("observe_agent", "steer_agent", "cancel_worker")
_MAX_MERGED = 32


class Spawn(Record):
    """Anything else that the lead sends is ignored: the graph alone says what a worker is."""

    worker: str
    task: str = pydantic.Field(pattern=r"\S")
    start_from: str | tuple[str, ...] | None = None
    background: bool = False
    continuity: Literal["fresh", "resume"] | None = None

    @property
    def sources(self) -> tuple[str, ...]:
        given = [self.start_from] if isinstance(self.start_from, str) else self.start_from or ()
        return tuple(dict.fromkeys(filter(None, given)))


def has_background(graph: Graph) -> bool:
    return any(grant in _SUPERVISING for grant in graph.lead.profile.grants)


def schema(graph: Graph, *, with_patches: bool) -> ToolSchema:
    properties: dict[str, object] = {
        "worker": {"type": "string", "enum": [edge.to for edge in graph.delegations]},
        "task": {"type": "string", "description": "All that the worker will know of the job."},
    }
    description = "The workerId of an earlier worker, to begin with its changes in place."
    if with_patches:
        properties["startFrom"] = {
            "anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}],
            "description": f"{description} With a list of them, their changes are merged.",
        }
    if has_background(graph):
        description = "Return its workerId at once. You are told when the worker ends."
        properties["background"] = {"type": "boolean", "description": description}
    if resuming := [edge.to for edge in graph.delegations if edge.continuity == "resume"]:
        properties["continuity"] = {
            "type": "string",
            "enum": ["fresh", "resume"],
            "description": "resume continues the last conversation of that worker, with its "
            f"changes in place. It is the default for: {', '.join(resuming)}.",
        }
    return ToolSchema(
        name=SPAWN_TOOL,
        description="Give a task to a worker. Returns its reply and the check's verdict on it.",
        parameters={"type": "object", "properties": properties, "required": ["worker", "task"]},
        parallel=True,
    )


def read(call: ToolCall, graph: Graph) -> tuple[Spawn, Edge]:
    if not isinstance(call.arguments, str):
        raise BadCall(f"The task is too long, at {call.arguments.size:,} bytes. Shorten it.")
    spawn = tools.read(call, Spawn)
    edges = {edge.to: edge for edge in graph.delegations}
    if spawn.worker not in edges:
        raise BadCall(
            f'There is no worker "{spawn.worker[:100]}". The workers are: {", ".join(edges)}.'
            + nearest(spawn.worker[:100], edges)
        )
    if len(spawn.sources) > _MAX_MERGED:
        raise BadCall(f"startFrom takes at most {_MAX_MERGED} workers. Merge them in steps.")
    return spawn, edges[spawn.worker]


def answer(worker_id: str, result: DelegationResult) -> ToolResult:
    told: dict[str, object] = {
        "workerId": worker_id,
        "status": result.status,
        "valid": result.valid,
        "reason": result.reason and cut(result.reason, MAX_INLINE_BYTES // 4),
    }
    if result.changes:
        told["changes"] = result.changes.text()
    if result.warnings:
        told["warnings"] = result.warnings
    reply = result.output and result.output.content
    # The answer is JSON-escaped once more later, and must still fit then.
    room = MAX_INLINE_BYTES
    while (
        json_size(
            text := json.dumps(told | {"reply": reply and cut(reply, room)}, ensure_ascii=False)
        )
        > MAX_INLINE_BYTES
        and room > 100
    ):
        room = room * 3 // 4
    return ToolResult(text=text)
