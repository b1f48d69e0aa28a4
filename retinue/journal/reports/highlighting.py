"""A file's hunks as numbered and highlighted lines of HTML."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from markupsafe import Markup, escape
from pygments.lexer import Lexer
from pygments.lexers import TextLexer, get_lexer_for_filename
from pygments.token import Token, _TokenType
from pygments.util import ClassNotFound

from retinue.journal.reports.diffs import DiffFile
from retinue.repo.workspaces.hunks import Hunk

_MOST_HIGHLIGHTED = 600_000  # bytes on one page; it is slow, and makes the page slow to open
_PLAIN: Lexer = TextLexer(stripnl=False)
_CLASSES = {
    Token.Comment: "c",
    Token.Keyword: "k",
    Token.Operator.Word: "k",
    Token.String: "s",
    Token.Number: "n",
    Token.Name.Builtin: "n",
    Token.Name.Function: "f",
    Token.Name.Class: "f",
    Token.Name.Decorator: "f",
    Token.Name.Tag: "f",
}


@dataclass(frozen=True)
class DiffLine:
    kind: str  # add, del, same or hunk
    number: int | None  # in the old file for a deleted line, and otherwise in the new one
    html: Markup


class Highlighter:
    """One for each page. Files that come after its limit are shown with no highlighting."""

    def __init__(self) -> None:
        self._left = _MOST_HIGHLIGHTED

    def lines(self, shown: DiffFile) -> list[DiffLine]:
        path, lexer = PurePosixPath(shown.file.path), _PLAIN
        if (size := sum(len(line) for hunk in shown.hunks for line in hunk.lines)) <= self._left:
            self._left -= size
            lexer = _lexer(f"x{path.suffix}" if path.suffix else path.name)
        return [line for hunk in shown.hunks for line in _numbered(hunk, lexer)]


def _numbered(hunk: Hunk, lexer: Lexer) -> Iterator[DiffLine]:
    yield DiffLine("hunk", None, escape(hunk.header.decode()))
    old = enumerate(_highlighted(tuple(hunk.old), lexer), hunk.old_start)
    new = enumerate(_highlighted(tuple(hunk.new), lexer), hunk.new_start)
    for line in hunk.lines:
        if line.startswith(b"-"):
            yield DiffLine("del", *next(old))
        elif line.startswith(b"+"):
            yield DiffLine("add", *next(new))
        else:
            next(old)
            yield DiffLine("same", *next(new))
        if not line.endswith(b"\n"):
            yield DiffLine("hunk", None, escape("No newline at end of file"))


@functools.lru_cache(1000)  # the web page draws the same hunks again and again
def _highlighted(lines: tuple[bytes, ...], lexer: Lexer) -> list[Markup]:
    code = "".join(line.decode().removesuffix("\n") + "\n" for line in lines)
    tokens = list(lexer.get_tokens(code))
    if "".join(text for _, text in tokens) != code:  # a few lexers drop text
        tokens = [(Token.Text, code)]
    html = []
    for name, group in itertools.groupby(tokens, lambda each: _class(each[0])):
        parts = str(escape("".join(text for _, text in group))).split("\n")
        html.append("\n".join(f"<i class={name}>{p}</i>" if name and p else p for p in parts))
    return [Markup(line) for line in "".join(html).split("\n")]


@functools.cache
def _class(token: _TokenType) -> str:
    return _CLASSES.get(token) or (_class(token.parent) if token.parent else "")


@functools.cache
def _lexer(name: str) -> Lexer:
    try:
        return get_lexer_for_filename(name, stripnl=False)
    except ClassNotFound:
        return _PLAIN
