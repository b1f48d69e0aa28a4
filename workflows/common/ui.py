"""What the Temporal UI shows. It renders Markdown, so others' text goes in code spans."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence

from retinue.core.budget.account import Account, Amounts, caps_of
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.batch import BatchState
from retinue.core.payloads.delegation import DelegationInput
from retinue.core.payloads.jobs import (
    AgentJob,
    CommandJob,
)
from retinue.core.payloads.status import Status, name_of
from retinue.core.payloads.tools import ToolCall
from retinue.core.records.outcome import Outcome, Winner
from retinue.core.records.spend import Spend
from retinue.core.records.text import gist, one_line

_WAITS = 5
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
    return f"A run of the graph {_code(name_of(graph))}", "\n\n".join([*job, where])


def of_run(status: Status, outcome: Outcome | None = None) -> str:
    """One line. The rest is for `retinue show`, which needs no host and is not replayed."""
    waits = [f"a decision at the gate {_code(gate.gate)}" for gate in status.gates]
    waits += [f"approval of the call {_code(call.call_id)}" for call in status.approvals]
    if outcome:
        state = "Winner" if isinstance(outcome.result, Winner) else "No winner"
    elif waits:
        state = f"Waits for {', '.join(waits[:_WAITS])}"
    else:
        state = f"Workers running: {len(status.running)}"
    show = _code(shlex.join(["retinue", "show", status.run_id]), 1000)
    return f"{state}. {_spent(status.spent, caps_of(status.budget))} For more: {show}"


def tally(state: BatchState) -> str:
    good = "landed" if state.plan.merge else "passed"
    return f"{Counter[str](state.stages)[good]}/{len(state.stages)} {good}"


def counts(state: BatchState) -> str:
    return ", ".join(f"{count} {stage}" for stage, count in Counter(state.stages).items())


def of_delegation(delegation: DelegationInput, account: Account) -> str:
    job, node = delegation.job, _code(delegation.node)
    if isinstance(job, AgentJob):
        worker = f"{node} on {job.harness}, with {_code(job.model.name)}"
    elif isinstance(job, CommandJob):
        worker = f"{node} runs {_code(job.command.command, 300)}"
    else:
        worker = f"{node} runs no agent"
    pays = isinstance(job, AgentJob) and job.role == "worker"
    spent = f" {_spent(account.spent, account.caps)}" if pays else ""
    return f"{worker}.{spent} Task: {_code(job.task.message, 500)}"


def _spent(spent: Spend, caps: Amounts) -> str:
    """In a code span, since the UI reads text between two dollar signs as a formula."""
    tokens = f"{spent.tokens.total:,}" + (f" of {caps['tokens']:,}" if "tokens" in caps else "")
    parts = [f"{tokens} tokens"]
    if spent.usd or "nanodollars" in caps:
        cap = f" of ${caps['nanodollars'] / 1e9:g}" if "nanodollars" in caps else ""
        parts.append(f"${spent.usd or 0:,.4f}{cap}")
    return f"Spent{' about' * spent.estimated}: {_code(', '.join(parts), 200)}."
