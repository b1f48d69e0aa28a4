"""The view model of a batch and of its items. Every view shows this."""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import get_args

from retinue.core.budget.account import in_words
from retinue.core.graph.tokens import tokens_in
from retinue.core.payloads.batch import Item, ItemState
from retinue.core.payloads.workspace import Base
from retinue.core.records.batch import ItemStatus
from retinue.core.records.failure import Failure, stored_failure
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend
from retinue.core.records.text import one_line
from retinue.core.redaction import protect_graph_value
from retinue.journal.batch_view import BatchView
from retinue.journal.entries import Entry
from retinue.journal.reports import needs, steps
from retinue.journal.reports.attempts import Finding, Tone, unreliable_checks
from retinue.journal.reports.diffs import Changes, read_changes
from retinue.journal.reports.needs import Need
from retinue.journal.reports.runs import RunReport, read_run
from retinue.journal.reports.steps import Step, command
from retinue.journal.reports.text import counted, gist, title
from retinue.journal.view import View
from retinue.repo.workspaces.diffs import Diffs

MOST_READ = 500  # items whose runs are read; the others have only a status, a reason and a cost

# It gets a run's id, and whether the workers' own entries are needed. An expired run has none.
JournalOf = Callable[[str, bool], Awaitable[Sequence[Entry]]]

# Every status that is shown, in the order of the rows.
STATUSES: dict[str, Tone] = {
    "needs-input": "warn",
    "needs-decision": "warn",
    "needs-approval": "warn",
    "needs-credit": "warn",
    "failed": "bad",
    "blocked": "warn",
    "skipped": "warn",
    "running": "plain",
    "queued": "plain",
    "merged": "plain",
    "waiting": "plain",
    "landed": "good",
    "passed": "good",
    "dropped": "plain",
}
_WAITS = {"gate": "needs-decision", "approval": "needs-approval", "credit": "needs-credit"}
_SAYS_WHY = ("waiting", "dropped")
_AT_ONCE = 8


