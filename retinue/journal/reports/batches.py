"""What a report says about a batch, in either format."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from retinue.core.budget.account import in_words
from retinue.core.graph.tokens import tokens_in
from retinue.core.payloads.batch import Item, ItemState
from retinue.core.redaction import protect_graph_value
from retinue.journal.batch_view import BatchView
from retinue.journal.entries import Entry
from retinue.journal.reports.runs import Changes, RunReport, Tone, read_changes, read_run
from retinue.journal.view import View
from retinue.storage.agent_log import BlobSource

MOST_READ = 500  # items whose runs are read; the others have only a status, a reason and a cost

_AT_ONCE = 8
_TONES: dict[str, Tone] = {
    "failed": "bad",
    "blocked": "warn",
    "skipped": "warn",
    "landed": "good",
    "passed": "good",
}
_ORDER: tuple[Tone, ...] = ("bad", "warn", "plain", "good")


@dataclass
class ItemReport:
    """What a report shows of one batch item."""

    item: Item
    state: ItemState
    runs: list[RunReport] = field(default_factory=list)  # without those that have expired
    changes: Changes | None = None  # its own part of what landed, or what it passed with

    @property
    def tone(self) -> Tone:
        return _TONES.get(self.state.stage, "plain")

    @property
    def warnings(self) -> list[str]:
        return self.runs[-1].warnings if self.runs else []


@dataclass
class BatchReport:
    """What a report shows of a batch, in any format."""

    view: BatchView
    items: list[ItemReport]  # those that need attention come first
    changes: Changes | None  # all that landed, with no diff
    warnings: list[str]  # the batch's own, and those that all its items share
    unread: int  # items that ran, and whose runs were not read

    @property
    def counts(self) -> list[tuple[str, Tone, int]]:
        found = Counter[str](each.state.stage for each in reversed(self.items))
        return [(stage, _TONES.get(stage, "plain"), count) for stage, count in found.items()]

    @property
    def verdict(self) -> str:
        good = sum(each.tone == "good" for each in self.items)
        word = "landed" if self.view.progress.merge else "passed"
        state = "" if self.view.ended == "completed" else f" ({self.view.ended or 'running'})"
        return f"{good:,} of {len(self.items):,} {word}{state}"

    @property
    def tone(self) -> Tone:
        good = [each.tone == "good" for each in self.items]
        if not self.view.ended:
            return "plain"
        return "good" if all(good) else "warn" if any(good) else "bad"

    @property
    def runs(self) -> list[RunReport]:
        """Its own, without those of the items that an earlier batch had landed."""
        own = f"{self.view.batch_id}."
        return [run for each in self.items for run in each.runs if run.view.run_id.startswith(own)]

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
    def caps(self) -> str:
        return " and ".join(
            f"${cap / 1e9:g}" if channel == "nanodollars" else in_words(channel, cap)
            for channel, cap in self.view.progress.caps.items()
        )


async def read_batch(
    view: BatchView,
    journal_of: Callable[[str], Awaitable[Sequence[Entry]]],
    blobs: BlobSource,
    room: int = 0,
) -> BatchReport:
    """With `room`, its items share about that many characters of diffs, output and transcripts."""
    env = (view.backlog.graph.get("sandbox") or {}).get("env") or {}
    for token in tokens_in({name: str(value) for name, value in env.items()}).values():
        protect_graph_value(token)  # for items whose runs have expired
    items = [ItemReport(each.item, each.state) for each in view.items()]
    items.sort(key=lambda each: _ORDER.index(each.tone))
    ran = [each for each in items if each.state.run_ids]
    done = [each.state for each in view.done()]
    before = dict(zip((s.index for s in done), [None, *(s.tree for s in done)], strict=False))
    share, slots = room // max(min(len(ran), MOST_READ), 1), asyncio.Semaphore(_AT_ONCE)

    async def read(each: ItemReport) -> None:
        state, left = each.state, share
        async with slots:
            # These come first, since reading them registers the tokens to redact.
            journals = {run_id: await journal_of(run_id) for run_id in state.run_ids}
            if state.stage == "landed" and state.tree:
                each.changes = await read_changes(
                    view.progress.base, before[state.index], state.tree, blobs, left // 2
                )
            elif state.stage == "passed" and state.patch:
                each.changes = await read_changes(
                    view.progress.base, state.merge_base, state.patch, blobs, left // 2
                )
            left = (left // 2 if each.changes else left) // len(state.run_ids)
            for run_id, journal in journals.items():
                if journal:
                    shown = each.changes is not None and run_id == state.run_ids[-1]
                    run = await read_run(View(run_id, journal), journal, blobs, left, shown=shown)
                    each.runs.append(run)

    await asyncio.gather(*map(read, ran[:MOST_READ]))
    landed, base = view.progress.landed_tree, view.progress.base
    return BatchReport(
        view,
        items,
        await read_changes(view.progress.base, None, landed, blobs, 0) if landed else None,
        _move_shared_warnings(items, base.warnings if base else ()),
        unread=max(len(ran) - MOST_READ, 0),
    )


def _move_shared_warnings(items: list[ItemReport], own: Sequence[str]) -> list[str]:
    """A warning that every item has is said once, for the batch."""
    lists = [each.warnings for each in items if each.runs]
    shared = [it for it in lists[0] if all(it in other for other in lists)] if lists[1:] else []
    warnings = list(dict.fromkeys([*own, *shared]))
    for each in lists:
        each[:] = [it for it in each if it not in warnings]
    return warnings
