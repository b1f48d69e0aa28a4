"""The view model of a run, an item or a batch, as a terminal shows it."""

import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence

from rich.text import Text

from retinue.cli.render import tree
from retinue.cli.render.evaluation import eval_lines
from retinue.cli.render.output import STYLES, columns, indented, plain, print_lines
from retinue.core.records.model_access import access_error
from retinue.core.records.outcome import LedgerRow
from retinue.core.records.text import cut, one_line
from retinue.core.redaction import redact
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.journal.reports.attempts import Attempt, Finding
from retinue.journal.reports.batches import BatchReport, ItemReport, Report
from retinue.journal.reports.diffs import Changes
from retinue.journal.reports.evals import eval_of
from retinue.journal.reports.needs import Need
from retinue.journal.reports.runs import RunReport
from retinue.journal.reports.steps import Step
from retinue.journal.reports.text import SCRIPTED, duration, gist, spend_in_words
from retinue.runtime.client.batch_handle import Batch
from retinue.runtime.client.reports import Reports
from retinue.runtime.client.run_handle import Run

Lines = Iterator[str | Text]

_MOST_NEEDS = 20  # of a batch. Its table names the others


async def print_result(settings: Settings, work: Run | Batch) -> None:
    """For a run or a batch that this command has followed."""
    print_report(await Reports(Home(settings), work.temporal).of(work.id, None), work.link)


def print_report(report: Report, link: str | None) -> None:
    if isinstance(report, BatchReport):
        print_lines(*_batch(report))
    else:
        print_lines(*(_item(report) if isinstance(report, ItemReport) else _run(report)))
    if link:
        print_lines(f"Temporal UI: {link}")
    failed = [] if isinstance(report, BatchReport) else filter(_has_ended, report.needs)
    if steps := [*(step for need in failed for step in need.steps), *report.steps]:
        print_lines("", plain("Next", "bold"), *_steps(steps))


def batch_headline(batch: BatchReport) -> Text:
    others = (f", {n} {status}" for status, _, n in batch.counts if status != batch.good_status)
    return plain(batch.tally + "".join(others), f"bold {STYLES[batch.tone]}")


def item_table(
    items: Sequence[ItemReport], *, reasons: bool, explained: Collection[str] = ()
) -> list[Text]:
    """`explained` names the items whose reasons are printed elsewhere."""
    cells = [
        (
            each.item.id,
            each.status,
            str(len(each.state.run_ids) or "-"),
            spend_in_words(each.spent) if each.spent.tokens.total else "-",
            one_line(each.title, 60),
        )
        for each in items
    ]
    header, *rows = columns([("item", "status", "runs", "spent", "task"), *cells])
    lines = [plain(f"  {header}", "dim")]
    for each, row in zip(items, rows, strict=True):
        lines.append(plain(f"  {row}", "dim" if each.status == "waiting" else STYLES[each.tone]))
        notes = [each.reason] if reasons and each.reason and each.name not in explained else []
        for need in each.sent_back if reasons and each.tone == "good" else ():
            notes.append(f"Sent back earlier. {need.title}: {one_line(need.text, 200)}")
        lines += [plain(indented(note, 4), "dim") for note in notes]
    return lines


def spend_line(batch: BatchReport) -> str:
    return f"Spent: {spend_in_words(batch.spent)}" + (batch.caps and f", of at most {batch.caps}")


def _run(run: RunReport) -> Lines:
    view = run.view
    if run.winner:
        yield plain(f"Winner: {run.winner.worker_id}", "bold green")
    elif view.ended:
        error = view.outcome and access_error(view.outcome)
        yield plain(run.verdict + (f": {error}" if error else ""), f"bold {STYLES[run.tone]}")
    yield from _replies(run)
    for need in run.needs:
        yield from _need(need, with_steps=not _has_ended(need))
    yield from _work(run, run.changes if run.winner else None)
    yield from _warnings(run.warnings)
    yield f"Run:   {run.name}"
    yield from [f"Base:  {view.pinned.commit}"] if view.pinned and view.pinned.commit else []
    yield f"Spent: {spend_in_words(view.spent)}"
    yield from _scripted(view.scripted)


