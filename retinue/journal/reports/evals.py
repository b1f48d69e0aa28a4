"""What an eval found, from the view model of its batch. `--json` prints these records."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import Literal

from retinue.core.payloads.cases import Case
from retinue.core.records.record import Record
from retinue.core.records.spend import Spend, Tokens
from retinue.journal.reports.batches import BatchReport, ItemReport
from retinue.journal.reports.text import spend_in_words

CaseStatus = Literal["accepted", "refused", "not-run", "unfinished"]
_STATUSES: dict[str, CaseStatus] = {
    "passed": "accepted",
    "failed": "refused",
    "needs-input": "refused",
    "skipped": "not-run",
    "dropped": "not-run",
}


class CaseResult(Record):
    """One past change. `solved` is None if its own tests cannot say."""

    commit: str
    title: str
    run_id: str | None
    status: CaseStatus
    accepted: bool
    solved: bool | None
    spent: Spend
    reason: str | None  # why it was refused, or was not run
    grading: str | None  # why it is not graded, or which tests say that it is not solved


class Totals(Record):
    """Counts of cases. The medians are of those that ran, and None if none did."""

    cases: int
    ran: int
    accepted: int
    graded: int
    solved: int
    accepted_not_solved: int
    solved_but_refused: int
    spent: Spend
    median_tokens: int | None
    median_usd: float | None


class EvalResult(Record):
    """`complete` means that every case has run, and has been graded if it can be."""

    eval_id: str
    upstream: bool
    complete: bool
    cases: tuple[CaseResult, ...]  # the oldest first
    totals: Totals


def eval_of(batch: BatchReport) -> EvalResult:
    cases, items = batch.view.backlog.cases, sorted(batch.items, key=lambda it: it.state.index)
    results = tuple(map(_case, cases, items))
    return EvalResult(
        eval_id=batch.name,
        upstream=any(case.upstream for case in cases),
        complete=all(
            _ran(result) and not (case.has_tests and item.state.needs_grade)
            for case, item, result in zip(cases, items, results, strict=True)
        ),
        cases=results,
        totals=_totals(results, batch.spent),
    )


def totals_of(batch: BatchReport) -> list[tuple[str, str]]:
    """For a report on any batch. Only an eval has some."""
    return list(in_words(eval_of(batch).totals)) if batch.view.backlog.cases else []


def in_words(totals: Totals) -> Iterator[tuple[str, str]]:
    """Each total with its label."""
    left = totals.cases - totals.ran
    yield (
        "Accepted",
        f"{totals.accepted:,} of {totals.ran:,}" + f" ({left:,} more have not run)" * bool(left),
    )
    if totals.graded:
        yield "Solved", f"{totals.solved:,} of the {totals.graded:,} that their own tests can grade"
        yield "Accepted but not solved", f"{totals.accepted_not_solved:,}"
        yield "Solved but refused", f"{totals.solved_but_refused:,}"
    else:
        yield "Solved", "unknown, since no case is graded"
    if totals.median_tokens is not None:
        usual = Spend(tokens=Tokens(input=totals.median_tokens), usd=totals.median_usd)
        yield "Cost of a ticket", f"{spend_in_words(usual)} (the median)"


def _case(case: Case, item: ItemReport) -> CaseResult:
    status, grade = _STATUSES.get(item.state.stage, "unfinished"), item.state.grade
    grading = "it has not been graded yet" if case.has_tests else "the change has no tests"
    return CaseResult(
        commit=case.commit,
        title=item.title,
        run_id=item.state.run_ids[-1] if item.state.run_ids else None,
        status=status,
        accepted=status == "accepted",
        solved=grade.solved if grade else None,
        spent=item.spent,
        reason=item.reason or None,
        grading=(grade.note or None) if grade else grading if case.graph else None,
    )


def _ran(case: CaseResult) -> bool:
    return case.status in ("accepted", "refused")


def _totals(cases: Sequence[CaseResult], spent: Spend) -> Totals:
    ran = [each.spent for each in cases if _ran(each)]
    prices = [each.usd for each in ran if each.usd is not None]
    return Totals(
        cases=len(cases),
        ran=len(ran),
        accepted=sum(each.accepted for each in cases),
        graded=sum(each.solved is not None for each in cases),
        solved=sum(each.solved is True for each in cases),
        accepted_not_solved=sum(each.accepted and each.solved is False for each in cases),
        solved_but_refused=sum(each.solved is True and not each.accepted for each in cases),
        spent=spent,
        median_tokens=round(median(each.tokens.total for each in ran)) if ran else None,
        median_usd=median(prices) if ran and len(prices) == len(ran) else None,
    )
