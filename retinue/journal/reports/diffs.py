"""A patch, cleaned and cut to fit a page."""

from dataclasses import dataclass, field

from retinue.core.payloads.patches import ChangedFile, PatchSummary
from retinue.core.payloads.workspace import Base
from retinue.core.records.record import BlobRef
from retinue.journal.reports.text import clean
from retinue.repo.workspaces.diffs import Diffs
from retinue.repo.workspaces.git import GitFailed
from retinue.repo.workspaces.hunks import Hunk, hunks_in, sections
from retinue.repo.workspaces.summary import summary_of
from retinue.storage.blobs.store import BlobMissing

_LONGEST_DIFF = 400_000  # characters
_LONGEST_LINE = 1_000
_MOST_FILES = 300
_LINE_OVERHEAD = 20  # so that many short lines also use up the room


@dataclass
class DiffFile:
    """One changed file in a parsed patch."""

    file: ChangedFile
    mode: str  # such as "100644 → 100755", if it changed
    hunks: list[Hunk] = field(default_factory=list)
    omitted: int = 0  # lines


@dataclass(frozen=True)
class Diff:
    """A patch, parsed and shortened for display."""

    files: list[DiffFile]
    omitted: int  # files


@dataclass
class Changes:
    """A patch. `summary` is None if the blob store no longer has it, or its base."""

    summary: PatchSummary | None
    diff: Diff | None = None


async def read_changes(
    diffs: Diffs, base: Base | None, old: BlobRef | None, new: BlobRef | None, room: int
) -> Changes:
    """With no `room`, it has only the summary."""
    try:
        if not room:
            return Changes(await diffs.summary(base, old, new))
        patch = await diffs.between(base, old, new)
    except (BlobMissing, GitFailed):
        return Changes(None)
    return Changes(summary_of(patch), read_diff(patch, min(room, _LONGEST_DIFF)))


def read_diff(patch: bytes, room: int) -> Diff:
    """At most about `room` characters of it. Small files come whole, and large ones are cut."""
    every = sections(patch)
    shown = every[: min(_MOST_FILES, max(room // 200, 1))]
    files: dict[int, DiffFile] = {}
    for index, section in sorted(enumerate(shown), key=lambda each: len(each[1])):
        files[index], used = _read_file(section, room // (len(shown) - len(files)))
        room -= used
    return Diff([files[index] for index in sorted(files)], len(every) - len(shown))


def _read_file(section: bytes, room: int) -> tuple[DiffFile, int]:
    header = section.partition(b"\n@@")[0].split(b"\n", 3)[1:3]
    modes = [line[9:].decode() for line in header if line.startswith((b"old mode ", b"new mode "))]
    shown, used = DiffFile(summary_of(section).files[0], " → ".join(modes)), 0
    # Redacted as a whole, since a secret may have several lines.
    for hunk in hunks_in(clean(section.decode(errors="backslashreplace")).encode()):
        kept = []
        for line in hunk.lines:
            if used >= room:
                break
            kept.append(_shortened(line))
            used += len(kept[-1]) + _LINE_OVERHEAD
        shown.omitted += len(hunk.lines) - len(kept)
        if kept:
            hunk.lines = kept
            shown.hunks.append(hunk)
    return shown, used


def _shortened(line: bytes) -> bytes:
    text = line.decode()
    return line if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}…\n".encode()
