"""Reading a patch on the host: its diffstat, leftover conflicts and accidental damage."""

import asyncio
import base64
import codecs
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from retinue.core.payloads.patches import CONFLICTS_FOLDER, ChangedFile, PatchSummary
from retinue.core.records.record import BlobRef
from retinue.storage.blobs.store import BlobStore

_MOST_FILES = 50  # that a summary lists
_BINARY_LINES = 12  # enough to decompress the first bytes
_HEADER = b"diff --git "
_MARKER = re.compile(rb"(?:<{7,}|>{7,}) retinue/")  # merge.sh gives every branch this prefix


@dataclass
class FileDiff:
    """One file's part of a patch. The lines keep their endings."""

    path: str
    status: Literal["added", "modified", "deleted", "renamed"] = "modified"
    old_path: str | None = None
    binary: bool = False
    removed: list[bytes] = field(default_factory=list)
    added: list[bytes] = field(default_factory=list)
    context: list[bytes] = field(default_factory=list)
    literals: list[list[bytes]] = field(default_factory=list)  # how each binary side starts

    @property
    def bytes_added(self) -> int:
        """For a binary file: the size of its new content, or of what is new in it."""
        if self.literals:
            return int(self.literals[0][0].split()[1])
        return sum(map(len, self.added))


async def summarize(patch: BlobRef | None, blobs: BlobStore) -> PatchSummary:
    if patch is None:
        return PatchSummary()
    return await asyncio.to_thread(summary_of, await blobs.get(patch))


def summary_of(patch: bytes) -> PatchSummary:
    files: dict[str, ChangedFile] = {}
    unresolved = []
    for diff in file_diffs(patch):
        # Git writes a file that became a link, or the reverse, as a deletion and an addition.
        earlier = files.get(diff.path)
        files[diff.path] = ChangedFile(
            path=diff.path[:1000],
            status="modified" if earlier else diff.status,
            old_path=diff.old_path and diff.old_path[:1000],
            insertions=len(diff.added),
            deletions=len(diff.removed) + (earlier.deletions if earlier else 0),
            binary=diff.binary,
        )
        saved = diff.path.startswith(f"{CONFLICTS_FOLDER}/") and diff.status != "deleted"
        if saved or any(map(_MARKER.match, diff.added)):
            unresolved.append(diff.path[:200])
    return PatchSummary(
        files_changed=len(files),
        insertions=sum(file.insertions for file in files.values()),
        deletions=sum(file.deletions for file in files.values()),
        files=tuple(files.values())[:_MOST_FILES],
        unresolved=tuple(unresolved[:20]),
    )


def file_diffs(patch: bytes) -> Iterator[FileDiff]:
    """The files of a patch in git's format."""
    diff, in_hunks = None, False
    for line in io.BytesIO(patch):
        if line.startswith(_HEADER):
            if diff:
                yield diff
            # Unless the file is renamed, the header has the same name twice.
            names = line[len(_HEADER) :].removesuffix(b"\n")
            diff, in_hunks = FileDiff(unquoted(names[: len(names) // 2])[len("a/") :]), False
        elif diff and in_hunks:
            lines = {b"-": diff.removed, b"+": diff.added, b" ": diff.context}.get(line[:1])
            if lines is not None:
                lines.append(line[1:])
        elif diff:
            in_hunks = line.startswith(b"@@ ")
            _read_header_line(diff, line.removesuffix(b"\n"))
    if diff:
        yield diff


def _read_header_line(diff: FileDiff, line: bytes) -> None:
    if line.startswith(b"new file mode "):
        diff.status = "added"
    elif line.startswith(b"deleted file mode "):
        diff.status = "deleted"
    elif line.startswith(b"rename from "):
        diff.status, diff.old_path = "renamed", unquoted(line.removeprefix(b"rename from "))
    elif line.startswith(b"rename to "):
        diff.path = unquoted(line.removeprefix(b"rename to "))
    elif line == b"GIT binary patch":
        diff.binary = True
    elif line.startswith((b"literal ", b"delta ")):
        diff.literals.append([line])
    elif diff.literals and line and len(diff.literals[-1]) < _BINARY_LINES:
        diff.literals[-1].append(line)


def unquoted(name: bytes) -> str:
    """Git quotes a path with unusual characters, and writes its bytes as C escapes."""
    if name.startswith(b'"'):
        name = name[1:-1].decode("unicode_escape", "replace").encode("latin-1", "replace")
    return name.decode(errors="backslashreplace")


def changes_line_endings(diff: FileDiff) -> bool:
    """Whether most of the removed lines come back with only their ending changed."""
    removed, added = set(diff.removed), set(diff.added)
    converted = sum(_other_ending(line) in added for line in removed - added)
    return converted > 0 and 2 * converted >= len(removed)


def _other_ending(line: bytes) -> bytes:
    return line[:-2] + b"\n" if line.endswith(b"\r\n") else line[:-1] + b"\r\n"


def changes_encoding(diff: FileDiff) -> bool:
    if diff.status in ("added", "deleted"):
        return False
    if diff.binary:  # git takes UTF-16 for binary
        starts = [_first_bytes(lines[1:]) for lines in diff.literals if b"literal " in lines[0]]
        return len({start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) for start in starts}) > 1
    before, after = b"".join(diff.removed), b"".join(diff.added)
    if before.startswith(codecs.BOM_UTF8) != after.startswith(codecs.BOM_UTF8):
        return True
    if not _is_utf8(diff.context):  # the file has another encoding
        return not after.isascii() and _is_utf8(diff.added)
    if _is_utf8(diff.removed):
        return not before.isascii() and not _is_utf8(diff.added)
    # Bytes that were not UTF-8 were converted, replaced or dropped, in lines that otherwise stayed.
    kept = set(map(_ascii_part, diff.added))
    rewritten = any(_ascii_part(line) in kept for line in diff.removed if not line.isascii())
    return _is_utf8(diff.added) and (rewritten or not after.isascii())


def _first_bytes(lines: Sequence[bytes]) -> bytes:
    """Each line of a binary patch is a letter for its length, then deflated bytes in base 85."""
    try:
        deflated = b"".join(base64.b85decode(line[1:]) for line in lines)
        return zlib.decompressobj().decompress(deflated, 2)
    except (ValueError, zlib.error):
        return b""


def _ascii_part(line: bytes) -> str:
    return line.decode("ascii", "ignore").replace("?", "").strip()


def _is_utf8(lines: Sequence[bytes]) -> bool:
    try:
        b"".join(lines).decode()
    except UnicodeDecodeError:
        return False
    return True
