"""What a node of a flow is told: as Markdown for a model, and as JSON for a command."""

import json
from collections.abc import Iterator
from typing import Any

from retinue.core.graph.errors import quoted
from retinue.core.payloads.flow import FlowState, ItemResult, NodeInput, Report, Visit
from retinue.core.records.outcome import GateResult
from retinue.core.records.text import cut, fenced
from retinue.workflows.flow import revisions
from retinue.workflows.flow.results import result_of, to_json

_ALL_REPORTS = 400_000  # bytes, shared equally
_OUTDATED = "This is about a different version of the changes from the one that you have."
_CHANGES = (
    "The changes made so far are in your working directory, not committed. "
    "`git status` lists them. `git diff` shows the edits, but not the new files."
)


def message_for(state: FlowState, visit: Visit, task: str) -> str:
    """`task` is the run's own. It comes first, and what other nodes wrote is fenced."""
    brief = visit.brief
    parts = [task] if task.strip() else []
    if brief.task is not None:
        own = json.loads(brief.task)
        parts.append(f"## Your part\n\n{own if isinstance(own, str) else _fenced(brief.task)}")
    if brief.item is not None:
        parts.append(f"## Your item\n\nWork on this item only.\n\n{_fenced(brief.item)}")
    for report in _reports(brief):
        outdated = revisions.is_outdated(state, report, visit.heads)
        parts.append("\n\n".join(_section(report, visit, _room(brief), outdated=outdated)))
    if brief.items is not None:
        parts.append(f"## The items\n\nThe list had {len(brief.items)}.")
        parts += map(_item_section, brief.items)
    if visit.heads:
        parts.append(f"## Your workspace\n\n{_CHANGES}")
    return "\n\n".join(parts) or "Do your step."


def ticket_for(state: FlowState, visit: Visit, ticket: str) -> str:
    """What a reviewer judges the patch by. It holds no other agent's report."""
    scope = state.scopes[visit.scope]
    if scope.map_visit is None:
        return ticket
    item = state.maps[scope.map_visit].items[scope.index or 0]
    return f"{ticket}\n\nThis change is for one item only: {item}"


def _reports(brief: NodeInput) -> tuple[Report, ...]:
    return (*brief.evidence, *brief.sources)


def _room(brief: NodeInput) -> int:
    return _ALL_REPORTS // max(len(_reports(brief)), 1)


def _section(report: Report, visit: Visit, room: int, *, outdated: bool) -> Iterator[str]:
    if report.worker_id is None:  # only a gate has none
        yield from _decision(report, outdated=outdated)
        return
    if report.failure and report.failure.kind == "review":  # the reason holds all of its reply
        yield f"## The review by {quoted(report.node)}"
        yield _OUTDATED if outdated else "Mend these faults. Your change is then reviewed again."
        yield _fenced(report.reason or "")
        return
    who = "Your last attempt" if report.node == visit.name else f"The step {quoted(report.node)}"
    how = {"valid": "reported", "invalid": "was not accepted", "down": "failed"}[report.ending]
    yield f"## {who} {how}"
    if outdated:
        yield _OUTDATED
    if report.ending == "valid":
        yield _fenced(cut(report.reply, room))
    if report.reason:
        yield f"The reason:\n\n{_fenced(report.reason)}"
    resumed = visit.resume and report.node == visit.name  # its reply is in the conversation
    if report.ending == "invalid" and not resumed:
        yield f"The reply was:\n\n{_fenced(cut(report.reply, room))}"


def _decision(report: Report, *, outdated: bool) -> Iterator[str]:
    decision = GateResult.model_validate_json(report.reply)
    yield f"## A person decided at the gate {quoted(report.node)}"
    if outdated:
        yield _OUTDATED
    yield f"{decision.by} chose {quoted(decision.choice)}."
    if decision.comment:
        yield f"Their comment is part of your task:\n\n{_fenced(decision.comment)}"
    if report.reason:
        yield f"Note that {report.reason}."


def _item_section(result: ItemResult) -> str:
    heading = f"### Item {result.index}\n\n{_fenced(cut(result.item, 2000))}"
    if result.outcome == "delivered":
        return f"{heading}\n\nIts result:\n\n{_fenced(result.reply)}"
    return (
        f"{heading}\n\nIt failed, and its changes were left out:\n\n{_fenced(result.reason or '')}"
    )


def _fenced(text: str) -> str:
    """A code block that `text` cannot close. JSON is unwrapped so that its strings read as text."""
    value = result_of(text)
    body = "\n".join(_lines(value)) if isinstance(value, dict) and _has_lines(value) else text
    return fenced((value if isinstance(value, str) else body).strip())


def _has_lines(value: dict[str, Any]) -> bool:
    return any(isinstance(each, str) and "\n" in each.strip() for each in value.values())


def _lines(value: dict[str, Any]) -> Iterator[str]:
    for key, each in value.items():
        if isinstance(each, str) and "\n" in each.strip():
            yield f"{key}:"
            yield from (f"  {line}" for line in each.rstrip().split("\n"))
        else:
            yield f"{key}: {to_json(each)}"


def input_for(visit: Visit, task: str) -> str:
    """The standard input of a command node."""
    brief = visit.brief
    data: dict[str, Any] = {"describe": task}
    if brief.task is not None:
        data["task"] = json.loads(brief.task)
    if brief.item is not None:
        data["item"] = json.loads(brief.item)
    results = {each.node: result_of(cut(each.reply, _room(brief))) for each in _reports(brief)}
    evidence = {report.node: results[report.node] for report in brief.evidence}
    if len(brief.sources) > 1:
        evidence |= {report.node: results[report.node] for report in brief.sources}
        data["from"] = {"nodes": [report.node for report in brief.sources]}
    elif brief.sources:
        source = brief.sources[0]
        data["from"] = {"node": source.node, "result": results[source.node]}
        if source.ending != "valid":
            data["from"] |= {"ending": source.ending, "reason": source.reason}
    if brief.sources:
        data["evidence"] = evidence
    if brief.items is not None:
        data |= {"items": len(brief.items), "results": [], "failures": []}
        for each in brief.items:
            item = {"index": each.index, "item": json.loads(each.item)}
            if each.outcome == "delivered":
                data["results"].append(item | {"result": result_of(each.reply)})
            else:
                data["failures"].append(item | {"outcome": each.outcome, "reason": each.reason})
    return to_json(data)
