"""The files and hunks of a patch."""

import io
import re
from dataclasses import dataclass, field

_FILE = b"diff --git "
_RANGES = re.compile(rb"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")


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
