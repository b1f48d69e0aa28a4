"""The view model of one run. The terminal, both reports and the web page all show this."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from retinue.core.payloads.status import Approval
from retinue.core.records.concerns import Concern, Waiver, unwaived
from retinue.core.records.ids import rebase_id
from retinue.core.records.outcome import NoWinner, Winner
from retinue.core.records.record import BlobRef
from retinue.core.records.review import Review
from retinue.core.records.spend import Spend
from retinue.journal import entries as e
from retinue.journal.commits import report_of
from retinue.journal.reports import needs, steps
from retinue.journal.reports.attempts import Attempt, Finding, Tone, status_of, unreliable_checks
from retinue.journal.reports.diffs import Changes, read_changes
from retinue.journal.reports.needs import Need
from retinue.journal.reports.steps import Step
from retinue.journal.reports.text import title
from retinue.journal.reports.transcripts import TranscriptExcerpt, read_transcript
from retinue.journal.transcript import whole
from retinue.journal.view import View
from retinue.repo.workspaces.diffs import Diffs
from retinue.storage.agent_log import BlobSource

_LEAST_SHARE = 600  # characters for each attempt, however many there are
_MOST_REPLIES = 5


@dataclass
class RunReport:
    """What is shown of a run, in any format."""

    view: View
    started: e.Started
    source: str  # its id or its exported file, for commands
    seconds: float
    attempts: list[Attempt]
    judged: Attempt | None  # the one whose check is behind the verdict
    on_base: Attempt | None  # the same check on the base
    decisions: list[tuple[str, str]]  # our words, then others' text
    approvals: list[Approval]  # those that wait, with their whole arguments
    needs: list[Need] = field(default_factory=list)
    changes: Changes | None = None  # the winner's, or those that a gate asks about
    # The install's output, which for a flow belongs to no agent.
    own_output: TranscriptExcerpt | None = None

    @property
    def name(self) -> str:
        return self.view.run_id

    @property
    def title(self) -> str:
        return title(self.started.task)

    @property
    def spent(self) -> Spend:
        return self.view.spent

    @property
    def winner(self) -> Winner | None:
        result = self.view.outcome.result if self.view.outcome else None
        return result if isinstance(result, Winner) else None

    @property
    def workers(self) -> list[Attempt]:
        return [each for each in self.attempts if each.agent.worker_id in self.view.workers]

    @property
    def verdict(self) -> str:
        view = self.view
        if view.ended is None:
            return "Waiting for a person" if view.gates or view.approvals else "Running"
        if view.outcome is None:
            return "Failed"
        if not isinstance(result := view.outcome.result, NoWinner):
            return "Passed"
        blamed = needs.attempt_to_blame(view, self.workers)
        causes = {"failed": "the check failed", "rejected": "the reviewer rejected the change"}
        return f"No winner: {causes.get(blamed.status if blamed else '', result.reason)}"

    @property
    def tone(self) -> Tone:
        if self.winner:
            return "good"
        return self.needs[0].tone if self.needs else "plain"

    @property
    def review(self) -> Review | None:
        """The last one. With no winner, it may be about an earlier patch than the last."""
        if self.view.outcome and self.view.outcome.review:
            return self.view.outcome.review
        return next(filter(None, (each.review for each in reversed(self.workers))), None)

    @property
    def concerns(self) -> tuple[Concern, ...]:
        found = [concern for each in self._deciding() for concern in each.concerns]
        found += self.view.outcome.concerns if self.view.outcome else ()
        return tuple({concern.kind: concern for concern in found}.values())

    @property
    def waivers(self) -> tuple[Waiver, ...]:
        given = [waiver for each in self._deciding() for waiver in each.waivers]
        given += self.view.outcome.waivers if self.view.outcome else ()
        return tuple({waiver.kind: waiver for waiver in given}.values())

    @property
    def findings(self) -> list[Finding]:
        """What the check found, apart from the concerns that were waived."""
        found = self.judged.findings if self.judged else []
        if concerns := unwaived(self.concerns, self.waivers):
            texts = tuple(f"{each.kind}: {each.message}" for each in concerns)
            found.append(Finding("Concerns that were not waived", "warn", texts, len(texts)))
        return [*found, *unreliable_checks(self.attempts)]

    @property
    def warnings(self) -> list[str]:
        """The run's own, and those about the patch that was judged."""
        view = self.view
        own = view.outcome.warnings if view.outcome else view.pinned.warnings if view.pinned else ()
        deciding = (each.agent.settled for each in self.attempts if each.won or each is self.judged)
        of_patch = (text for settled in deciding if settled for text in settled.warnings)
        return list(dict.fromkeys([*own, *of_patch]))

    @property
    def replies(self) -> list[tuple[str, str]]:
        """By node: the winner's reply, and a flow's other results apart from reviews."""
        if (winner := self.winner) is None:
            return []
        view = self.view
        if winner.worker_id == rebase_id(view.run_id):  # no agent ran, so it is the earlier reply
            return [("author", report)] if (report := report_of(view, winner.worker_id)) else []
        author = view.workers.get(winner.worker_id, view.lead)
        replies = {author.node: author.last_message if view.is_flow else winner.out.content}
        if view.is_flow:
            with suppress(ValueError, RecursionError, AttributeError):  # a long output is cut
                for node, result in json.loads(winner.out.content).items():
                    as_json = json.dumps(result, ensure_ascii=False)
                    replies[node] = result if isinstance(result, str) else as_json
        reviewers = {each.agent.node for each in self.workers if each.review}
        shown = [(node, text) for node, text in replies.items() if node not in reviewers]
        return [(node, text) for node, text in shown if text.strip()][:_MOST_REPLIES]

    @property
    def steps(self) -> list[Step]:
        """Those that belong to no need. They do not hold for the run of a batch's item."""
        name, source, pinned = self.name, self.source, self.view.pinned
        if self.view.ended is None:
            return [steps.cancel(name, self.started.at)]
        if not (self.winner and (patch := self.winner.out.patch)):
            redo = self.started.follows.redo if self.started.follows else None
            line = steps.command("apply", source, "previous", then="--branch NAME")
            earlier = Step("read", name, line, "commit the result from before this attempt")
            return [earlier] if redo and redo.winner and not self.winner else []
        reading = [
            steps.read("patch", "read the change", source),
            steps.read("report", "the evidence, for a pull request", source),
        ]
        if not (pinned and pinned.commit):
            return reading
        return [
            *reading,
            steps.apply(name, source, patch),
            steps.retry(name, self.view.ended.at, passed=True),
            steps.rebase(name, self.view.ended.at),
        ]

    @property
    def reading_steps(self) -> list[Step]:
        """How to find out more about a run that has no winner."""
        found = [steps.read("logs", "read what happened", self.source)]
        if last := self.unaccepted:
            found.append(steps.read("patch", "read the last attempt", self.source, last.name))
        return found

    @property
    def unaccepted(self) -> Attempt | None:
        """With no winner, the attempt that last changed the patch."""
        firsts: dict[BlobRef, Attempt] = {}
        for each in self.workers if self.view.ended and not self.winner else ():
            settled = each.agent.settled
            if settled and settled.patch and settled.patch != self.view.inherited:
                firsts[settled.patch] = firsts.pop(settled.patch, each)
        return next(reversed(firsts.values()), None)

    @property
    def latest_changes(self) -> Changes | None:
        return self.changes or (self.unaccepted.changes if self.unaccepted else None)

    def _deciding(self) -> list[e.Settled]:
        """The results of all the workers that judged the last patch."""
        judged = self.judged.agent.settled if self.judged else None
        settled = (each.agent.settled for each in self.workers)
        return [each for each in settled if each and judged and each.patch == judged.patch]


