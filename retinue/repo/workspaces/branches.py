"""Committing checked patches to a branch, with git's plumbing alone.

The working tree and the index of the repository are never read or written, and no hook runs.
"""

import asyncio
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from retinue.core.errors import BadInput
from retinue.core.payloads.workspace import Base
from retinue.core.records.record import BlobRef
from retinue.repo.workspaces.base import some
from retinue.repo.workspaces.git import Git, GitFailed
from retinue.repo.workspaces.local import SNAPSHOT_AUTHOR
from retinue.storage.agent_log import BlobSource

# The user's settings must not change what a patch does.
_EXACT = {
    "apply.ignoreWhitespace": "no",
    "core.fileMode": "true",
    "core.fsync": "committed,reference",
    "core.ignoreCase": "false",
    "core.sparseCheckout": "false",
    "core.symlinks": "true",
    "i18n.commitEncoding": "UTF-8",
}
_FALLBACK_IDENTITY = {"user.name": "Retinue", "user.email": "retinue@localhost"}
_REFLOG = "retinue apply"  # followed by the id, except in a reflog of release 0.1.0


@dataclass(frozen=True)
class Change:
    """One commit to make."""

    tree: str
    message: str


@dataclass(frozen=True)
class Branch:
    commits: tuple[str, ...]  # one for each change
    added: int  # how many of them were not on the branch before
    old_tip: str | None  # if commits were replaced


@dataclass
class Repository:
    """The repository that gets the commits."""

    git: Git
    base: Base
    blobs: BlobSource
    start: str  # the commit that branches start from: the base, without any uncommitted changes
    sign: bool
    # By parent. Branches that begin with the same changes share those commits.
    _made: dict[tuple[str, Change], str] = field(default_factory=dict)

    @classmethod
    async def open(cls, repo: Path, base: Base, blobs: BlobSource, *, sign: bool = True) -> Self:
        """With `sign`, commits are signed if git is set to sign them."""
        git = await _open(repo)
        start = await _base_commit(git, base, blobs)
        header = (await git.text("cat-file", "commit", start)).partition("\n\n")[0].split("\n")
        if f"author {SNAPSHOT_AUTHOR}" in header:
            start = header[1].removeprefix("parent ")
        signs = await git.text("config", "--type=bool", "--default=false", "commit.gpgSign")
        return cls(git, base, blobs, start, sign and signs == "true")

    async def tree(self, patch: BlobRef | None) -> str:
        """The tree that a patch of the base gives."""
        base = self.base
        assert base.commit is not None
        try:
            tree = await self.git.patched(
                base.commit, await self.blobs.get(patch) if patch else b""
            )
            changed, problem = await self.changed(base.commit, tree), ""
        except GitFailed as error:
            changed, problem = [], str(error)
        touched = [
            path
            for path in (checkout.path for checkout in base.checkouts[1:])
            if f"{path}/" in problem or any(each.startswith(f"{path}/") for each in changed)
        ]
        if touched:
            raise BadInput(
                f"the patch changes files in the submodules {some(touched)}, which one commit "
                "cannot hold; get it with `retinue patch` and use `git apply`"
            )
        if problem:
            raise BadInput(f"the patch does not apply to its base commit: {problem}")
        return tree

    async def changed(self, before: str, after: str) -> list[str]:
        names = await self.git.text("diff-tree", "-r", "--name-only", "-z", before, after)
        return names.split("\0")[:-1]

    async def uncommitted(self) -> bytes:
        """The uncommitted changes that the base holds, as a patch."""
        if self.start == self.base.commit:
            return b""
        diff = ("diff-tree", "-r", "--binary", "--full-index")
        return await self.git.run(*diff, self.start, str(self.base.commit))

    async def subjects(self) -> list[str]:
        """Those of the last commits up to the base, without merges and bots' commits."""
        log = await self._log("--no-merges", "--max-count=100", "--format=%an%n%s", self.start)
        entries = (each.partition("\n") for each in log)
        return [subject for author, _, subject in entries if not author.endswith("[bot]")]

    async def remotes(self) -> list[str]:
        """Their addresses."""
        return re.findall(r"\t(\S+)", await self.git.text("remote", "-v"))

    async def moved(self, but_not: str) -> tuple[str, int] | None:
        """The branch that the work began on and the number of its new commits, if it has any.

        Where the base names no branch, it is the current one if that has grown from the base.
        """
        git, ref = self.git, self.base.branch
        try:
            if ref is None:
                await git.run("merge-base", "--is-ancestor", self.start, "HEAD")
                ref = await git.text("symbolic-ref", "HEAD")
            count = int(await git.text("rev-list", "--count", ref, f"^{self.start}", "--"))
        except GitFailed:  # it was deleted, or this is another clone
            return None
        name = ref.split("/", 2)[-1]
        return (name, count) if count and name != but_not else None

    async def commit(self, name: str, changes: Sequence[Change], work_id: str) -> Branch:
        """Create the branch, add to it, or replace the commits that `work_id` has put on it."""
        git, ref = self.git, f"refs/heads/{name}"
        await self.check_name(name)
        tip = await git.text("for-each-ref", "--format=%(refname) %(objectname) %(symref)", ref)
        old = tip.split()[1] if tip.startswith(f"{ref} ") else ""
        commits, replaces = [], False
        if old:
            moves = await self._log("--walk-reflogs", "--format=%H %gs", ref, "--")
            of_old_release = f"{old} {_REFLOG}" in moves  # which wrote other messages
            commits = await self._already_committed(old, changes, any_message=of_old_release)
            replaces = commits[-1:] != [old]
            if len(tip.split()) > 2 or (replaces and f"{old} {_REFLOG} {work_id}" not in moves):
                raise BadInput(
                    f"the branch {name!r} exists and holds other commits than those that "
                    f"`retinue apply {work_id}` made; choose another name"
                )
        added = len(changes) - len(commits)
        if (added or replaces) and await _is_checked_out(git, ref):
            raise BadInput(f"the branch {name!r} is checked out; switch away from it first")
        for change in changes[len(commits) :]:
            commits.append(await self._commit(commits[-1] if commits else self.start, change))
        if added or replaces:
            why = ("--create-reflog", "-m", f"{_REFLOG} {work_id}")
            try:  # with the old value, this fails if another process has moved the branch
                await git.run("update-ref", "--no-deref", *why, ref, commits[-1], old)
            except GitFailed as error:
                raise BadInput(f"cannot create the branch {name!r}: {error}") from None
        return Branch(tuple(commits), added, old if replaces else None)

    async def check_name(self, name: str) -> None:
        valid = await self.git.succeeds("check-ref-format", f"refs/heads/{name}")
        if name.startswith("-") or name == "HEAD" or not valid:
            raise BadInput(f"{name!r} is not a valid branch name")

    async def commit_tree(self, change: Change, *parents: str) -> str:
        """Make a commit that is on no branch."""
        words = ["commit-tree", "-S" if self.sign else "--no-gpg-sign"]
        words += [word for parent in parents for word in ("-p", parent)]
        try:
            made = await self.git.run(*words, change.tree, stdin=change.message.encode())
        except GitFailed as error:
            if not self.sign:
                raise
            raise BadInput(
                "git is set to sign commits (commit.gpgSign), and could not. Unlock the key in "
                f"its agent, or pass --no-sign. Git said: {error}"
            ) from None
        return made.decode().strip()

    async def _commit(self, parent: str, change: Change) -> str:
        if (parent, change) not in self._made:
            self._made[parent, change] = await self.commit_tree(change, parent)
        return self._made[parent, change]

    async def _already_committed(
        self, tip: str, changes: Sequence[Change], *, any_message: bool
    ) -> list[str]:
        """The branch's first commits, as far as they are the first of `changes`."""
        log = await self._log("--reverse", "--format=%H %T %P%n%B", tip, f"^{self.start}", "--")
        commits: list[str] = []
        for record, change in zip(log, changes, strict=False):
            ids, _, message = record.partition("\n")
            (commit, *rest), parent = ids.split(), commits[-1] if commits else self.start
            if rest != [change.tree, parent] or not (any_message or message == change.message):
                break
            commits.append(commit)
            self._made[parent, change] = commit
        return commits

    async def _log(self, *words: str) -> list[str]:
        log = await self.git.run("log", "-z", "--no-show-signature", "--encoding=UTF-8", *words)
        return log.decode(errors="replace").split("\0")[:-1]