def _item(item: ItemReport) -> Lines:
    yield plain(f"{item.name}: {item.status}: {item.title}", f"bold {STYLES[item.tone]}")
    yield from [indented(item.reason)] if item.reason and not item.problem else []
    yield from _replies(item.current) if item.current else [""]
    for need in item.needs:
        yield from _need(need, with_steps=not _has_ended(need))
    yield from _work(item.current, item.changes) if item.current else []
    for need in item.sent_back:
        yield from _need(need, f"Sent back after {need.name}: ", with_steps=False)
    for run in (each for each in item.runs if each is not item.current):
        yield from _ledger(run, f"Ledger of {run.name}, which is superseded")
    yield from _warnings(item.warnings)
    yield f"Run:   {item.state.run_ids[-1] if item.state.run_ids else 'none yet'}"
    yield f"Spent: {spend_in_words(item.spent)}"
    yield from _scripted(item.scripted)


def _batch(batch: BatchReport) -> Lines:
    base, needs = batch.view.progress.base, batch.needs
    if batch.view.backlog.cases:
        yield from _eval(batch)
        return
    yield from (batch_headline(batch), "")
    items = sorted(batch.items, key=lambda each: each.state.index)
    yield from item_table(items, reasons=True, explained={it.name for it in needs[:_MOST_NEEDS]})
    yield ""
    for need in needs[:_MOST_NEEDS]:
        yield from _need(need, f"{need.name}: ", with_steps=True, longest=600)
    if left := len(needs[_MOST_NEEDS:]):
        yield from (f"And {left:,} more that need a person.", "")
    yield from _findings(batch.findings, "")
    yield from _decisions(batch.decisions)
    of_items = (f"{it.item.id}: {text}" for it in batch.items for text in batch.warnings_of(it))
    yield from _warnings([*batch.warnings, *of_items][: _MOST_NEEDS * 2])
    yield f"Batch: {batch.name} ({batch.view.ended or 'running'})"
    yield from [f"Base:  {base.commit}"] if base and base.commit else []
    yield spend_line(batch)
    yield from _scripted(batch.scripted)


def _eval(batch: BatchReport) -> Lines:
    yield from eval_lines(eval_of(batch))
    for need in (each for each in batch.needs if each.kind == "waiting"):
        yield from _need(need, with_steps=True)
    yield f"Eval:  {batch.name} ({batch.view.ended or 'running'})"
    yield spend_line(batch)
    yield from _scripted(batch.scripted)


def _has_ended(need: Need) -> bool:
    """The steps of such a need are printed last, where the eye is when a run ends."""
    return need.kind in ("question", "rejection", "failure")


def _need(need: Need, before: str = "", *, with_steps: bool, longest: int = 8_000) -> Lines:
    yield plain(one_line(before + need.heading, 500), f"bold {STYLES[need.tone]}")
    if need.text.strip():
        yield indented(cut(redact(need.text), longest * 2))
    if need.output.strip():
        whole = need.kind == "approval"
        yield indented(need.output if whole else cut(redact(need.output), longest), 4)
    for label, text in need.details:
        yield f"  {label}: {indented(redact(text), 4).lstrip()}"
    yield from _changes(need.changes)
    yield from _steps(need.steps) if with_steps else ()
    yield ""


def _steps(steps: Sequence[Step]) -> Lines:
    rows = columns([(step.command, step.about and f"# {step.about}") for step in steps])
    return (f"  {row}" for row in rows)


def _replies(run: RunReport) -> Lines:
    replies = run.replies
    for node, text in replies:
        yield from [plain(f"  {node} reported:", "dim")] if replies[1:] else []
        yield indented(redact(text), 4 if replies[1:] else 2)
    yield from [""] if run.view.ended else []


