"""A report as GitHub's Markdown.

All text that is not Retinue's own is in a code span or a fenced block. There, GitHub makes no
mention, link, closing keyword or HTML of it.
"""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence

from retinue.core.payloads.checks import Evidence
from retinue.core.payloads.workspace import Base
from retinue.core.records.failure import stored_failure
from retinue.core.records.spend import Spend
from retinue.core.records.text import cut, one_line
from retinue.journal.reports.batches import BatchReport, ItemReport
from retinue.journal.reports.evidence import check_result, named_tests
from retinue.journal.reports.runs import Changes, RunReport, Tone, cost_by_node
from retinue.journal.reports.text import clean, cost, counted, dollars, duration, gist, title

# GitHub takes 65,536 characters in a pull request's body. The rest is left for the user's own.
MOST_BYTES = 60_000

_MARKS: dict[Tone, str] = {"good": "✅", "bad": "❌", "warn": "⚠️", "plain": "⏳"}


def markdown_of(report: RunReport | BatchReport) -> str:
    """Its lists and blocks are shortened until it fits."""
    rows = 500
    while True:
        page = _Page(rows)
        parts = page.batch(report) if isinstance(report, BatchReport) else page.run(report)
        text = "\n\n".join(filter(None, parts)) + "\n"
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

    def run(self, run: RunReport) -> Iterator[str]:
        view = run.view
        yield f"## {_MARKS[run.tone]} {run.verdict}"
        yield _facts(run.changes, view.spent, run.seconds)
        yield self._block(run.detail)
        yield from _section("Warnings", self._list(run.warnings, lambda it: code(it, 600)))
        yield from _section("Task", self._block(run.started.task, wrap=True))
        if follows := run.started.follows:
            how = "come on top of" if follows.accepted else "include"
            yield f"The changes {how} the work of {code(follows.worker_id)}, whose task was:"
            yield self._block(follows.task, wrap=True)
        for node, reply in run.replies:
            yield from _section(f"Report of {code(node)}", self._block(reply, wrap=True))
        yield from _section("Check", "\n".join(self._check(run)))
        yield from _section("Changes", self._files(run.changes))
        decisions = [f"{what}: {code(text, 400)}" for what, text in run.decisions]
        yield from _section("Decisions", self._list(decisions))
        attempts = [
            (
                " ".join(map(code, dict.fromkeys([each.name, each.agent.node]))),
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
        yield _footer(f"Run {code(view.run_id)}", view.pinned)

    def batch(self, batch: BatchReport) -> Iterator[str]:
        progress = batch.view.progress
        yield f"## {_MARKS[batch.tone]} {batch.verdict}"
        yield _facts(batch.changes, progress.spent, batch.seconds, batch.caps)
        warnings = [code(text, 600) for text in batch.warnings]
        for each in batch.items:
            warnings += [f"{code(each.item.id)}: {code(text, 300)}" for text in each.warnings]
        yield from _section("Warnings", self._list(warnings))
        good = [each for each in batch.items if each.tone == "good"]
        word = "landed" if progress.merge else "passed"
        others = [each for each in batch.items if each.tone != "good"]
        rows = [
            (
                *_item(each),
                str(each.state.stage),
                code(gist(stored_failure(each.state.reason or ""), 200)),
            )
            for each in others[: self._rows]
        ]
        header = ("Item", "Task", "Cost", "Status", "Reason")
        yield from _section(f"Not {word}", self._table(header, rows, len(others)))
        rows = [(*_item(it), _diffstat(it.changes), _passed(it)) for it in good[: self._rows]]
        header = ("Item", "Task", "Cost", "Changes", "Check")
        yield from _section(word.title(), self._table(header, rows, len(good)))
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
            yield f"- On the base: {check_result(run.on_base)}"
        if run.judged and run.judged.evidence:
            whose = "the patch" if run.tone == "good" else f"the patch of {code(run.judged.name)}"
            yield f"- With {whose}: **{check_result(run.judged)}**"
            yield from self._tests(run.judged.evidence)

    def _tests(self, evidence: Evidence) -> Iterator[str]:
        for label, _, tests in named_tests(evidence):
            names = [code(name) for name in tests.first[: min(self._rows, 10)]]
            more = [f"and {left:,} more"] if (left := tests.count - len(names)) else []
            yield f"  - {label}: {', '.join([*names, *more])}"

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

    def _block(self, text: str, *, wrap: bool = False) -> str:
        text = cut(clean(text).strip("\n"), min(max(self._rows * 100, 500), 6_000))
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

    def _table(self, header: Sequence[str], rows: Sequence[Sequence[str]], total: int = 0) -> str:
        shown = rows[: self._rows]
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


def _facts(changes: Changes | None, spent: Spend, seconds: float, caps: str = "") -> str:
    price = "cost unknown" if spent.usd is None else dollars(spent)
    changed = changes.summary.headline() if changes and changes.summary else ""
    facts = (
        changed or ("the patch is no longer stored" if changes else ""),
        f"{price} for {counted(spent.tokens.total, 'token')}" + (caps and f" (limit: {caps})"),
        duration(seconds),
    )
    # Two dollar signs on a line can start a formula, and two tildes a strikethrough.
    return re.sub(r"[$~]", r"\\\g<0>", " · ".join(filter(None, facts)))


def _diffstat(changes: Changes | None) -> str:
    if not (summary := changes and changes.summary):
        return ""
    return f"{counted(summary.files_changed, 'file')}, +{summary.insertions} -{summary.deletions}"


def _item(each: ItemReport) -> tuple[str, str, str]:
    return code(each.item.id), code(title(each.item.task, 80)), cost(each.state.spent)


def _passed(each: ItemReport) -> str:
    """What its last run's check found, and its own check."""
    judged = each.runs[-1].judged if each.runs else None
    tests = judged.evidence.tests if judged and judged.evidence else None
    own = code(each.item.check or "", 60)
    return ", ".join(filter(None, (tests.headline() if tests else "", own)))


def _footer(what: str, base: Base | None) -> str:
    return what + (f", on the base {code(base.commit)}" if base and base.commit else "") + "."
