"""Store a repository at one commit in the blob store."""

import asyncio
import os
import posixpath
import re
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from retinue.core.errors import BadInput
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.workspace import Workspace
from retinue.core.payloads.workspace import Base, Checkout, Pack
from retinue.repo.workspaces import attributes
from retinue.repo.workspaces.base import some
from retinue.repo.workspaces.check_warnings import refuse_mounted_checkout, unmatched_patterns
from retinue.repo.workspaces.concurrency import all_of, both
from retinue.repo.workspaces.contents import Contents
from retinue.repo.workspaces.git import Git, GitFailed, new_repository
from retinue.repo.workspaces.history import Depth, pack_history
from retinue.repo.workspaces.inputs import digest_inputs, files_in
from retinue.repo.workspaces.local import Local
from retinue.repo.workspaces.remote import Remote
from retinue.repo.workspaces.sources import find
from retinue.storage.blobs.store import BlobStore

ABANDONED_SECONDS = 24 * 3600
# New files at the top like these are most often a graph, a script, items or a report.
_OWN_FILE = re.compile(r"[^/]*\.(ya?ml|jsonl?|csv|patch|html|zip)")


async def pin(
    workspace: Workspace | None,
    blobs: BlobStore,
    *,
    allowed: Sequence[Path] | None,
    scratch: Path,
    checks: Sequence[CommandCheck] = (),
    mounts: Sequence[Path] = (),
) -> Base:
    """Store the workspace's commit. `scratch` is a folder for files that last only this call.

    `checks` and the sandboxes' `mounts` are compared with the commit's files, for warnings.
    """
    reports = _report_patterns(checks)
    if workspace is None or workspace.repo is None:
        return Base(excludes=await blobs.put(reports) if reports else None)
    source = await find(workspace.repo, workspace.ref, allowed)
    folder = await asyncio.to_thread(_new_folder, scratch)
    try:
        builder = _BaseBuilder(blobs, allowed)
        if isinstance(source, Remote):
            await builder.add_remote(source, workspace, folder)
        else:
            await builder.add_local(source, workspace, folder)
        if workspace.install and workspace.install.inputs is not None:
            await builder.digest_inputs(workspace.install.inputs)
        builder.excludes += reports
        if checks:
            await asyncio.to_thread(builder.warn_about, checks, source, mounts)
        return await builder.base()
    finally:
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def _report_patterns(checks: Sequence[CommandCheck]) -> bytes:
    """Ignore patterns for the JUnit reports, which a worker makes when it runs the command."""
    projects = [project for check in checks for project in check.all_projects]
    paths = {posixpath.normpath(posixpath.join(p.folder, p.junit)) for p in projects if p.junit}
    inside = sorted(path for path in paths if not path.startswith(("/", "../")))
    return "".join(re.sub(r"[\\?\[ ]", r"\\\g<0>", f"/{path}\n") for path in inside).encode()


def _new_folder(scratch: Path) -> Path:
    scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    for leftover in scratch.glob("pin-*"):  # of hosts that were killed
        with suppress(OSError):
            if leftover.stat().st_mtime < time.time() - ABANDONED_SECONDS:
                shutil.rmtree(leftover)
    return Path(tempfile.mkdtemp(prefix="pin-", dir=scratch.absolute()))


