"""Reading a git patch as text, one page at a time."""

import re
from collections.abc import AsyncIterator

from retinue.core.records.text import json_size
from retinue.repo.workspaces.summary import unquoted

PAGE_BYTES = 14_000  # as JSON; a tool's result is escaped twice on its way to a model
_LINE_BYTES = 2_000


async def read_page(
    pieces: AsyncIterator[bytes], path: str | None, offset: int
) -> tuple[str, int | None]:
    """The lines from number `offset` on, and the offset of the next page if there is one."""
    page, size, number = list[str](), 0, 0
    async for line in _readable(pieces, path):
        if number >= offset:
            size += json_size(line)
            if size > PAGE_BYTES:
                return "".join(page), number
            page.append(line)
        number += 1
    return "".join(page), None


async def _readable(pieces: AsyncIterator[bytes], path: str | None) -> AsyncIterator[str]:
    """The lines for `path`, without the data of binary files."""
    shown = True
    async for line in _lines(pieces):
        if line.startswith(b"diff --git "):
            shown = path is None or _is_about(line, path)
        if shown:
            yield line.decode(errors="replace") + "\n"
        if line == b"GIT binary patch":
            shown = False


def _is_about(header: bytes, path: str) -> bool:
    names = " ".join(map(unquoted, re.findall(rb'"(?:\\.|[^"\\])*"|[^ ]+', header))) + " "
    wanted = path.removeprefix("./").rstrip("/")
    return any(f" {side}/{wanted}{end}" in names for side in "ab" for end in " /")


async def _lines(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    rest = b""
    async for piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        rest = rest[: _LINE_BYTES + 1]
        for line in lines:
            yield line if len(line) <= _LINE_BYTES else line[:_LINE_BYTES] + b" [line cut]"
