"""An eval's result, as a terminal shows it."""

from collections.abc import Iterator

from rich.text import Text

from retinue.cli.render.output import columns, indented, plain
from retinue.core.records.text import one_line
from retinue.journal.reports.evals import CaseResult, EvalResult, in_words
from retinue.journal.reports.text import spend_in_words

_SOLVED = {True: "solved", False: "not solved", None: "not graded"}


def eval_lines(result: EvalResult) -> Iterator[str | Text]:
    header, *rows = columns(
        [("case", "verdict", "its tests", "spent", "change"), *map(_cells, result.cases)]
    )
    yield plain(f"  {header}", "dim")
    for case, row in zip(result.cases, rows, strict=True):
        is_good = case.accepted and case.solved is not False
        yield plain(f"  {row}", "green" if is_good else "yellow")
        notes = (case.reason, case.grading if case.solved is False else None)
        yield from (plain(indented(one_line(note, 300), 4), "dim") for note in notes if note)
    yield ""
    yield from (plain(line, "bold") for line in columns(list(in_words(result.totals))))
    yield ""


def _cells(case: CaseResult) -> tuple[str, ...]:
    return (
        case.commit[:12],
        case.status.replace("-", " "),
        _SOLVED[case.solved],
        spend_in_words(case.spent) if case.spent.tokens.total else "-",
        one_line(case.title, 60),
    )
