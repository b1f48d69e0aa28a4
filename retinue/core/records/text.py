"""Text of any length, in a form that fits in history."""

import json
import re
from contextlib import suppress

from retinue.core.records.record import BlobRef, Record

MAX_INLINE_BYTES = 32_000  # of one reply or tool result that history holds and a model is shown
MAX_REASON_BYTES = 2_000  # bytes of a reason in the ledger

# Control characters, and those that reorder or hide text. The two joiners stay: some scripts and
# emoji need them.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff"
    r"\U000e0000-\U000e007f]"
)


class Text(Record):
    """`text` is cut in the middle if it is long, and `whole` then holds all of it."""

    text: str
    whole: BlobRef | None = None


def json_size(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def cut(text: str, limit: int = MAX_INLINE_BYTES) -> str:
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


def gist(arguments: str | BlobRef, width: int = 200) -> str:
    """A tool call's arguments on one line: its command or path, if it has one."""
    if isinstance(arguments, BlobRef):
        return f"{arguments.size:,} bytes of arguments"
    with suppress(ValueError, RecursionError):
        match json.loads(arguments):
            case {"command": str(text)} | {"path": str(text)}:
                return one_line(text, width)
    return one_line(arguments, width)


def printable(text: str) -> str:
    """`text` with its newlines and tabs kept, and every other control character escaped."""

    def spelt(found: re.Match[str]) -> str:
        return found[0] if found[0] in "\n\t" else found[0].encode("unicode_escape").decode()

    return _UNPRINTABLE.sub(spelt, text.replace("\r\n", "\n"))


def unfenced(reply: str) -> str:
    """A reply without the Markdown code fence that models like to put around JSON."""
    text = reply.strip()
    if text.startswith("```") and text.endswith("```"):
        return text.partition("\n")[2].removesuffix("```")
    return text


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that `text` cannot close."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"
