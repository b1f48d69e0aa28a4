"""What one commit holds, apart from its history."""

import asyncio
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from retinue.repo.workspaces.git import Git

_OBJECT = re.compile(rb"\0\d+ (?:blob|tree) (\w+)")
_ATTRIBUTES = re.compile(rb"\0\d+ blob (\w+)\t[^\0]*\.gitattributes(?=\0)")
_SUBMODULE = re.compile(rb"\x00160000 commit (\w+)\t([^\0]+)")
_LEAST_SHARE, _MOST_SHARES = 1000, 4


@dataclass(frozen=True)
class Contents:
    """The files and submodules of one commit."""

    git: Git
    commit: str
    listing: bytes  # from ls-tree, with a NUL before and after each entry

    @classmethod
    async def of(cls, git: Git, commit: str) -> Self:
        return cls(git, commit, b"\0" + await git.run("ls-tree", "-r", "-t", "-z", commit))

    def submodules(self, prefix: bytes) -> dict[str, str]:
        """Their commits, by path."""
        return {
            (prefix + path).decode(errors="backslashreplace"): commit.decode()
            for commit, path in _SUBMODULE.findall(self.listing)
        }

    async def attribute_files(self) -> bytes:
        """The text of every .gitattributes, run together."""
        ids = await asyncio.to_thread(_ATTRIBUTES.findall, self.listing)
        return await self.git.run("cat-file", "--batch", stdin=b"\n".join(ids)) if ids else b""

    async def shares(self) -> list[list[bytes]]:
        """The ids of all its objects, divided so that several cores can pack them.

        The division does not depend on the machine, so every host stores the same blobs.
        """
        top, below = await asyncio.gather(
            self.git.run("rev-parse", self.commit, f"{self.commit}^{{tree}}"),
            asyncio.to_thread(_OBJECT.findall, self.listing),
        )
        ids = list(dict.fromkeys([*top.split(), *below]))
        size = max(_LEAST_SHARE, math.ceil(len(ids) / _MOST_SHARES))
        return [ids[at : at + size] for at in range(0, len(ids), size)]

    async def pack(self, ids: Sequence[bytes], stem: str) -> Path:
        """Write a pack, and its index beside it, in the repository's folder.

        What is packed already is copied as it is. For loose objects, letting git walk the tree or
        compress them again would each take about as long as all the rest.
        """
        checksum = await self.git.run(
            *("pack-objects", "--quiet", "--delta-base-offset", "--window=0", "--compression=0"),
            stem,
            stdin=b"\n".join([*ids, b""]),
        )
        return self.git.folder / f"{stem}-{checksum.decode().strip()}.pack"
