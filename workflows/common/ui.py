"""What the Temporal UI shows of a run. It renders Markdown, so others' text goes in code spans."""

import re
import shlex
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from retinue.core.budget.account import Account, Amounts, amount_of, caps_of, in_words
from retinue.core.graph.models.graph import CommandNode, Graph, Node
from retinue.core.payloads.delegation import DelegationInput
from retinue.core.payloads.gates import WaitingGate
from retinue.core.payloads.jobs import (
    AgentJob,
    CommandJob,
)
from retinue.core.payloads.status import Approval, Status, name_of
from retinue.core.payloads.tools import ToolCall
from retinue.core.records.ids import run_of
from retinue.core.records.outcome import LedgerRow, Outcome, Winner
from retinue.core.records.spend import Spend
from retinue.core.records.text import gist, one_line

_ROWS = 20
# Nothing that Markdown acts on: a dot or an underscore only where it cannot make a link or a style.
_WORDS = re.compile(r"[^\W\d_](?:[^\W_]|(?<=[^\W_])_(?=[^\W_])|[ ,'?=/…-]|\.(?= |$))*")


def literal(text: str, width: int = 80) -> str:
    """`text` for a label. The timeline shows Markdown raw, so plain words go with no backticks."""
    span = _code(text, width)
    return span[1:-1] if _WORDS.fullmatch(span[1:-1]) else span


def _code(text: str, width: int = 80) -> str:
    """`text` as a code span on one line. `width` is in bytes, since Temporal limits those."""
    line = one_line(text, width)
    if len(line.encode()) > width + 2:
        line = line.encode()[:width].decode(errors="ignore") + "…"
    if "`" not in line:
        return f"`{line or ' '}`"
    fence = "`" * (1 + max(map(len, re.findall("`+", line))))
    return f"{fence} {line} {fence}"


def call_label(call: ToolCall, width: int = 80) -> str:
    return f"{call.name} {literal(gist(call.arguments), width)}"