async def _open(repo: Path) -> Git:
    try:
        folder = await Git(repo).text("rev-parse", "--absolute-git-dir")
    except GitFailed as error:
        raise BadInput(f"{repo} is not a git repository; name one with --repo ({error})") from None
    # In the git directory, `git apply` has no subfolder to limit itself to.
    git = Git(Path(folder), {"GIT_DIR": folder}, _EXACT)
    for variable in ("GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"):
        if not await git.succeeds("var", variable):
            return replace(git, config=_EXACT | _FALLBACK_IDENTITY)
    return git


async def _base_commit(git: Git, base: Base, blobs: BlobSource) -> str:
    """A base with uncommitted changes is a commit that only the blob store has."""
    if base.commit is None:
        raise BadInput("the run had no repository, so there is no base; use `retinue patch`")
    connected = ("rev-list", "--quiet", "--objects", base.commit, "--not", "--all")
    if not await git.succeeds(*connected):
        with tempfile.TemporaryDirectory(prefix="retinue-apply-") as folder:
            # Try the packs aside first, so that a wrong repository gets none of their objects.
            objects = os.path.abspath(
                git.folder / await git.text("rev-parse", "--git-path", "objects")
            )
            trial = git.with_env(
                GIT_OBJECT_DIRECTORY=folder, GIT_ALTERNATE_OBJECT_DIRECTORIES=objects
            )
            os.mkdir(f"{folder}/pack")
            await _unpack(trial, base, blobs)
            header = await trial.text("cat-file", "commit", base.commit)
            if "\nparent " not in header.partition("\n\n")[0] or not await trial.succeeds(
                *connected
            ):
                raise BadInput(
                    f"the repository at {git.folder} does not have the base commit "
                    f"{base.commit}; run `git fetch` there, or name the right one with --repo"
                )
        await _unpack(git, base, blobs)
    return base.commit


async def _unpack(git: Git, base: Base, blobs: BlobSource) -> None:
    for pack in base.checkouts[0].packs:
        await git.run("unpack-objects", "-q", stdin=await blobs.get(pack.objects))


async def _is_checked_out(git: Git, ref: str) -> bool:
    """A worktree that is in the middle of a rebase has its branch only in a file."""
    common = git.folder / await git.text("rev-parse", "--git-common-dir")

    def rebasing() -> bool:
        patterns = ("rebase-*/head-name", "worktrees/*/rebase-*/head-name")
        files = (file for pattern in patterns for file in common.glob(pattern))
        return any(os.fsdecode(file.read_bytes()).strip() == ref for file in files)

    listed = (await git.text("worktree", "list", "--porcelain")).splitlines()
    return f"branch {ref}" in listed or await asyncio.to_thread(rebasing)
