"""What the Temporal UI shows of a run. It renders Markdown, so others' text goes in code spans."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from retinue.activities.messages import Brief
from retinue.bridge.calls import ToolCall
from retinue.graph.budget import Account, Amounts, amount_of, caps_of, in_words
from retinue.graph.outcome import LedgerRow, Outcome, Winner
from retinue.graph.shape import Graph
from retinue.graph.spend import Spend
from retinue.graph.status import Approval, Status
from retinue.graph.text import one_line

_ROWS = 20


def literal(text: str, width: int = 80) -> str:
    """`text` as a code span on one line. `width` is in bytes, since Temporal limits those."""
    line = one_line(text, width)
    if len(line.encode()) > width + 2:
        line = line.encode()[:width].decode(errors="ignore") + "…"
    if "`" not in line:
        return f"`{line or ' '}`"
    fence = "`" * (1 + max(map(len, re.findall("`+", line))))
    return f"{fence} {line} {fence}"


def call_label(call: ToolCall) -> str:
    with suppress(ValueError, TypeError, AttributeError):
        arguments = json.loads(call.arguments)  # type: ignore[arg-type]
        return f"{call.name} {literal(arguments.get('command') or arguments.get('path'))}"
    return call.name


def of_run(graph: Graph, status: Status, outcome: Outcome | None = None) -> str:
    sections = {
        "Result": [_result(outcome)] if outcome else [],
        "Waiting for approval": [_approval(approval) for approval in status.approvals[:_ROWS]],
        "Budget": list(_budget(status)),
        "At work": [
            f"{literal(worker.worker_id)} {literal(worker.node)}: {literal(worker.task)}"
            for worker in status.running[:_ROWS]
        ],
        "Ledger": [_row(row) for row in status.ledger[-_ROWS:]],
        "Graph": list(_graph(graph)),
    }
    hidden = {
        "At work": len(status.running),
        "Ledger": len(status.ledger),
        "Graph": len(graph.nodes),
    }
    for title, count in hidden.items():
        if count > _ROWS:
            sections[title].append(f"and {count - _ROWS} more")
    return "\n\n".join(_section(title, items) for title, items in sections.items() if items)


def of_delegation(brief: Brief, account: Account) -> str:
    worker = f"{literal(brief.node)} on {brief.harness}, with {literal(brief.model.name)}"
    sections = [_section("Worker", [worker, f"task: {literal(brief.task, 500)}"])]
    if brief.check:
        sections.append(_section("Budget", list(_used(account.spent, account.caps))))
    return "\n\n".join(sections)


def _section(title: str, items: list[str]) -> str:
    return f"**{title}**\n\n" + "\n".join(f"- {item}" for item in items)


def _result(outcome: Outcome) -> str:
    result = outcome.result
    if isinstance(result, Winner):
        return f"winner {literal(result.worker_id)}: {literal(result.out.content, 300)}"
    return f"no winner, {result.reason}: {literal(result.detail, 300)}"


def _approval(approval: Approval) -> str:
    arguments = approval.arguments
    shown = literal(arguments, 300) if isinstance(arguments, str) else f"{arguments.size:,} bytes"
    call = f"call {literal(approval.call_id)} by {literal(approval.worker_id)}"
    return f"{call}: {literal(approval.tool)} {shown}"


def _budget(status: Status) -> Iterator[str]:
    yield from _used(status.spent, caps_of(status.budget))
    if status.reserved_tokens:
        yield f"{status.reserved_tokens:,} tokens are set aside for the workers at work"
    spawns = status.spent.iterations + len(status.running)
    yield f"spawns: {spawns}" + (f" of {most}" if (most := status.budget.max_iterations) else "")
    if status.deadline:
        yield f"deadline: {datetime.fromtimestamp(status.deadline, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _used(spent: Spend, caps: Amounts) -> Iterator[str]:
    for channel in ("tokens", "nanodollars"):
        if channel == "tokens" or spent.usd is not None:
            cap = f" of {in_words(channel, caps[channel])}" if channel in caps else ""
            about = "about " if spent.estimated else ""
            yield f"{about}{in_words(channel, amount_of(spent, channel))}{cap}"


def _row(row: LedgerRow) -> str:
    verdict = {"done": "passed" if row.valid else "failed the check", None: "refused"}
    who = f"{literal(row.worker_id)} {literal(row.to)}" if row.worker_id else literal(row.to)
    why = f": {literal(row.reason, 200)}" if row.reason else ""
    return f"{who} {verdict.get(row.status, row.status)}, {row.spent.tokens.total:,} tokens{why}"


def _graph(graph: Graph) -> Iterator[str]:
    caps = {edge.to: edge.max_traversals for edge in graph.edges}
    for node in graph.nodes[:_ROWS]:
        role = f"may be spawned {caps[node.id]} times" if node.id in caps else "leads"
        harness, model = literal(node.profile.harness), literal(node.profile.model.default)
        yield f"{literal(node.id)} {role}, on {harness} with {model}"
