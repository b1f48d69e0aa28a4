"""Text of any length, in a form that fits in history."""

import json
import re

from retinue.graph.record import BlobRef, Record

SHOWN = 32_000  # bytes of one reply or tool result that history holds and a model is shown
REASON = 2_000  # bytes of a reason in the ledger

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Text(Record):
    """`text` is cut in the middle if it is long, and `whole` then holds all of it."""

    text: str
    whole: BlobRef | None = None


def json_size(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def cut(text: str, limit: int = SHOWN) -> str:
    """Drop the middle of `text`, and say so, until it takes at most `limit` bytes as JSON."""
    if len(text) <= limit and json_size(text) <= limit:
        return text
    keep = min(limit - 60, len(text)) // 2
    while keep > 0:
        shorter = f"{text[:keep]}\n[... {len(text) - 2 * keep} characters cut ...]\n{text[-keep:]}"
        if json_size(shorter) <= limit:
            return shorter
        keep = keep * 9 // 10
    return f"[... {len(text)} characters cut ...]"


def one_line(text: str, width: int = 80) -> str:
    """The start of `text`, with nothing in it that could move a cursor or break a line."""
    line = " ".join(_UNPRINTABLE.sub(" ", text[: width * 20]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def printable(text: str) -> str:
    """`text` with its lines and tabs, and every other control character spelt out."""

    def spelt(found: re.Match[str]) -> str:
        return found[0] if found[0] in "\n\t" else found[0].encode("unicode_escape").decode()

    return _UNPRINTABLE.sub(spelt, text.replace("\r\n", "\n"))