@dataclass
class NodeCost:
    node: str
    model: str
    workers: int = 0
    spent: Spend = field(default_factory=Spend)


async def read_run(
    view: View,
    journal: Sequence[e.Entry],
    diffs: Diffs,
    room: int | None = 0,
    *,
    source: str | None = None,
    shown: bool = False,
) -> RunReport:
    """With `room`, it includes about that many characters of diffs, output and transcripts.

    With None there are no diffstats either. `shown` means that the page has the winner's diff
    already, as an item of a batch.
    """
    assert view.started is not None
    now, lead = datetime.now(UTC), [view.lead] if view.lead.node else []
    attempts = [
        Attempt(view.short(it.worker_id), it, *status_of(it, view), view.seconds_of(it, now))
        for it in (*lead, *view.base_checks.values(), *view.workers.values())
    ]
    report = RunReport(
        view,
        view.started,
        source or view.run_id,
        view.seconds(now),
        attempts,
        judged=None,
        on_base=None,
        decisions=list(_decisions(view, journal)),
        approvals=[await in_full(each, diffs.blobs) for each in view.approvals],
    )
    winner = report.winner
    for each in attempts:
        each.won = winner is not None and winner.worker_id == each.agent.worker_id
    # A deliverable with another kind of check is described as JSON.
    if not next(iter(view.started.checks), "").startswith('{"'):
        bases = (each for each in attempts if each.agent.worker_id in view.base_checks)
        report.judged, report.on_base = _judged(report), next(bases, None)
    delivered = winner.out.patch if winner else None
    if room is not None:
        if (delivered and not shown) or view.gates:
            room -= room // 2
        if delivered and not shown:
            report.changes = await read_changes(diffs, view.pinned, view.inherited, delivered, room)
        share = room and max(room // max(len(attempts), 1), _LEAST_SHARE)
        await _add_changes(report, delivered, diffs, share // 3)
        if room:
            await _add_transcripts(report, journal, diffs.blobs, share * 2 // 3)
    await _add_needs(report, diffs, room or 0)
    return report


async def in_full(approval: Approval, blobs: BlobSource) -> Approval:
    return approval.model_copy(update={"arguments": await whole(approval.arguments, blobs)})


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


async def _add_needs(report: RunReport, diffs: Diffs, room: int) -> None:
    view, name = report.view, report.name
    for gate in view.gates:
        share = room // len(view.gates)
        changes = await read_changes(diffs, view.pinned, view.inherited, gate.patch, share)
        report.needs.append(needs.at_gate(name, gate, changes))
        report.changes = report.changes or changes
    report.needs += [needs.for_approval(view, each) for each in report.approvals]
    if view.ended and not report.winner:
        need = needs.why_no_winner(view, report.workers)
        need.steps = report.reading_steps
        if any(each.agent.harness for each in report.workers):
            again = steps.answer if need.kind == "question" else steps.retry
            need.steps.append(again(name, view.ended.at))
        report.needs.append(need)
    report.needs += needs.for_waivers(name, report.waivers, report.concerns)
    for need in report.needs:
        need.ticket = report.title


async def _add_changes(
    report: RunReport, delivered: BlobRef | None, diffs: Diffs, room: int
) -> None:
    view, shown = report.view, {delivered: ""}
    for attempt in report.attempts:
        if not ((settled := attempt.agent.settled) and (patch := settled.patch)):
            continue
        if attempt.agent.read_only and patch in shown:  # otherwise it is a merge
            continue
        attempt.same_diff_as = shown.get(patch)
        share = 0 if patch in shown else room
        shown.setdefault(patch, attempt.name)
        if settled.changes and not (share or view.inherited):  # history has it, if it was judged
            attempt.changes = Changes(settled.changes)
        else:
            attempt.changes = await read_changes(diffs, view.pinned, view.inherited, patch, share)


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


def _judged(report: RunReport) -> Attempt | None:
    checked = [each for each in report.workers if each.evidence]
    if report.winner and report.view.is_flow:  # its last check is that of the deliverable
        checked = [each for each in checked if each.tone == "good"]
    elif report.winner:
        checked = [each for each in checked if each.won]
    return checked[-1] if checked else None


def _decisions(view: View, journal: Sequence[e.Entry]) -> Iterator[tuple[str, str]]:
    """What people decided, and the edges that were not followed."""
    for entry in journal:
        match entry:
            case e.Started(follows=follows) if follows and follows.redo and follows.redo.request:
                yield "Retried", follows.redo.request
            case e.Routed(row=row) if made := row.decision:
                yield "Gate", _with(f"{row.to}: {made.by} chose {made.choice}", made.comment)
            case e.Routed(row=row) | e.Refused(row=row) if row.outcome != "delivered":
                capped = row.failure_kind == "edge-cap"
                yield (
                    "Not started",
                    _with(row.to, "it has no attempt left" if capped else row.reason),
                )
            case e.Ruled():
                told = _with(f"{entry.tool}, by {entry.by or 'someone'}", entry.reason)
                yield "Approved" if entry.approved else "Denied", told
            case e.Steered(by="user"):
                yield "Steered", _with(view.short(entry.worker_id), entry.text)


def _with(text: str, more: str | None) -> str:
    return f"{text}: {more}" if more else text