@dataclass
class ItemReport:
    """What is shown of one item of a batch."""

    batch: BatchView
    item: Item
    state: ItemState
    runs: list[RunReport] = field(default_factory=list)  # without those that have expired
    changes: Changes | None = None  # its own part of what landed, or what it passed with
    waiting: Need | None = None  # set on an item's own page if its batch has no host

    @property
    def name(self) -> str:
        return f"{self.batch.batch_id}.{self.item.id}"

    @property
    def title(self) -> str:
        return title(self.item.task)

    @property
    def current(self) -> RunReport | None:
        """The run that its status comes from. The others are superseded."""
        is_last = self.runs and self.runs[-1].name == self.state.run_ids[-1]
        return self.runs[-1] if is_last else None

    @property
    def status(self) -> str:
        """Its stage or, while it runs, what it waits for."""
        if self.state.stage != "running":
            return self.state.stage
        if (run := self.current) and (run.view.gates or run.view.approvals):
            return _WAITS["gate" if run.view.gates else "approval"]
        return _WAITS[self.state.waits_for.kind] if self.state.waits_for else "running"

    @property
    def tone(self) -> Tone:
        return STATUSES[self.status]

    @property
    def unrecorded_spend(self) -> Spend:
        """The batch records what a run has spent only when that run ends."""
        run = self.current
        return run.view.spent if run and self.state.stage == "running" else Spend()

    @property
    def spent(self) -> Spend:
        return self.state.spent + self.unrecorded_spend

    @property
    def seconds(self) -> float:
        return sum(run.seconds for run in self.runs)

    @property
    def warnings(self) -> list[str]:
        return [*self.item.notes, *(self.current.warnings if self.current else ())]

    @cached_property
    def problem(self) -> Need | None:
        """Why it has not landed, with no steps. None while it is on its way."""
        state, run = self.state, self.current
        if self.tone == "good" or state.stage == "dropped" or not self.is_final:
            return None
        if state.stage in ("failed", "needs-input") and run and run.view.ended and not run.winner:
            return replace(needs.why_no_winner(run.view, run.workers), name=self.name)
        if state.stage in ("blocked", "skipped") or state.failure is None:
            output = state.failure.output if state.failure else ""
            text = state.failure.message if output and state.failure else state.reason or ""
            return Need("failure", self.name, f"It is {state.stage}", text=text, output=output)
        if self.batch.progress.version < 3:
            return _stored_by_version_2(self.name, state.reason or "")
        return needs.for_failure(self.name, state.failure)

    @property
    def reason(self) -> str:
        """The problem, on one line."""
        if (need := self.problem) is None:
            return one_line(self.state.reason or "", 240) if self.status in _SAYS_WHY else ""
        words = need.text or "; ".join(text for _, text in need.details)
        said = gist(Failure(kind="error", message=words, output=need.output), 200)
        return said if self.status in ("blocked", "skipped") else f"{need.heading}: {said}"

    @property
    def scripted(self) -> bool:
        return bool(self.runs) and all(run.view.scripted for run in self.runs)

    @property
    def needs(self) -> list[Need]:
        found, run = [self.waiting] if self.waiting else [], self.current
        if self.problem:
            asks = self.problem.kind == "question"
            reading = run.reading_steps if run and not asks else []
            found.append(replace(self.problem, steps=[*reading, *self._changes(asks=asks)]))
        elif run and self.state.stage != "dropped":
            of_run = (each for each in run.needs if each.kind in ("gate", "approval", "waiver"))
            found += of_run
        if failed := self._failed_retry:
            found.append(failed)
        return [
            each if each is self.waiting else replace(each, name=self.name, ticket=self.title)
            for each in found
        ]

    @property
    def steps(self) -> list[Step]:
        """Those that belong to no need."""
        if self.problem:
            return []
        reading = [steps.read("patch", "read its change", self.name)] if self.changes else []
        return reading if self._failed_retry else [*reading, *self._changes(asks=False)]

    @property
    def sent_back(self) -> list[Need]:
        """Each time that it went back to its author, and why."""
        found = []
        for each in self.state.sent_back:
            run_id = each.run_id or self.name
            if each.failure:
                found.append(needs.for_failure(run_id, each.failure))
            if each.request:
                found.append(Need("question", run_id, "A person wrote", text=each.request))
        if not self.state.sent_back:
            found += _sent_back_by_version_2(self)
        return found

    @property
    def patches(self) -> tuple[Base | None, BlobRef | None, BlobRef | None] | None:
        """A base, and the patches against it before and after this item's own work."""
        return own_patches(self.batch, self.state)

    @property
    def is_final(self) -> bool:
        return self.state.stage in get_args(ItemStatus)

    @property
    def _failed_retry(self) -> Need | None:
        work = self.state.failed_retry
        if not (work and work.failure and self.tone == "good"):
            return None
        need = needs.for_failure(self.name, work.failure)
        asked = [("You asked", each.request) for each in work.sent_back if each.request]
        return replace(
            need,
            title="The retry failed, so its earlier result stays",
            details=[*asked[-1:], ("Why", need.title)],
            steps=[
                steps.read("logs", "read what happened", work.run_id),
                *self._changes(asks=False),
            ],
        )

    def _changes(self, *, asks: bool) -> list[Step]:
        state, name, records = self.state, self.name, self.batch.progress.changes
        earlier = [it.at for it in records if getattr(it.change, "item", None) == self.item.id]
        seen, found = (state.stage, state.run_ids, earlier[-1:]), []
        if self.batch.backlog.cases:  # an eval counts only first results
            return []
        if asks:
            found.append(steps.answer(name, seen))
        elif self.is_final and state.stage != "blocked":
            found.append(
                steps.retry(name, seen, passed=self.tone == "good" and not state.failed_retry)
            )
        if state.stage != "dropped":
            about = "take it out, with the items that come after it"
            found.append(Step("drop", name, command("drop", name), about, seen))
        return found


