"""Standard output, which holds a command's result and nothing else."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TextIO

_reserved: list[TextIO] = []


@contextmanager
def reserving_stdout() -> Iterator[None]:
    """Send every `print` to stderr. `stdout()` still gives the real stream."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that is not UTF-8
    _reserved.append(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _reserved.pop().flush()


def stdout() -> TextIO:
    return _reserved[-1] if _reserved else sys.stdout


def say(text: str) -> None:
    print(text, file=stdout(), flush=True)
