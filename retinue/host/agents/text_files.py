"""Reading and editing a text file without changing its encoding or its line endings."""

import codecs
import difflib
import re
from itertools import accumulate

_BY_BOM = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_NEWLINE = re.compile(r"\r?\n")
_SHOWN_LINES = 20
_COMPARED_LINES = 50_000
_COMPARED_WIDTH = 300


class ToolError(Exception):
    """The call cannot be carried out, for a reason that the agent can act on."""


def encoding_of(start: bytes, content: bytes, *, more: bool = False) -> str | None:
    """The encoding of `content`, a part of a file that begins with `start`. None if it is binary.

    `more` says that the file goes on. Text that is not Unicode is taken as Latin-1, in which every
    byte survives an edit.
    """
    if start[:2] in _BY_BOM:
        return _BY_BOM[start[:2]]
    if b"\0" in start[:8000]:  # git's rule
        return None
    try:
        # A part may begin and end in the middle of a character.
        whole = content if start.startswith(content[:4]) else content.lstrip(bytes(range(128, 192)))
        codecs.getincrementaldecoder("utf-8")().decode(whole, final=not more)
    except UnicodeDecodeError:
        return "latin-1"
    return "utf-8"


def edited(path: str, content: bytes, old: str, new: str) -> bytes:
    """`content` with `new` in place of the one `old`. LF and CRLF match each other."""
    if (encoding := encoding_of(content, content)) is None:
        raise ToolError(f"{path} is a binary file; change it with bash.")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        raise ToolError(f"{path} is not valid {encoding}; change it with bash.") from None
    start, end = _find(path, text, old)
    line_end = text.find("\n", start)
    if (line_end := line_end if line_end >= 0 else text.rfind("\n")) >= 0:
        new = _NEWLINE.sub("\r\n" if text.endswith("\r", 0, line_end) else "\n", new)
    try:
        return (text[:start] + new + text[end:]).encode(encoding)
    except UnicodeEncodeError as error:
        raise ToolError(
            f"{path} is not UTF-8, and {error.object[error.start]!r} cannot be written to it as "
            "Latin-1. Use an escape, or convert the file with iconv."
        ) from None


def _find(path: str, text: str, old: str) -> tuple[int, int]:
    """Where `old` is in `text`. The search is on a copy with LF line endings."""
    plain, old = text.replace("\r\n", "\n"), old.replace("\r\n", "\n")
    if (start := plain.find(old)) < 0:
        raise ToolError(f"`old` was not found in {path}.{_closest(plain, old)}")
    if (second := plain.find(old, start + 1)) >= 0:
        first_line, second_line = (plain.count("\n", 0, at) + 1 for at in (start, second))
        raise ToolError(
            f"`old` occurs more than once in {path}, first at lines {first_line} and "
            f"{second_line}. Add the text around it so that it occurs once."
        )

    def in_text(at: int) -> int:
        lines_before = text.split("\n", plain.count("\n", 0, at))[:-1]
        return at + sum(line.endswith("\r") for line in lines_before)

    return in_text(start), in_text(start + len(old))


def _closest(text: str, old: str) -> str:
    lines, wanted = text.split("\n"), old.strip("\n").split("\n")
    have = [line.strip()[:_COMPARED_WIDTH] for line in lines]
    sought = [line.strip()[:_COMPARED_WIDTH] for line in wanted]
    longest = max(sought, key=len)
    similar = difflib.get_close_matches(longest, set(have[:_COMPARED_LINES]), n=1, cutoff=0.5)
    # The run of lines that has the most text in common, ignoring indentation.
    known = {*sought, *similar}
    totals = [0, *accumulate(len(line) if line in known else 0 for line in have)]
    size = min(len(wanted), len(lines))
    best = max(range(len(lines) - size + 1), key=lambda at: totals[at + size] - totals[at])
    if totals[best + size] == totals[best]:
        return " Nothing like it is there; read the file again."
    shown = "\n".join(line[:1000] for line in lines[best : best + min(size, _SHOWN_LINES)])
    return f" The closest match is at line {best + 1}:\n{shown}"
