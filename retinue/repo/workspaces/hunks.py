"""The hunks of a patch, and the difference between two patches against the same base."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from retinue.repo.workspaces.summary import FileDiff, file_diffs

_FILE = b"diff --git "
_RANGES = re.compile(rb"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
_NO_NEWLINE = b"\n\\ No newline at end of file\n"


@dataclass
class Hunk:
    """Each line starts with its sign. Only a file's last line can lack a newline."""

    header: bytes
    old_start: int
    new_start: int
    lines: list[bytes] = field(default_factory=list)

    @property
    def old(self) -> list[bytes]:
        return [line[1:] for line in self.lines if not line.startswith(b"+")]

    @property
    def new(self) -> list[bytes]:
        return [line[1:] for line in self.lines if not line.startswith(b"-")]


def sections(patch: bytes) -> list[bytes]:
    """One for each file."""
    parts = (b"\n" + patch.removesuffix(b"\n")).split(b"\n" + _FILE)[1:]
    return [_FILE + part + b"\n" for part in parts]


def hunks_in(section: bytes) -> list[Hunk]:
    hunks: list[Hunk] = []
    for line in io.BytesIO(section):
        if ranges := _RANGES.match(line):
            hunks.append(Hunk(line.rstrip(), max(int(ranges[1]), 1), max(int(ranges[2]), 1)))
        elif hunks and line.startswith(b"\\"):
            hunks[-1].lines[-1] = hunks[-1].lines[-1].removesuffix(b"\n")
        elif hunks:
            hunks[-1].lines.append(line)
    return hunks


def interdiff(old: bytes, new: bytes) -> bytes:
    """What changes from the base with `old` to the base with `new`. It needs no repository.

    The result is for reading and counting. It is not meant for `git apply`.
    """
    if not old:
        return new
    before, after = sections(old), sections(new)
    same = set(before) & set(after)
    earlier, later = (_by_base_path([s for s in side if s not in same]) for side in (before, after))
    parts = (
        _between(earlier[path], later.get(path)) if path in earlier else later[path].text
        for path in sorted(earlier.keys() | later.keys())
    )
    return b"".join(parts)


@dataclass
class _Section:
    text: bytes
    file: FileDiff


def _by_base_path(texts: Sequence[bytes]) -> dict[str, _Section]:
    found = (_Section(text, next(file_diffs(text))) for text in texts)
    return {each.file.old_path or each.file.path: each for each in found}


def _between(old: _Section, new: _Section | None) -> bytes:
    base_path = old.file.old_path or old.file.path
    source, target = _quoted(old.file.path), _quoted(new.file.path if new else base_path)
    remains = new.file.status != "deleted" if new else old.file.status != "added"
    lines = [b'%s"a/%s" "b/%s"\n' % (_FILE, target, target)]
    if old.file.status == "deleted":
        lines.append(b"new file mode 100644\n")
    elif not remains:
        lines.append(b"deleted file mode 100644\n")
    elif source != target:
        lines.append(b'rename from "%s"\nrename to "%s"\n' % (source, target))
    if old.file.binary or (new and new.file.binary):
        return b"".join([*lines, b"GIT binary patch\n"])
    return b"".join([*lines, *_changes(hunks_in(old.text), hunks_in(new.text) if new else [])])


def _quoted(path: str) -> bytes:
    return re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03o" % found[0][0], path.encode())


def _changes(old: list[Hunk], new: list[Hunk]) -> Iterator[bytes]:
    old_shift = new_shift = 0
    for start, base in _known_parts([*old, *new]):
        before, after = _applied(old, start, base), _applied(new, start, base)
        for group in SequenceMatcher(None, before, after).get_grouped_opcodes():
            (_, i, _, j, _), (_, _, i_end, _, j_end) = group[0], group[-1]
            ranges = (start + old_shift + i, i_end - i, start + new_shift + j, j_end - j)
            yield b"@@ -%d,%d +%d,%d @@\n" % ranges
            for tag, i, i_end, j, j_end in group:
                lines = [(b" " if tag == "equal" else b"-") + line for line in before[i:i_end]]
                lines += [b"+" + line for line in after[j:j_end] if tag != "equal"]
                yield from (line if line.endswith(b"\n") else line + _NO_NEWLINE for line in lines)
        old_shift += len(before) - len(base)
        new_shift += len(after) - len(base)


def _known_parts(hunks: list[Hunk]) -> list[tuple[int, list[bytes]]]:
    """The ranges of the base's file that the hunks quote, each with its first line's number."""
    parts: list[tuple[int, list[bytes]]] = []
    for hunk in sorted(hunks, key=lambda each: each.old_start):
        if parts and (known := parts[-1][0] + len(parts[-1][1]) - hunk.old_start) >= 0:
            parts[-1][1].extend(hunk.old[known:])
        else:
            parts.append((hunk.old_start, hunk.old))
    return parts


def _applied(hunks: list[Hunk], start: int, base: list[bytes]) -> list[bytes]:
    lines = list(base)
    for hunk in reversed(hunks):
        if 0 <= (index := hunk.old_start - start) <= len(base):
            lines[index : index + len(hunk.old)] = hunk.new
    return lines
