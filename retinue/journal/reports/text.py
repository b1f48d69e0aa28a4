"""Text and numbers as a report shows them."""

import re
from collections import deque
from typing import Generic, TypeVar

from retinue.core.graph.tokens import mask_tokens
from retinue.core.records.failure import Failure
from retinue.core.records.spend import Spend
from retinue.core.records.text import one_line, printable
from retinue.core.redaction import MASK, redact

T = TypeVar("T")

SCRIPTED = "No real model was called, and nothing was paid."


def clean(text: str) -> str:
    """With no secrets and no invisible characters. Clean first: a cut may split a secret."""
    return printable(mask_tokens(redact(text), MASK))


def title(task: str, width: int = 120) -> str:
    """Its first line, without the marks of a Markdown heading."""
    return one_line(re.sub(r"^#+\s", "", clean(task.strip().partition("\n")[0])), width)


def below_title(task: str) -> str:
    """What `title` leaves out. If the first line is too long for a title, that is all of it."""
    first, _, rest = task.strip().partition("\n")
    return rest.strip() if title(first) == title(first, len(first) + 1) else task


def gist(failure: Failure | None, width: int = 240) -> str:
    """A failure's first line and, if more follows, its last line."""
    if failure is None:
        return ""
    first, *rest = clean(f"{failure.message}\n{failure.output}").strip().split("\n")
    first += "." * bool(failure.output and "\n" not in failure.message)
    last = f" … {one_line(rest[-1], width // 3)}" if rest else ""
    return one_line(first, width - len(last)) + last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def dollars(spend: Spend) -> str:
    if spend.usd is None:
        return "unknown"
    return "~" * spend.estimated + f"${spend.usd:,.{4 if 0 < spend.usd < 0.1 else 2}f}"


def cost(spend: Spend) -> str:
    """In dollars, or in tokens for a model with no price."""
    if not spend.tokens.total:
        return "-"
    return counted(spend.tokens.total, "token") if spend.usd is None else dollars(spend)


def spend_in_words(spend: Spend) -> str:
    price = "cost unknown" if spend.usd is None else dollars(spend)
    cached = f", {cache_share(spend)}" if spend.cached_input else ""
    return f"{counted(spend.tokens.total, 'token')}, {price}{cached}"


def cache_share(spend: Spend) -> str:
    return f"{spend.cached_input / spend.tokens.input:.0%} of input read from cache"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{seconds:.{int(seconds < 10)}f}s"


class Excerpt(Generic[T]):
    """The start and the end of a sequence, within a size. Its last element is always kept."""

    def __init__(self, room: int) -> None:
        self.head: list[T] = []
        self.omitted = 0
        self._tail: deque[tuple[T, int]] = deque()
        self._head_room, self._room = room // 3, room

    def add(self, element: T, size: int) -> None:
        self._room -= size
        self._head_room -= size
        if self._head_room >= 0:
            self.head.append(element)
            return
        self._tail.append((element, size))
        while self._room < 0 and len(self._tail) > 1:
            self._room += self._tail.popleft()[1]
            self.omitted += 1

    @property
    def tail(self) -> list[T]:
        return [element for element, _ in self._tail]

    def __bool__(self) -> bool:
        return bool(self.head or self._tail)
