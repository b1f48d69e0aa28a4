"""The difference between two patches against one base, as git makes it."""

import asyncio
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable
from pathlib import Path

from retinue.core.payloads.patches import PatchSummary
from retinue.core.payloads.workspace import Base
from retinue.core.records.record import BlobRef
from retinue.repo.workspaces.git import Git, new_repository
from retinue.repo.workspaces.hunks import sections
from retinue.repo.workspaces.summary import summary_of
from retinue.storage.agent_log import BlobSource

_NO_COMMIT = "0" * 40


class Diffs:
    """Makes diffs from the blob store alone. Its temporary repositories are deleted with it."""

    def __init__(self, blobs: BlobSource) -> None:
        self.blobs = blobs
        self._repositories: dict[str | None, tuple[Git, str]] = {}  # with its tree, by commit
        self._summaries: dict[tuple[BlobRef | None, BlobRef | None], PatchSummary] = {}
        self._unpacking = asyncio.Lock()

    async def between(self, base: Base | None, old: BlobRef | None, new: BlobRef | None) -> bytes:
        """The patch that turns the base with `old` into the base with `new`."""
        before, after = [sections(await self.blobs.get(it)) if it else [] for it in (old, new)]
        same = set(before) & set(after)
        earlier, later = (b"".join(s for s in side if s not in same) for side in (before, after))
        if not earlier:  # git has made this diff already
            return later
        git, tree = await self._repository(base or Base())
        trees = [await git.patched(tree, patch) for patch in (earlier, later)]
        return await git.run("diff-tree", "--patch", "--binary", "--full-index", "-M", *trees)

    async def summary(
        self, base: Base | None, old: BlobRef | None, new: BlobRef | None
    ) -> PatchSummary:
        if (old, new) not in self._summaries:
            self._summaries[old, new] = summary_of(await self.between(base, old, new))
        return self._summaries[old, new]

    async def with_files_of(
        self,
        base: Base,
        patch: BlobRef | None,
        other: BlobRef,
        choose: Callable[[list[str]], list[str]],
    ) -> bytes:
        """`patch`, with some files as `other` has them. `choose` gets the paths that differ."""
        git, tree = await self._repository(base)
        mine, theirs = [
            await git.patched(tree, await self.blobs.get(it)) if it else tree
            for it in (patch, other)
        ]
        fields = (await git.text("diff-tree", "-r", "-z", "--no-renames", mine, theirs)).split("\0")
        entries = {
            path: about.split() for about, path in zip(fields[::2], fields[1::2], strict=False)
        }
        lines = (f"{entries[it][1]} {entries[it][3]}\t{it}\0" for it in choose(list(entries)))
        index = git.with_env(GIT_INDEX_FILE=str(git.folder / f"index-{uuid.uuid4().hex}"))
        await index.run("read-tree", mine)
        await index.run("update-index", "-z", "--index-info", stdin=os.fsencode("".join(lines)))
        mixed = await index.text("write-tree")
        return await git.run("diff-tree", "--patch", "--binary", "--full-index", "-M", tree, mixed)

    async def _repository(self, base: Base) -> tuple[Git, str]:
        async with self._unpacking:
            if base.commit not in self._repositories:
                folder = tempfile.mkdtemp(prefix="retinue-diff-")
                weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
                git = await new_repository(Path(folder), like=base.commit or _NO_COMMIT)
                self._repositories[base.commit] = git, await self._unpack(git, base)
        return self._repositories[base.commit]

    async def _unpack(self, git: Git, base: Base) -> str:
        """Returns the base's tree, with each submodule as a folder, as patches have them."""
        for checkout in base.checkouts:
            await git.add_packs(checkout.packs, self.blobs)
            if checkout.path == ".":
                await git.run("read-tree", checkout.commit)
            else:
                removal = f"0 {'0' * len(checkout.commit)}\t{checkout.path}\0".encode()
                await git.run("update-index", "-z", "--index-info", stdin=removal)
                await git.run("read-tree", "-i", f"--prefix={checkout.path}/", checkout.commit)
        return await git.text("write-tree")
