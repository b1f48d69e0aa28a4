"""Results as people and programs read them. Agents' text is never taken for markup or escapes."""

import json
import textwrap
from collections.abc import Sequence

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.text import Text

from retinue.cli.stdout import say, stdout
from retinue.graph.outcome import LedgerRow, Outcome, Winner
from retinue.graph.spend import Spend
from retinue.graph.text import printable


def print_json(value: object) -> None:
    say(json.dumps(to_jsonable_python(value), indent=2))


def print_lines(*lines: str | Text) -> None:
    console = Console(file=stdout(), soft_wrap=True)
    for line in lines:
        console.print(line if isinstance(line, Text) else plain(line))


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows as lines, with their cells lined up."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def spend_in_words(spend: Spend) -> str:
    dollars = "cost unknown" if spend.usd is None else f"${spend.usd:,.4f}"
    return f"{spend.tokens.total:,} tokens, {dollars}" + (" (in part estimated)" * spend.estimated)


def print_outcome(outcome: Outcome, link: str | None, *, scripted: bool = False) -> None:
    result = outcome.result
    if isinstance(result, Winner):
        head, body = plain(f"Winner: {result.worker_id}", "bold green"), result.out.content
    else:
        head, body = plain(f"No winner: {result.reason}", "bold red"), result.detail
    print_lines(head, _indented(body), "", *ledger_lines(outcome.ledger))
    print_lines(*(plain(f"Warning: {warning}", "yellow") for warning in outcome.warnings))
    print_lines(f"Run:   {outcome.run_id}", f"Spent: {spend_in_words(result.spent_total)}")
    if scripted:
        print_lines("Model: scripted. No real model was called, and nothing was paid.")
    if link:
        print_lines(f"Temporal UI: {link}")


def ledger_lines(ledger: Sequence[LedgerRow]) -> list[Text]:
    if not ledger:
        return []
    cells = [
        (
            row.worker_id or "-",
            row.edge,
            row.status or "refused",
            {True: "passed", False: "failed"}[bool(row.valid)] if row.status == "done" else "-",
            spend_in_words(row.spent) if row.worker_id else "-",
        )
        for row in ledger
    ]
    header, *rows = columns([("worker", "edge", "status", "check", "spent"), *cells])
    lines = [plain("Ledger", "bold"), plain(f"  {header}", "dim")]
    for row, line in zip(ledger, rows, strict=True):
        lines.append(plain(f"  {line}"))
        lines += [
            plain(_indented(note, 4), "yellow") for note in (row.reason, *row.warnings) if note
        ]
    return [*lines, Text()]


def _indented(text: str, by: int = 2) -> str:
    """So that nothing an agent wrote can pass for a line of ours."""
    return textwrap.indent(printable(text).strip("\n"), " " * by)
