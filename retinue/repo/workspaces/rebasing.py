"""Restating patches against another base, so that a rebase is an ordinary merge."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from retinue.core.errors import BadInput
from retinue.core.payloads.workspace import Base
from retinue.core.records.record import BlobRef
from retinue.repo.workspaces.git import GitFailed, new_repository
from retinue.storage.blobs.store import BlobStore

_DIFF = ("diff-tree", "-r", "--binary", "--full-index", "--no-renames", "--ignore-submodules")


async def against_new_base(
    old: Base, new: Base, patches: Sequence[BlobRef | None], blobs: BlobStore
) -> list[BlobRef | None]:
    """For each patch of `old`, the patch of `new` that gives the same tree. None is no change."""
    assert old.commit is not None
    assert new.commit is not None
    restated = []
    with tempfile.TemporaryDirectory(prefix="retinue-rebase-") as folder:
        git = await new_repository(Path(folder, "git"), like=new.commit)
        await git.add_packs((*old.checkouts[0].packs, *new.checkouts[0].packs), blobs)
        for patch in patches:
            try:
                tree = await git.patched(old.commit, await blobs.get(patch) if patch else b"")
            except GitFailed as error:
                raise BadInput(f"a change inside a submodule cannot be rebased: {error}") from None
            diff = await git.run(*_DIFF, new.commit, tree)
            restated.append(await blobs.put(diff) if diff else None)
    return restated