@dataclass
class _BaseBuilder:
    """Collects the checkouts of a base, and the warnings about them."""

    blobs: BlobStore
    allowed: Sequence[Path] | None
    checkouts: list[Checkout] = field(default_factory=list)
    marked: attributes.Attributes = field(default_factory=dict)
    listings: dict[bytes, bytes] = field(default_factory=dict)  # from ls-tree, by path prefix
    branch: str | None = None
    inputs: str | None = None
    excludes: bytes = b""
    history: bytes = b""
    empty_submodules: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    async def add_remote(self, source: Remote, workspace: Workspace, folder: Path) -> None:
        if workspace.include_uncommitted:
            self.warnings.append("workspace.includeUncommitted does nothing for a git URL")
        git, commit = await source.fetch(workspace, folder)
        self.empty_submodules += await self._add(git, commit, ".")
        await self._add_history(git, git, workspace.history)

    async def add_local(self, source: Local, workspace: Workspace, folder: Path) -> None:
        if source.asked != source.root:
            self.warnings.append(
                f"workspace.repo is a folder in the repository {os.fspath(source.root)!r}; workers "
                "get all of it, and commands and paths start from its top"
            )
        commit, self.branch = await both(source.resolve(workspace), source.branch(workspace.ref))
        git = await new_repository(folder, like=commit)
        try:
            if workspace.include_uncommitted:
                commit = await self._commit_changes(source, commit, git)
                submodules, changed = (
                    await self._add(source.share_objects_with(git), commit, "."),
                    None,
                )
            else:
                submodules, changed = await both(
                    self._add(source.share_objects_with(git), commit, "."),
                    source.uncommitted(commit, git),
                )
            await self._add_history(
                source.share_objects_with(git), Git(source.root), workspace.history
            )
        except GitFailed as error:
            raise await _explained(error, source, workspace.ref) from None
        tracked = set(files_in(self.listings)) if changed else set()
        if changed := [it for it in changed or () if it in tracked or not _OWN_FILE.fullmatch(it)]:
            self.warnings.append(
                f"uncommitted changes to {some(changed)} are left out; "
                "commit them, or set workspace.includeUncommitted"
            )
        await self._add_submodules(submodules, source.root, git)
        self.excludes = await source.excludes()

    def warn_about(
        self, checks: Sequence[CommandCheck], source: Local | Remote, mounts: Sequence[Path]
    ) -> None:
        paths = list(files_in(self.listings))
        self.warnings += unmatched_patterns(checks, paths)
        if isinstance(source, Local):
            refuse_mounted_checkout(source.root, paths, mounts)

    async def digest_inputs(self, patterns: Sequence[str]) -> None:
        self.inputs, warnings = await asyncio.to_thread(digest_inputs, self.listings, patterns)
        self.warnings += warnings

    async def base(self) -> Base:
        warnings = self.warnings + attributes.warnings(self.marked)
        if self.empty_submodules:
            warnings.append(
                f"the submodules {some(self.empty_submodules)} are left empty, and changes in "
                "them are in no patch; to include them, set workspace.repo to a local clone in "
                "which you ran `git submodule update --init --recursive`"
            )
        conversions = await asyncio.to_thread(attributes.conversions, self.marked)
        return Base(
            commit=self.checkouts[0].commit,
            branch=self.branch,
            checkouts=tuple(self.checkouts),
            conversions=await self.blobs.put(conversions) if conversions else None,
            excludes=await self.blobs.put(self.excludes) if self.excludes else None,
            history=await self.blobs.put(self.history) if self.history else None,
            inputs=self.inputs,
            warnings=tuple(warnings),
        )

    async def _commit_changes(self, source: Local, commit: str, git: Git) -> str:
        changed = await source.uncommitted(commit, git)
        if not changed:
            return commit
        nested = await asyncio.to_thread(
            lambda: [path for path in changed if os.path.exists(source.root / path / ".git")]
        )
        if nested:
            self.warnings.append(
                f"uncommitted files are left out of {some(nested)}: each is a repository of its own"
            )
        # A copy, since git touches a borrowed object when it finds that it need not write it.
        contents = await Contents.of(source.share_objects_with(git), commit)
        await all_of(contents.pack(ids, "objects/pack/pack") for ids in await contents.shares())
        return await source.commit_changes(commit, changed, git)

    async def _add_history(self, git: Git, source: Git, depth: Depth) -> None:
        if depth == 1:
            return
        top = self.checkouts[0]
        history = await pack_history(git, source, top.commit, depth)
        packs = (*top.packs, await self._store_pack(history.pack))
        self.checkouts[0], self.history = top.model_copy(update={"packs": packs}), history.listing
        if history.cut_short:
            self.warnings.append(
                "workspace.history asks for more commits than this shallow clone has; "
                "run `git fetch --unshallow --tags` in it"
            )

    async def _add_submodules(self, submodules: dict[str, str], root: Path, git: Git) -> None:
        """Take each from the user's own checkout: a URL that a repository names is not fetched."""
        for path, commit in submodules.items():
            try:
                source = await Local.find(root / path, self.allowed)
                nested = await self._add(source.share_objects_with(git), commit, path)
            except (BadInput, GitFailed):
                self.empty_submodules.append(path)
            else:
                await self._add_submodules(nested, root, git)

    async def _add(self, git: Git, commit: str, path: str) -> dict[str, str]:
        """Store one checkout. Returns the commits of its submodules, by path."""
        prefix = b"" if path == "." else os.fsencode(path) + b"/"
        contents = await Contents.of(git, commit)
        packs, marked = await both(self._store(contents), attributes.read(contents, prefix))
        self.checkouts.append(Checkout(path=path, commit=commit, packs=packs))
        self.marked.update(marked)
        self.listings[prefix] = contents.listing
        return contents.submodules(prefix)

    async def _store(self, contents: Contents) -> tuple[Pack, ...]:
        async def store(ids: Sequence[bytes]) -> Pack:
            return await self._store_pack(await contents.pack(ids, "shipped"))

        return await all_of(map(store, await contents.shares()))

    async def _store_pack(self, pack: Path) -> Pack:
        # With the index sent along, a sandbox need not unpack and hash every object to make it.
        objects, index = await all_of(
            self.blobs.put(_pieces(file)) for file in (pack, pack.with_suffix(".idx"))
        )
        return Pack(objects=objects, index=index)


async def _explained(error: GitFailed, source: Local, ref: str) -> Exception:
    if await asyncio.to_thread(any, source.objects.glob("pack/*.promisor")):
        return BadInput(
            f"{source.root} is a partial clone that lacks files of {ref!r}; check that ref out in "
            f"full, or set workspace.repo to the URL: {error}"
        )
    return GitFailed(f"cannot copy {ref!r} from {source.root}: {error}")


async def _pieces(path: Path) -> AsyncIterator[bytes]:
    with await asyncio.to_thread(path.open, "rb") as file:
        while piece := await asyncio.to_thread(file.read, 4 << 20):
            yield piece
