"""A report as GitHub's Markdown.

All text that is not Retinue's own is in a code span or a fenced block. There, GitHub makes no
mention, link, closing keyword or HTML of it.
"""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence

from retinue.core.payloads.workspace import Base
from retinue.core.records.review import Review
from retinue.core.records.spend import Spend
from retinue.core.records.text import cut, one_line
from retinue.journal.reports.attempts import Finding, Tone
from retinue.journal.reports.batches import BatchReport, ItemReport, Report
from retinue.journal.reports.diffs import Changes
from retinue.journal.reports.evals import totals_of
from retinue.journal.reports.needs import Need
from retinue.journal.reports.runs import RunReport, cost_by_node
from retinue.journal.reports.text import (
    SCRIPTED,
    clean,
    cost,
    counted,
    dollars,
    duration,
    gist,
    title,
)

# GitHub takes 65,536 characters in a pull request's body. The rest is left for the user's own.
MOST_BYTES = 60_000

_MARKS: dict[Tone, str] = {"good": "✅", "bad": "❌", "warn": "⚠️", "plain": "⏳"}


def markdown_of(report: Report) -> str:
    """Its lists and blocks are shortened until it fits."""
    rows = 500
    while True:
        text = "\n\n".join(filter(None, _Page(rows).parts(report))) + "\n"
        if len(text.encode()) <= MOST_BYTES or rows == 1:
            return text
        rows = rows * 4 // 5


def code(text: str, width: int = 200) -> str:
    line = one_line(clean(text), width)
    fence = _fence(line, 1)
    return line and (f"`{line}`" if fence == "`" else f"{fence} {line} {fence}")


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