@dataclass
class BatchReport:
    """What is shown of a batch, in any format."""

    view: BatchView
    source: str  # its id or its exported file, for commands
    items: list[ItemReport]  # those that need attention come first
    changes: Changes | None = None  # all that landed, with no diff
    unread: int = 0  # items that ran, and whose runs were not read
    waiting: Need | None = None  # it has no host, or no credit

    @property
    def name(self) -> str:
        return self.view.batch_id

    @property
    def title(self) -> str:
        return counted(len(self.items), "item")

    @property
    def counts(self) -> list[tuple[str, Tone, int]]:
        found = Counter(each.status for each in reversed(self.items))
        return [(status, STATUSES[status], count) for status, count in found.items()]

    @property
    def good_status(self) -> str:
        return "landed" if self.view.progress.merge else "passed"

    @property
    def tally(self) -> str:
        good = sum(each.tone == "good" for each in self.items)
        return f"{good:,} of {len(self.items):,} {self.good_status}"

    @property
    def verdict(self) -> str:
        ended = self.view.ended
        return self.tally + ("" if ended == "completed" else f" ({ended or 'running'})")

    @property
    def tone(self) -> Tone:
        good = [each.tone == "good" for each in self.items if each.status != "dropped"]
        if not self.view.ended:
            return "plain"
        as_asked = all(good) and not any(each.state.failed_retry for each in self.items)
        return "good" if as_asked else "warn" if any(good) else "bad"

    @property
    def spent(self) -> Spend:
        running = (each for each in self.items if each.state.stage == "running")
        return sum((each.unrecorded_spend for each in running), self.view.progress.spent)

    @property
    def scripted(self) -> bool:
        paying = [run for run in self.runs if run.view.spent.tokens.total]
        return bool(paying) and all(run.view.scripted for run in paying)

    @cached_property
    def runs(self) -> list[RunReport]:
        """Its own, without those of the items that an earlier batch had landed."""
        own = f"{self.name}."
        return [run for each in self.items for run in each.runs if run.name.startswith(own)]

    @property
    def began(self) -> datetime | None:
        return min((run.started.at for run in self.runs), default=None)

    @property
    def seconds(self) -> float:
        """From the start of its first run to the end of its last."""
        ends = [run.started.at + timedelta(seconds=run.seconds) for run in self.runs]
        return (max(ends) - began).total_seconds() if (began := self.began) else 0

    @property
    def checks(self) -> list[str]:
        """The graph's check. Its text may differ between items, by their params."""
        return list(dict.fromkeys(run.started.checks[0] for run in self.runs if run.started.checks))

    @property
    def findings(self) -> list[Finding]:
        return unreliable_checks([each for run in self.runs for each in run.attempts])

    @property
    def caps(self) -> str:
        return " and ".join(
            f"${cap / 1e9:g}" if channel == "nanodollars" else in_words(channel, cap)
            for channel, cap in self.view.progress.caps.items()
        )

    @cached_property
    def warnings(self) -> list[str]:
        """The batch's own, and those that all its items share."""
        progress, lists = self.view.progress, [each.warnings for each in self.items if each.current]
        shared = [it for it in lists[0] if all(it in other for other in lists)] if lists[1:] else []
        of_base = progress.base.warnings if progress.base else ()
        return list(dict.fromkeys([*of_base, *progress.warnings, *shared]))

    def warnings_of(self, item: ItemReport) -> list[str]:
        return [text for text in item.warnings if text not in self.warnings]

    @property
    def decisions(self) -> list[tuple[str, str]]:
        """What people asked of the batch."""
        return [
            ("Refused" if each.refused else "Changed", each.note + (f" ({by})" if by else ""))
            for each in self.view.progress.changes
            for by in [each.change.by if each.change else ""]
        ]

    @property
    def needs(self) -> list[Need]:
        """Items that are blocked or skipped are left to their rows, since there may be many."""
        urgent = (each for each in self.items if each.status not in ("blocked", "skipped"))
        return needs.by_urgency([*self._own_needs(), *(it for each in urgent for it in each.needs)])

    @property
    def steps(self) -> list[Step]:
        if self.view.backlog.cases:
            return self._steps_of_eval()
        name, progress, found = self.name, self.view.progress, []
        if progress.landed_tree and progress.base and progress.base.commit:
            found.append(
                steps.apply(name, self.source, (progress.base.commit, progress.landed_tree))
            )
            found.append(steps.rebase(name, self._seen))
        if self.view.ended and any(each.status == "failed" for each in self.items):
            found.append(self._retry_all)
        adding = command("add", name, then="ITEMS")
        found.append(Step("add", name, adding, "add tickets", len(self.items)))
        if not self.view.ended:
            found.append(steps.cancel(name, self._seen))
        return found

    def _steps_of_eval(self) -> list[Step]:
        name, progress = self.name, self.view.progress
        found = [Step("read", name, command("show", f"{name}.CASE"), "read about one case")]
        if not self.view.ended:
            return [*found, steps.cancel(name, len(progress.changes))]
        if progress.no_more_runs:
            return [*found, self._with_higher_cap]
        cases = self.view.backlog.cases
        if any(
            it.status == "skipped" or (cases[it.state.index].has_tests and it.state.needs_grade)
            for it in self.items
        ):
            found.append(Step("read", name, command("resume", name), "run and grade the rest"))
        return found

    @property
    def _with_higher_cap(self) -> Step:
        option = "usd" if "nanodollars" in self.view.progress.caps else "tokens"
        line = command("resume", self.name, then=f"--max-{option} N")
        return Step("read", self.name, line, "go on with a higher cap")

    @property
    def _seen(self) -> object:
        return self.view.ended, [each.at for each in self.view.progress.changes[-1:]]

    @property
    def _retry_all(self) -> Step:
        about = "try again all that failed or were skipped"
        return Step("retry-all", self.name, command("retry", self.name), about, self._seen)

    def _own_needs(self) -> Iterator[Need]:
        name = self.name
        if self.waiting:
            yield self.waiting
        for last in self.view.progress.changes[-1:]:
            if last.refused:
                yield Need("failure", name, "The last change was refused", text=last.note)
        if (failure := self.view.progress.waiting) and not self.view.ended:
            heading = "The merge queue has no verdict, and tries again"
            yield Need("waiting", name, heading, text=failure.message, output=failure.output)
        skipped = [each.state for each in self.items if each.status == "skipped"]
        unfinished = [it for it in skipped if not it.failure or it.failure.kind != "duplicate"]
        if unfinished and not self.view.backlog.cases:
            heading = f"{counted(len(unfinished), 'item')} did not finish"
            need = Need("failure", name, heading, text=unfinished[0].reason or "")
            if any(each.failure and each.failure.kind == "budget" for each in unfinished):
                need.steps = [self._with_higher_cap]
            yield replace(need, steps=need.steps or [self._retry_all])


