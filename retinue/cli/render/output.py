"""Results as people and programs read them. Agents' text is never taken for markup or escapes."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TextIO

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.text import Text

from retinue.cli.stdout import say, stdout
from retinue.core.records.model_access import access_error
from retinue.core.records.outcome import LedgerRow, Outcome, Winner
from retinue.core.records.spend import Spend
from retinue.core.records.text import one_line, printable

if TYPE_CHECKING:
    from retinue.journal.entries import Ruled

Attempts = Mapping[str, tuple[str, str]]  # the duration and the diffstat in words, by worker id


def print_json(value: object, *, indent: int | None = 2) -> None:
    say(json.dumps(to_jsonable_python(value), indent=indent))


def print_lines(*lines: str | Text) -> None:
    console = _console(stdout())
    for line in lines:
        if console.is_terminal:
            console.print(line if isinstance(line, Text) else plain(line))
        else:  # rich would turn tabs into spaces, and is slow for a long transcript
            say(printable(str(line)))


@functools.cache
def _console(stream: TextIO) -> Console:
    return Console(file=stream, soft_wrap=True)


def print_labelled(label: str, text: str, style: str) -> None:
    body = indented(text)
    print_lines(plain(f"{label}\n{body}" if "\n" in body else f"{label}{body[1:]}", style))


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows as lines, with their cells lined up."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def spend_in_words(spend: Spend) -> str:
    dollars = "cost unknown" if spend.usd is None else f"${spend.usd:,.4f}"
    text = f"{spend.tokens.total:,} tokens, {dollars}" + (" (in part estimated)" * spend.estimated)
    if spend.cached_input:
        text += f", {spend.cached_input / spend.tokens.input:.0%} of input read from cache"
    return text


def duration(seconds: float) -> str:
    minutes, seconds = divmod(max(int(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def print_outcome(
    outcome: Outcome,
    link: str | None,
    *,
    scripted: bool = False,
    approval_results: "Sequence[Ruled]" = (),
    attempts: Attempts | None = None,
    more: Sequence[str | Text] = (),
) -> None:
    """`more` goes below the ledger."""
    result = outcome.result
    if isinstance(result, Winner):
        head, body = plain(f"Winner: {result.worker_id}", "bold green"), result.out.content
    else:
        reason = ": ".join(filter(None, (result.reason, access_error(outcome))))
        head, body = plain(f"No winner: {reason}", "bold red"), result.detail
    print_lines(head, indented(body), "", *ledger_lines(outcome.ledger, attempts))
    print_lines(*approval_lines(approval_results), *more)
    print_lines(
        *(plain(f"Warning: {indented(warning).lstrip()}", "yellow") for warning in outcome.warnings)
    )
    print_lines(f"Run:   {outcome.run_id}", f"Spent: {spend_in_words(result.spent_total)}")
    if scripted:
        print_lines("Model: scripted. No real model was called, and nothing was paid.")
    if link:
        print_lines(f"Temporal UI: {link}")


def ledger_lines(ledger: Sequence[LedgerRow], attempts: Attempts | None = None) -> list[Text]:
    if not ledger:
        return []
    if all(row.edge.startswith("delegates:") for row in ledger):
        table = [("worker", "node", "status", "check", "spent"), *map(_spawn_cells, ledger)]
    else:
        table = [("worker", "edge", "to", "ending", "spent"), *map(_flow_cells, ledger)]
    if attempts:
        added = [attempts.get(row.worker_id or "", ("-", "-")) for row in ledger]
        table = [(*a, *b) for a, b in zip(table, [("took", "changes"), *added], strict=True)]
    header, *rows = columns(table)
    lines = [plain("Ledger", "bold"), plain(f"  {header}", "dim")]
    for row, line in zip(ledger, rows, strict=True):
        lines.append(plain(f"  {line}"))
        notes = (row.decision and row.decision.comment, row.reason, *row.warnings)
        lines += [plain(indented(note, 4), "yellow") for note in notes if note]
    return [*lines, Text()]


def _spawn_cells(row: LedgerRow) -> tuple[str, ...]:
    check = {True: "passed", False: "failed"}[bool(row.valid)] if row.status == "done" else "-"
    spent = spend_in_words(row.spent) if row.worker_id else "-"
    return row.worker_id or "-", row.to, row.status or "refused", check, spent


def _flow_cells(row: LedgerRow) -> tuple[str, ...]:
    ending: str = row.status or {"delivered": "-", "unpropagated": "refused"}.get(
        row.outcome, "failed"
    )
    if row.status == "done":
        ending = "valid" if row.valid else "invalid"
    if row.decision:
        ending = one_line(f"{row.decision.choice}, by {row.decision.by}")
    item = f"[{row.map.index}]" if row.map and row.map.index is not None else ""
    spent = spend_in_words(row.spent) if row.spent.tokens.total else "-"
    return row.worker_id or "-", row.edge, row.to + item, ending, spent


def approval_lines(approval_results: "Sequence[Ruled]") -> list[Text]:
    lines = []
    for each in approval_results:
        how = f"{'approved' if each.approved else 'denied'} by {each.by or 'someone'}"
        told = f"{each.worker_id} {each.tool}: {how}" + (each.reason and f": {each.reason}")
        lines.append(plain(f"  {one_line(told, 400)}"))
    return [plain("Approvals", "bold"), *lines, Text()] if lines else []


def indented(text: str, by: int = 2) -> str:
    """Indent an agent's text, so that it cannot be mistaken for Retinue's own output."""
    return "\n".join(line and " " * by + line for line in printable(text).strip("\n").split("\n"))