class _Page:
    """Writes the parts of a report, with at most `rows` rows in each list or table."""

    def __init__(self, rows: int) -> None:
        self._rows = rows

    def parts(self, report: Report) -> Iterator[str]:
        if isinstance(report, BatchReport):
            return self._batch(report)
        return self._item(report) if isinstance(report, ItemReport) else self._run(report)

    def _run(self, run: RunReport) -> Iterator[str]:
        view = run.view
        yield f"## {_MARKS[run.tone]} {run.verdict}"
        yield _facts(run.changes, view.spent, run.seconds, scripted=view.scripted)
        yield from self._needs(run.needs)
        yield from _section("Warnings", self._list(run.warnings, lambda it: code(it, 600)))
        yield from _section("Task", self._block(run.started.task, wrap=True))
        if (follows := run.started.follows) and not follows.redo:
            how = "come on top of" if follows.accepted else "include"
            yield f"The changes {how} the work of {code(follows.worker_id)}, whose task was:"
            yield self._block(follows.task, wrap=True)
        yield from self._evidence(run, run.changes)
        yield _footer(f"Run {code(view.run_id)}", view.pinned)

    def _item(self, item: ItemReport) -> Iterator[str]:
        run = item.current
        yield f"## {_MARKS[item.tone]} {item.status.capitalize()}"
        yield _facts(item.changes, item.spent, item.seconds, scripted=item.scripted)
        yield from self._needs(item.needs)
        yield from _section("Warnings", self._list(item.warnings, lambda it: code(it, 600)))
        yield from _section("Task", self._block(item.item.task, wrap=True))
        yield from self._evidence(run, item.changes) if run else ()
        yield from self._needs(item.sent_back, "Sent back: ")
        yield _footer(f"Item {code(item.name)}", item.batch.progress.base)

    def _evidence(self, run: RunReport, changes: Changes | None) -> Iterator[str]:
        for node, reply in run.replies:
            yield from _section(f"Report of {code(node)}", self._block(reply, wrap=True))
        if review := run.review:
            heading = f"Review: {'approved' if review.approved else 'rejected'}"
            yield from _section(heading, self._review(review) or "It gave no details.")
        yield from _section("Check", "\n".join(self._check(run)))
        yield from _section("Changes", self._files(changes))
        decisions = [f"{what}: {code(text, 400)}" for what, text in run.decisions]
        yield from _section("Decisions", self._list(decisions))
        attempts = [
            (
                " ".join(map(code, dict.fromkeys([each.name, each.agent.node])))
                + (f" in sandbox {code(name)}" if (name := each.agent.shared_sandbox) else ""),
                f"**{each.status}, winner**" if each.won else each.status,
                _diffstat(each.changes),
                duration(each.seconds),
                cost(each.agent.spent),
                code(gist(each.failure, 150)),
            )
            for each in run.attempts
        ]
        header = ("Agent", "Result", "Changes", "Time", "Cost", "Reason")
        yield from _section("Attempts", self._table(header, attempts))

    def _needs(
        self, needs: Sequence[Need], before: str = "", *, named: bool = False
    ) -> Iterator[str]:
        most = max(self._rows // 8, 1)
        for need in needs[:most]:
            where = f"{code(need.name)}: " if named else before
            subject = f"{code(need.subject)} " if need.subject else ""
            yield f"### {_MARKS[need.tone]} {where}{subject}{need.title}"
            longest = 1_000 if named else 6_000
            yield self._block("\n".join(filter(None, (need.text, need.output))), longest, wrap=True)
            yield self._list([f"{label}: {code(text, 600)}" for label, text in need.details])
            yield self._files(need.changes)
            yield self._list([code(step.command, 1000) for step in need.steps])
        if left := len(needs[most:]):
            yield f"And {left:,} more that need a person."

    def _review(self, review: Review) -> str:
        lines = [
            f"{_MARKS['good' if each.met else 'bad']} {code(each.text, 400)}"
            + (each.evidence and f": {code(each.evidence, 300)}")
            for each in review.criteria
        ]
        return self._list([*lines, *(f"Objection: {code(it, 600)}" for it in review.objections)])

    def _batch(self, batch: BatchReport) -> Iterator[str]:
        progress, word = batch.view.progress, batch.good_status
        yield f"## {_MARKS[batch.tone]} {batch.verdict}"
        yield _facts(batch.changes, batch.spent, batch.seconds, batch.caps, scripted=batch.scripted)
        yield from _section(
            "Eval", self._list([f"{label}: {it}" for label, it in totals_of(batch)])
        )
        yield from self._needs(batch.needs, named=True)
        warnings = [code(text, 600) for text in batch.warnings]
        for each in batch.items:
            warnings += [f"{code(each.item.id)}: {code(it, 300)}" for it in batch.warnings_of(each)]
        warnings += map(self._finding, batch.findings)
        yield from _section("Warnings", self._list(warnings))
        good = [each for each in batch.items if each.tone == "good"]
        others = [each for each in batch.items if each.tone != "good"]
        rows = [(*_item(it), it.status, code(it.reason)) for it in others[: self._rows]]
        header: Sequence[str] = ("Item", "Task", "Cost", "Status", "Reason")
        yield from _section(f"Not {word}", self._table(header, rows, len(others)))
        passed = [
            (*_item(it), _diffstat(it.changes), _passed(it), _reply(it, min(self._rows, 200)))
            for it in good[: max(self._rows, 200 * (self._rows > 20))]
        ]
        header = ("Item", "Task", "Cost", "Changes", "Check", "The agent's report")
        yield from _section(word.title(), self._table(header, passed, len(good), len(passed)))
        sent_back = [
            f"{code(each.item.id)}: {need.title}: {code(need.text)}"
            for each in good
            for need in each.sent_back
        ]
        yield from _section("Sent back", self._list(sent_back))
        decisions = [f"{what}: {code(text, 400)}" for what, text in batch.decisions]
        yield from _section("Decisions", self._list(decisions))
        yield from _section("Check", self._list(batch.checks, lambda it: code(it, 500)))
        yield from _section("Changes", self._files(batch.changes))
        costs = [
            (code(it.node), code(it.model), f"{it.spent.tokens.total:,}", dollars(it.spent))
            for it in cost_by_node(batch.runs)
        ]
        yield from _section(
            "Cost by agent", self._table(("Node", "Model", "Tokens", "Cost"), costs)
        )
        if batch.unread:
            yield f"The runs of {counted(batch.unread, 'item')} were not read for this report."
        yield _footer(f"Batch {code(batch.view.batch_id)}", progress.base)

    def _check(self, run: RunReport) -> Iterator[str]:
        if run.started.checks:
            yield self._list(run.started.checks, lambda it: code(it, 500))
        if run.on_base:
            yield f"- On the base: {run.on_base.check_result}"
        if run.judged:
            whose = "the patch" if run.tone == "good" else f"the patch of {code(run.judged.name)}"
            yield f"- With {whose}: **{run.judged.check_result}**"
        yield from (f"  - {self._finding(each)}" for each in run.findings)

    def _finding(self, finding: Finding) -> str:
        names = [code(name, 400) for name in finding.names[: min(self._rows, 10)]]
        more = [f"and {left:,} more"] if (left := finding.count - len(names)) else []
        return f"{finding.label}: {', '.join([*names, *more])}"

    def _files(self, changes: Changes | None) -> str:
        if changes is None or (summary := changes.summary) is None:
            return ""
        rows = [
            (
                " → ".join(code(path) for path in (file.old_path, file.path) if path),
                file.status,
                "binary" if file.binary else f"+{file.insertions:,} -{file.deletions:,}",
            )
            for file in summary.files
        ]
        return self._table(("File", "Change", "Lines"), rows, summary.files_changed)

    def _block(self, text: str, longest: int = 6_000, *, wrap: bool = False) -> str:
        text = cut(clean(text).strip("\n"), min(max(self._rows * 100, 500), longest))
        if wrap:  # GitHub does not wrap a code block
            text = "\n".join(
                textwrap.fill(line, 100, break_long_words=False, break_on_hyphens=False)
                for line in text.split("\n")
            )
        return text.strip() and f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"

    def _list(self, texts: Sequence[str], write: Callable[[str], str] = str) -> str:
        shown = [write(text) for text in texts[: min(self._rows, 30)]]
        more = [f"and {left:,} more"] if (left := len(texts) - len(shown)) else []
        return "\n".join(f"- {line}" for line in (*shown, *more))

    def _table(
        self, header: Sequence[str], rows: Sequence[Sequence[str]], total: int = 0, most: int = 0
    ) -> str:
        shown = rows[: most or self._rows]
        if not shown:
            return ""
        used = [index for index in range(len(header)) if any(row[index] for row in shown)]
        lines = [
            "| " + " | ".join(row[index].replace("|", "\\|") for index in used) + " |"
            for row in (header, ["---"] * len(header), *shown)
        ]
        left = max(total, len(rows)) - len(shown)
        return "\n".join(lines) + (f"\n\nAnd {left:,} more." if left else "")


def _section(heading: str, body: str) -> Iterable[str]:
    return (f"### {heading}", body) if body else ()


def _facts(
    changes: Changes | None, spent: Spend, seconds: float, caps: str = "", *, scripted: bool
) -> str:
    price = "cost unknown" if spent.usd is None else dollars(spent)
    changed = changes.summary.headline() if changes and changes.summary else ""
    facts = (
        changed or ("the patch is no longer stored" if changes else ""),
        f"{price} for {counted(spent.tokens.total, 'token')}" + (caps and f" (limit: {caps})"),
        duration(seconds),
        f"The model was scripted. {SCRIPTED}" * scripted,
    )
    # Two dollar signs on a line can start a formula, and two tildes a strikethrough.
    return re.sub(r"[$~]", r"\\\g<0>", " · ".join(filter(None, facts)))


def _diffstat(changes: Changes | None) -> str:
    if not (summary := changes and changes.summary):
        return ""
    return f"{counted(summary.files_changed, 'file')}, +{summary.insertions} -{summary.deletions}"


def _item(each: ItemReport) -> tuple[str, str, str]:
    return code(each.item.id), code(title(each.item.task, 80)), cost(each.spent)


def _passed(each: ItemReport) -> str:
    """What its last run's check and reviewer found, and its own check."""
    run = each.current
    tests = run.judged.evidence.tests if run and run.judged and run.judged.evidence else None
    met = len(run.review.criteria) if run and run.review else 0
    review = f"{met} {'criterion' if met == 1 else 'criteria'} met" if met else ""
    own = code(each.item.check or "", 60)
    return ", ".join(filter(None, (tests.headline() if tests else "", own, review)))


def _reply(each: ItemReport, width: int) -> str:
    replies = each.current.replies if each.current else []
    stored = each.state.output.content if each.state.output else ""
    return code(replies[0][1] if replies else stored, max(width, 20))


def _footer(what: str, base: Base | None) -> str:
    return what + (f", on the base {code(base.commit)}" if base and base.commit else "") + "."
