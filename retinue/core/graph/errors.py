"""What is wrong with a graph, and where."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice

from retinue.core.errors import BadInput

JsonPath = tuple[str | int, ...]

_MOST_LISTED = 50
_BARE_KEY = re.compile(r"[\w$-]{1,80}")


@dataclass(frozen=True)
class Problem:
    """One sentence, whose subject is `path`. An empty path means the whole graph."""

    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path or 'the graph'} {self.message}"


class InvalidGraph(BadInput):
    """Every problem that was found in a graph. `source` names the file that it came from."""

    def __init__(self, problems: Iterable[Problem], source: str = "The graph") -> None:
        self.problems = tuple(problems)
        self.source = source
        super().__init__(self.problems, source)

    def __str__(self) -> str:
        count = len(self.problems)
        lines = [f"{self.source} has {count} {'problem' if count == 1 else 'problems'}:"]
        lines += [f"  {problem}" for problem in self.problems[:_MOST_LISTED]]
        if count > _MOST_LISTED:
            lines.append(f"  and {count - _MOST_LISTED} more")
        return "\n".join(escaped(line, 600) for line in lines)


def problem_at(steps: JsonPath, message: str) -> Problem:
    path = "".join(
        f".{step}" if isinstance(step, str) and _BARE_KEY.fullmatch(step) else f"[{quoted(step)}]"
        for step in steps
    )
    return Problem(path.removeprefix("."), message)


def escaped(text: str, longest: int) -> str:
    """The start of `text`, with line breaks and control characters written as escapes."""
    if len(text) > longest:
        text = text[:longest] + "..."
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def quoted(value: object) -> str:
    return escaped(json.dumps(value, ensure_ascii=False), 80)


def listed(names: Iterable[str]) -> str:
    shown = sorted(names)
    return ", ".join(map(quoted, shown[:12])) + (", ..." if len(shown) > 12 else "")


def nearest(name: str, known: Iterable[str]) -> str:
    """A hint to append to a message: ` Did you mean "x"?`, or nothing when no name is close."""
    wanted = name[:80].casefold()
    by_folded = {other[:80].casefold(): other for other in sorted(islice(known, 512))}
    # difflib is slow, and workflow code calls this, so it sees only the likeliest names.
    letters = set(wanted)
    likely = sorted(by_folded, key=lambda other: len(letters.symmetric_difference(other)))[:16]
    close = get_close_matches(wanted, likely, n=1)
    return f" Did you mean {quoted(by_folded[close[0]])}?" if close else ""