Report = RunReport | ItemReport | BatchReport


def own_patches(
    batch: BatchView, state: ItemState
) -> tuple[Base | None, BlobRef | None, BlobRef | None] | None:
    if state.stage == "landed" and state.tree:
        place = state.position or 0
        landed = (each for each in batch.progress.items if each.stage == "landed")
        earlier = (each for each in landed if (each.position or 0) < place)
        before = max(earlier, key=lambda each: each.position or 0, default=None)
        return batch.progress.base, before.tree if before else None, state.tree
    if state.patch and (state.has_passed or state.stage in ("passed", "queued", "merged")):
        return state.base or batch.progress.base, state.merge_base, state.patch
    return None


async def read_batch(
    view: BatchView,
    journal_of: JournalOf,
    diffs: Diffs,
    room: int | None = 0,
    *,
    source: str | None = None,
    only_open: bool = False,
) -> BatchReport:
    """Its items share about `room` characters of diffs, output and transcripts.

    With None there are no diffstats either. `only_open` reads only the runs that are open.
    """
    _protect_tokens(view)
    items = [ItemReport(view, each.item, each.state) for each in view.items()]
    order = list(STATUSES)
    ran = [
        it for it in items if it.state.run_ids and (it.state.stage == "running" or not only_open)
    ]
    ran.sort(key=lambda each: (each.state.stage != "running", order.index(each.status)))
    share = room and room // max(min(len(ran), MOST_READ), 1)
    slots = asyncio.Semaphore(_AT_ONCE)

    async def read(each: ItemReport) -> None:
        async with slots:
            await _add_runs(each, journal_of, diffs, share)

    await asyncio.gather(*map(read, ran[:MOST_READ]))
    items.sort(key=lambda each: order.index(each.status))
    report = BatchReport(view, source or view.batch_id, items, unread=len(ran[MOST_READ:]))
    if (landed := view.progress.landed_tree) and room is not None:
        report.changes = await read_changes(diffs, view.progress.base, None, landed, 0)
    return report


async def read_item(
    view: BatchView, item_id: str, journal_of: JournalOf, diffs: Diffs, room: int = 0
) -> ItemReport:
    _protect_tokens(view)
    found = view.item(item_id)
    report = ItemReport(view, found.item, found.state)
    await _add_runs(report, journal_of, diffs, room)
    return report


async def _add_runs(
    item: ItemReport, journal_of: JournalOf, diffs: Diffs, room: int | None
) -> None:
    ids, running = item.state.run_ids, item.state.stage == "running"
    # These come first, since reading them registers the tokens to redact.
    journals = {it: await journal_of(it, bool(room) or (running and it == ids[-1])) for it in ids}
    if room is not None and (patches := item.patches):
        room //= 2
        item.changes = await read_changes(diffs, *patches, room)
    for run_id, journal in journals.items():
        if journal:
            shown = item.changes is not None and run_id == ids[-1]
            share = None if room is None else room // len(ids)
            run = await read_run(View(run_id, journal), journal, diffs, share, shown=shown)
            item.runs.append(run)


def _protect_tokens(view: BatchView) -> None:
    """For the items whose runs have expired."""
    env = (view.backlog.graph.get("sandbox") or {}).get("env") or {}
    for token in tokens_in({name: str(value) for name, value in env.items()}).values():
        protect_graph_value(token)


def _sent_back_by_version_2(item: ItemReport) -> Iterator[Need]:
    """That version kept the reason only in the task of the next run."""
    for earlier, later in zip(item.runs, item.runs[1:], strict=False):
        told = later.started.task.partition("Why it could not land:\n")[2]
        if reason := told.partition("\n\nYour task was:\n")[0]:
            yield _stored_by_version_2(earlier.name, reason)


def _stored_by_version_2(name: str, reason: str) -> Need:
    """That version stored a conflict as the instructions that it gave the agent."""
    if conflicts := re.findall(r"^- (CONFLICT .*)", reason, re.MULTILINE):
        return Need("failure", name, needs.CONFLICT, text="\n".join(conflicts))
    return needs.for_failure(name, stored_failure(reason))