def _work(run: RunReport, changes: Changes | None) -> Lines:
    view, lead = run.view, run.view.lead
    if not view.ended:
        width = shutil.get_terminal_size((200, 0)).columns
        yield from tree.draw(view, width, len(view.workers) + 10, approvals=False)
        yield ""
    if (review := run.review) and review.approved:
        yield Text.assemble(("Review", "bold"), "  approved")
        for each in review.criteria:
            evidence = each.evidence and f" ({one_line(each.evidence, 300)})"
            yield f"  {'met' if each.met else 'not met'}: {one_line(each.text, 400)}{evidence}"
        yield ""
    if run.judged or run.findings or changes:
        result = f"  {run.judged.check_result}" if run.judged else ""
        yield Text.assemble(("Check" if result else "Changes", "bold"), result)
        yield from _findings(run.findings, "  ")
        yield from _changes(changes)
        yield ""
    yield from _ledger(run, "Ledger")
    if view.ended and view.shared_sandboxes:
        yield from tree.shared_sandboxes(view)
        yield ""
    yield from _decisions([each for each in run.decisions if each[0] != "Not started"])
    if lead.node:
        yield Text.assemble(("Lead", "bold"), f"  {spend_in_words(lead.spent)}")
        said = lead.last_message.strip()
        yield from [indented(cut(redact(said), 4000)), ""] if said else [""]


def _changes(changes: Changes | None) -> Lines:
    if changes and changes.summary:
        yield indented(changes.summary.text(50))


def _findings(findings: Iterable[Finding], indent: str) -> Lines:
    for each in findings:
        names = ", ".join(each.names) + (f" and {each.more:,} more" if each.more else "")
        yield plain(f"{indent}{each.label}: {one_line(names, 1000)}", STYLES[each.tone])


def _ledger(run: RunReport, heading: str) -> Lines:
    if not (ledger := run.view.ledger):
        return
    attempts = {each.agent.worker_id: each for each in run.attempts}
    cells = [_cells(row, attempts.get(row.worker_id or "")) for row in ledger]
    names = ("worker", "edge", "to", "ending", "spent", "took", "changes")
    first = 2 if all(row.edge.startswith("delegates:") for row in ledger) else 1
    header, *rows = columns([(row[0], *row[first:]) for row in (names, *cells)])
    yield from (plain(heading, "bold"), plain(f"  {header}", "dim"))
    for row, line in zip(ledger, rows, strict=True):
        yield f"  {line}"
        attempt = attempts.get(row.worker_id or "")
        why = gist(attempt.failure, 400) if attempt else row.reason
        why = "its edge allows no more attempts" if row.failure_kind == "edge-cap" else why
        yield from (plain(indented(note, 4), "yellow") for note in (why, *row.warnings) if note)
    yield ""


def _cells(row: LedgerRow, attempt: Attempt | None) -> tuple[str, ...]:
    ending = attempt.status if attempt else row.status
    ending = ending or {"delivered": "-", "unpropagated": "refused"}.get(row.outcome, "failed")
    if row.decision:
        ending = one_line(f"{row.decision.choice}, by {row.decision.by}")
    summary = attempt.changes.summary if attempt and attempt.changes else None
    return (
        row.worker_id or "-",
        row.edge,
        row.to + (f"[{row.map.index}]" if row.map and row.map.index is not None else ""),
        ending,
        spend_in_words(row.spent) if row.spent.tokens.total else "-",
        duration(attempt.seconds) if attempt else "-",
        summary.headline() if summary else "-",
    )


def _decisions(decisions: Sequence[tuple[str, str]]) -> Lines:
    if decisions:
        yield plain("Decisions", "bold")
        yield from (*(f"  {what}: {one_line(text, 400)}" for what, text in decisions), "")


def _warnings(texts: Iterable[str]) -> Lines:
    return (plain(f"Warning: {indented(text).lstrip()}", "yellow") for text in texts)


def _scripted(scripted: bool) -> list[str]:
    return [f"Model: scripted. {SCRIPTED}"] if scripted else []
