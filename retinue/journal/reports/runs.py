"""What a report says about one run, in either format."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from retinue.core.payloads.checks import Evidence
from retinue.core.payloads.patches import PatchSummary
from retinue.core.payloads.workspace import Base
from retinue.core.records.failure import Failure, stored_failure
from retinue.core.records.outcome import Winner
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend
from retinue.journal import entries as e
from retinue.journal.changes import changes_of
from retinue.journal.reports.diffs import Diff, read_diff
from retinue.journal.reports.transcripts import TranscriptExcerpt, read_transcript
from retinue.journal.view import Agent, View
from retinue.repo.workspaces.diffs import Diffs
from retinue.repo.workspaces.summary import summary_of
from retinue.storage.agent_log import BlobSource
from retinue.storage.blobs.store import BlobMissing

Tone = Literal["good", "bad", "warn", "plain"]

_LONGEST_DIFF = 400_000  # characters
_LEAST_SHARE = 600  # characters for each attempt, however many there are
_MOST_REPLIES = 5


@dataclass
class Changes:
    """A patch. `summary` is None if the blob store no longer has it."""

    summary: PatchSummary | None
    diff: Diff | None = None


@dataclass
class Attempt:
    """A worker, the lead, or a check that ran with no agent."""

    name: str  # such as s0
    agent: Agent
    status: str
    tone: Tone
    seconds: float
    won: bool = False
    changes: Changes | None = None
    same_diff_as: str | None = None  # an earlier attempt's name, or "" for the delivered changes
    transcript: TranscriptExcerpt | None = None

    @property
    def reason(self) -> str | None:
        return self.agent.settled.reason if self.agent.settled else None

    @property
    def failure(self) -> Failure:
        """Its message is empty if nothing failed."""
        settled = self.agent.settled
        return (settled and settled.failure) or stored_failure(self.reason or "")

    @property
    def evidence(self) -> Evidence | None:
        return self.agent.settled.evidence if self.agent.settled else None


@dataclass
class RunReport:
    """What a report shows of a run, in any format."""

    view: View
    started: e.Started
    verdict: str
    tone: Tone
    detail: str  # why there is no winner
    seconds: float
    attempts: list[Attempt]
    judged: Attempt | None  # the one whose check is behind the verdict
    on_base: Attempt | None  # the same check on the base
    warnings: list[str]
    replies: list[tuple[str, str]]  # by node: the winner's, and a flow's other results
    changes: Changes | None = None  # the winner's
    # The install's output, which for a flow belongs to no agent.
    own_output: TranscriptExcerpt | None = None
    decisions: list[tuple[str, str]] = field(default_factory=list)  # our words, then others' text


@dataclass
class NodeCost:
    node: str
    model: str
    workers: int = 0
    spent: Spend = field(default_factory=Spend)


async def read_run(
    view: View, journal: Sequence[e.Entry], blobs: BlobSource, room: int = 0, *, shown: bool = False
) -> RunReport:
    """With `room`, it includes about that many characters of diffs, output and transcripts.

    `shown` means that the page has the winner's diff already, as an item of a batch.
    """
    assert view.started is not None
    now, outcome = datetime.now(UTC), view.outcome
    winner = outcome.result if outcome and isinstance(outcome.result, Winner) else None
    lead = [view.lead] if view.lead.node else []
    agents = [*lead, *view.base_checks.values(), *view.workers.values()]
    attempts = [
        Attempt(
            view.short(agent.worker_id),
            agent,
            *_status(agent, view),
            seconds=view.seconds_of(agent, now),
            won=winner is not None and winner.worker_id == agent.worker_id,
        )
        for agent in agents
    ]
    # A deliverable with another kind of check is described as JSON.
    by_command = not next(iter(view.started.checks), "").startswith('{"')
    bases = (each for each in attempts if each.agent.worker_id in view.base_checks)
    judged = _judged(attempts, view, winner) if by_command else None
    report = RunReport(
        view,
        view.started,
        *_verdict(view),
        seconds=view.seconds(now),
        attempts=attempts,
        judged=judged,
        on_base=next(bases, None) if by_command else None,
        warnings=_warnings(view, [each for each in attempts if each.won or each is judged]),
        replies=_replies(view, winner) if winner else [],
        decisions=list(_decisions(view, journal)),
    )
    delivered = winner.out.patch if winner else None
    if delivered and not shown:
        room -= room // 2
        report.changes = await read_changes(view.pinned, view.inherited, delivered, blobs, room)
    share = room and max(room // max(len(attempts), 1), _LEAST_SHARE)
    await _add_changes(report, delivered, blobs, share // 3)
    if room:
        await _add_transcripts(report, journal, blobs, share * 2 // 3)
    return report


async def read_changes(
    base: Base | None, old: BlobRef | None, new: BlobRef | None, blobs: BlobSource, room: int
) -> Changes:
    try:
        patch = await Diffs(blobs).between(base, old, new)
    except BlobMissing:
        return Changes(None)
    return Changes(summary_of(patch), read_diff(patch, min(room, _LONGEST_DIFF)) if room else None)


def cost_by_node(runs: Iterable[RunReport]) -> list[NodeCost]:
    """The nodes that called a model, the most expensive first."""
    costs: dict[str, NodeCost] = {}
    for run in runs:
        models = {node.id: node.about for node in run.started.outline.nodes}
        for agent in (each.agent for each in run.attempts if each.agent.spent.tokens.total):
            cost = costs.setdefault(agent.node, NodeCost(agent.node, models.get(agent.node, "")))
            cost.workers += 1
            cost.spent += agent.spent
    return sorted(costs.values(), key=lambda each: (-(each.spent.usd or 0), each.node))


async def _add_changes(
    report: RunReport, delivered: BlobRef | None, blobs: BlobSource, room: int
) -> None:
    view, shown = report.view, {delivered: ""}
    for attempt in report.attempts:
        if not (patch := attempt.agent.settled and attempt.agent.settled.patch):
            continue
        if attempt.agent.read_only and patch in shown:  # otherwise it is a merge
            continue
        attempt.same_diff_as = shown.get(patch)
        if room and patch not in shown:
            attempt.changes = await read_changes(view.pinned, view.inherited, patch, blobs, room)
            shown[patch] = attempt.name
        else:
            attempt.changes = Changes(await changes_of(attempt.agent, view, Diffs(blobs)))


async def _add_transcripts(
    report: RunReport, journal: Sequence[e.Entry], blobs: BlobSource, room: int
) -> None:
    by_agent = defaultdict[str, list[e.Entry]](list)
    for entry in journal:
        by_agent[entry.worker_id].append(entry)
    for attempt in report.attempts:
        attempt.transcript = await read_transcript(by_agent[attempt.agent.worker_id], blobs, room)
    if not (lead := report.view.lead).node:
        report.own_output = await read_transcript(by_agent[lead.worker_id], blobs, room)


def _verdict(view: View) -> tuple[str, Tone, str]:
    if view.ended is None:
        return "Waiting for a person" if view.gates or view.approvals else "Running", "plain", ""
    if view.outcome is None:
        return "Failed", "bad", view.ended.detail
    if isinstance(result := view.outcome.result, Winner):
        return "Passed", "good", ""
    return f"No winner: {result.reason}", "bad", result.detail


def _replies(view: View, winner: Winner) -> list[tuple[str, str]]:
    author = view.workers.get(winner.worker_id, view.lead)
    replies = {author.node: author.last_message if view.is_flow else winner.out.content}
    if view.is_flow:
        with suppress(ValueError, RecursionError):  # a long output is cut, and is then not JSON
            for node, result in json.loads(winner.out.content).items():
                as_json = json.dumps(result, ensure_ascii=False)
                replies[node] = result if isinstance(result, str) else as_json
    return [(node, text) for node, text in replies.items() if text.strip()][:_MOST_REPLIES]


def _status(agent: Agent, view: View) -> tuple[str, Tone]:
    if agent is view.lead:
        return "lead", "plain"
    if (settled := agent.settled) is None:
        return ("cancelled", "warn") if view.ended else ("running", "plain")
    if settled.status != "done":
        return settled.status, "bad" if settled.status == "down" else "warn"
    if agent.worker_id in view.base_checks:  # a failure there is often the reason for the run
        return "passes" if settled.valid else "fails", "plain"
    if not settled.valid:
        return "failed", "bad"
    # A node of a flow may have no check of its own.
    return "done" if agent.row and not settled.evidence else "passed", "good"


def _judged(attempts: list[Attempt], view: View, winner: Winner | None) -> Attempt | None:
    checked = [each for each in attempts if each.evidence and each.agent.worker_id in view.workers]
    if winner and view.is_flow:  # its last check is that of the deliverable
        checked = [each for each in checked if each.tone == "good"]
    elif winner:
        checked = [each for each in checked if each.won]
    return checked[-1] if checked else None


def _warnings(view: View, deciding: list[Attempt]) -> list[str]:
    """The run's own, and those about the patch that was judged."""
    own = view.outcome.warnings if view.outcome else view.pinned.warnings if view.pinned else ()
    settled = (each.agent.settled for each in deciding if each.agent.settled)
    return list(dict.fromkeys([*own, *(text for each in settled for text in each.warnings)]))


def _decisions(view: View, journal: Sequence[e.Entry]) -> Iterator[tuple[str, str]]:
    """What people decided or have yet to, and the edges that were not followed."""
    for entry in journal:
        match entry:
            case e.Routed(row=row) if made := row.decision:
                yield "Gate", _with(f"{row.to}: {made.by} chose {made.choice}", made.comment)
            case e.Routed(row=row) | e.Refused(row=row) if row.outcome != "delivered":
                yield "Not started", _with(row.to, row.reason)
            case e.Ruled():
                told = _with(f"{entry.tool}, by {entry.by or 'someone'}", entry.reason)
                yield "Approved" if entry.approved else "Denied", told
            case e.Steered(by="user"):
                yield "Steered", _with(view.short(entry.worker_id), entry.text)
    for gate in view.gates:
        yield "Waits for a decision", _with(gate.gate, gate.question)
    for approval in view.approvals:
        yield "Waits for approval", approval.tool


def _with(text: str, more: str | None) -> str:
    return f"{text}: {more}" if more else text