def calls_label(calls: Sequence[ToolCall]) -> str:
    """It leaves room for more in a label, of which Temporal takes 400 bytes."""
    label = "; ".join(call_label(call, min(80, 120 // len(calls))) for call in calls)
    return label if len(label.encode()) <= 280 else "; ".join(call.name for call in calls)


def of_start(graph: Graph) -> tuple[str, str]:
    """A run's summary and details, which the UI can show when no host is up."""
    check = graph.deliverable.check
    told = "a function" if callable(check) else check.model_dump_json(exclude_defaults=True)
    job = [f"task: {_code(graph.deliverable.describe, 1000)}", f"check: {_code(told, 300)}"]
    where = "Once it has ended, the tab Memo has its verdict and ledger, even with no host."
    return f"A run of the graph {_code(name_of(graph))}", f"{_section('Job', job)}\n\n{where}"


def of_run(graph: Graph, status: Status, outcome: Outcome | None = None) -> str:
    sections = {
        "Result": [_result(outcome)] if outcome else [],
        "Waiting for approval": [_approval(approval) for approval in status.approvals[:_ROWS]],
        "Waiting for a decision": [_gate(status.run_id, gate) for gate in status.gates[:_ROWS]],
        "Budget": list(_budget(status)),
        "At work": [
            f"{_worker(worker.worker_id)} {_code(worker.node)}: {_code(worker.task)}"
            for worker in status.running[:_ROWS]
        ],
        "Ledger": [_row(row) for row in status.ledger[-_ROWS:]],
        "Graph": list(_graph(graph)),
    }
    hidden = {
        "Waiting for approval": len(status.approvals),
        "At work": len(status.running),
        "Ledger": len(status.ledger),
        "Graph": len(graph.nodes),
    }
    for title, count in hidden.items():
        if count > _ROWS:
            sections[title].append(f"and {count - _ROWS} more")
    return "\n\n".join(_section(title, items) for title, items in sections.items() if items)


def of_delegation(delegation: DelegationInput, account: Account) -> str:
    job, node = delegation.job, _code(delegation.node)
    if isinstance(job, AgentJob):
        worker = f"{node} on {job.harness}, with {_code(job.model.name)}"
    elif isinstance(job, CommandJob):
        worker = f"{node} runs {_code(job.command.command, 300)}"
    else:
        worker = f"{node} runs no agent"
    sections = [_section("Worker", [worker, f"task: {_code(job.task.message, 500)}"])]
    if isinstance(job, AgentJob) and job.role == "worker":
        sections.append(_section("Budget", list(_used(account.spent, account.caps))))
    return "\n\n".join(sections)


def _section(title: str, items: list[str]) -> str:
    return f"**{title}**\n\n" + "\n".join(f"- {item}" for item in items)


def _result(outcome: Outcome) -> str:
    result = outcome.result
    if isinstance(result, Winner):
        return f"winner {_worker(result.worker_id)}: {_code(result.out.content, 300)}"
    return f"no winner, {result.reason}: {_code(result.detail, 300)}"


def _approval(approval: Approval) -> str:
    arguments = approval.arguments
    shown = _code(arguments, 300) if isinstance(arguments, str) else f"{arguments.size:,} bytes"
    command = shlex.join(["retinue", "approve", run_of(approval.worker_id), approval.call_id])
    asks = f"{_worker(approval.worker_id)} asks to call {_code(approval.tool)} with {shown}"
    return f"{asks}. To allow it: {_code(command, 1000)}"


def _gate(run_id: str, gate: WaitingGate) -> str:
    command = f"{shlex.join(['retinue', 'decide', run_id, gate.gate])} CHOICE"
    lines = [
        f"{_code(gate.gate)} asks {_code(gate.question, 500)}",
        f"choices: {', '.join(map(_code, gate.choices))}",
        ", ".join([gate.changes.headline(), *(_code(f.path) for f in gate.changes.files[:10])]),
        f"to answer: {_code(command, 1000)}",
    ]
    return "\n  - ".join(lines)


def _worker(worker_id: str) -> str:
    return worker_id.rpartition(":")[2]


def _budget(status: Status) -> Iterator[str]:
    yield from _used(status.spent, caps_of(status.budget))
    if status.reserved_tokens:
        yield f"reserved for running workers: {status.reserved_tokens:,} tokens"
    spawns = status.spent.iterations + len(status.running)
    yield f"spawns: {spawns}" + (f" of {most}" if (most := status.budget.max_iterations) else "")
    if status.deadline:
        yield f"deadline: {datetime.fromtimestamp(status.deadline, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _used(spent: Spend, caps: Amounts) -> Iterator[str]:
    for channel in ("tokens", "nanodollars"):
        if channel == "tokens" or channel in caps or spent.usd:
            cap = f" of {in_words(channel, caps[channel])}" if channel in caps else ""
            about = "about " if spent.estimated else ""
            used = in_words(channel, amount_of(spent, channel))
            yield f"spent: {about}{used.removesuffix(' tokens') if cap else used}{cap}"


def _row(row: LedgerRow) -> str:
    if row.decision:
        return f"{_code(row.to)}: {_code(row.decision.by)} chose {_code(row.decision.choice)}"
    if row.worker_id is None and row.outcome == "delivered":
        return f"{_code(row.from_)} went on to {_code(row.to)}"
    verdict = {"done": "passed" if row.valid else "failed the check", None: "refused"}
    who = f"{_worker(row.worker_id)} {_code(row.to)}" if row.worker_id else _code(row.to)
    why = f": {_code(row.reason, 200)}" if row.reason else ""
    return f"{who} {verdict.get(row.status, row.status)}, {row.spent.tokens.total:,} tokens{why}"


def _graph(graph: Graph) -> Iterator[str]:
    for node in graph.nodes[:_ROWS]:
        if isinstance(node, CommandNode):
            runs = f"runs {_code(node.command)}"
        else:
            runs = f"on {_code(node.profile.harness)} with {_code(node.profile.model.default)}"
        yield f"{_code(node.id)} {_role(graph, node)}, {runs}"


def _role(graph: Graph, node: Node | CommandNode) -> str:
    if graph.is_lead(node):
        return "leads"
    for edge in graph.delegations:
        if edge.to == node.id:
            return f"may be spawned {edge.max_traversals} times"
    targets = [edge.target_name for edge in graph.routes if node.id in edge.sources]
    targets += [f"a map to {edge.join}" for edge in graph.maps if node.id in (edge.from_, edge.to)]
    return f"routes to {_code(', '.join(targets), 200)}" if targets else "ends its branch"
