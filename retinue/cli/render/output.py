"""Results as people and programs read them. Agents' text is never taken for markup or escapes."""

import functools
import json
from collections.abc import Sequence
from typing import TextIO

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.text import Text

from retinue.cli.stdout import say, stdout
from retinue.core.records.text import printable

STYLES = {"good": "green", "bad": "red", "warn": "yellow", "plain": ""}  # by the view model's tone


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


def size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def indented(text: str, by: int = 2) -> str:
    """Indent an agent's text, so that it cannot be mistaken for Retinue's own output."""
    return "\n".join(line and " " * by + line for line in printable(text).strip("\n").split("\n"))
