"""Committing checked patches to a new branch, with git's plumbing alone.

The working tree and the index of the repository are never read or written, and no hook runs.
"""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from retinue.core.errors import BadInput
from retinue.core.payloads.workspace import Base
from retinue.core.records.record import BlobRef
from retinue.repo.workspaces.base import some
from retinue.repo.workspaces.git import Git, GitFailed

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


class Blobs(Protocol):
    async def get(self, ref: BlobRef) -> bytes: ...


@dataclass(frozen=True)
class Change:
    """One commit to make. `patch` is against the base, so it includes the earlier changes."""

    patch: BlobRef | None
    message: str


@dataclass(frozen=True)
class Branch:
    commits: tuple[str, ...]  # one for each change
    added: int  # how many of them were not on the branch before


async def commit_to_branch(
    repo: Path, name: str, base: Base, changes: Sequence[Change], blobs: Blobs
) -> Branch:
    """Create the branch, or add to one that holds only the first of these very changes."""
    git = await _open(repo)
    ref = f"refs/heads/{name}"
    if name.startswith("-") or name == "HEAD" or not await _succeeds(git, "check-ref-format", ref):
        raise BadInput(f"{name!r} is not a valid branch name")
    parent = await _base_commit(git, base, blobs)
    with tempfile.TemporaryDirectory(prefix="retinue-apply-") as folder:
        index = git.with_env(GIT_INDEX_FILE=f"{folder}/index")
        trees = [await _tree(index, base, each.patch, blobs) for each in changes]
    tip = await git.text("for-each-ref", "--format=%(refname) %(objectname) %(symref)", ref)
    old = tip.split()[1] if tip.startswith(f"{ref} ") else ""
    commits = await _already_committed(git, parent, old, trees, changes) if old else []
    if old and (not commits or len(tip.split()) > 2):
        raise BadInput(f"the branch {name!r} exists and holds other commits; choose another name")
    if (added := len(changes) - len(commits)) and await _is_checked_out(git, ref):
        raise BadInput(f"the branch {name!r} is checked out; switch away from it first")
    for tree, change in list(zip(trees, changes, strict=True))[len(commits) :]:
        words = ("commit-tree", "--no-gpg-sign", "-p", commits[-1] if commits else parent, tree)
        commits.append((await git.run(*words, stdin=change.message.encode())).decode().strip())
    if added:
        try:  # with the old value, this fails if another process has moved the branch
            await git.run("update-ref", "--no-deref", "-m", "retinue apply", ref, commits[-1], old)
        except GitFailed as error:
            raise BadInput(f"cannot create the branch {name!r}: {error}") from None
    return Branch(tuple(commits), added)


async def _open(repo: Path) -> Git:
    try:
        folder = await Git(repo).text("rev-parse", "--absolute-git-dir")
    except GitFailed as error:
        raise BadInput(f"{repo} is not a git repository; name one with --repo ({error})") from None
    # In the git directory, `git apply` has no subfolder to limit itself to.
    git = Git(Path(folder), {"GIT_DIR": folder}, _EXACT)
    for variable in ("GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"):
        if not await _succeeds(git, "var", variable):
            return replace(git, config=_EXACT | _FALLBACK_IDENTITY)
    return git


async def _succeeds(git: Git, *args: str) -> bool:
    try:
        await git.run(*args)
    except GitFailed:
        return False
    return True


async def _base_commit(git: Git, base: Base, blobs: Blobs) -> str:
    """A base with uncommitted changes is a commit that only the blob store has."""
    if base.commit is None:
        raise BadInput("the run had no repository, so there is no base; use `retinue patch`")
    connected = ("rev-list", "--quiet", "--objects", base.commit, "--not", "--all")
    if not await _succeeds(git, *connected):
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
            if "\nparent " not in header.partition("\n\n")[0] or not await _succeeds(
                trial, *connected
            ):
                raise BadInput(
                    f"the repository at {git.folder} does not have the base commit "
                    f"{base.commit}; run `git fetch` there, or name the right one with --repo"
                )
        await _unpack(git, base, blobs)
    return base.commit


async def _unpack(git: Git, base: Base, blobs: Blobs) -> None:
    for pack in base.checkouts[0].packs:
        await git.run("unpack-objects", "-q", stdin=await blobs.get(pack.objects))


async def _tree(index: Git, base: Base, patch: BlobRef | None, blobs: Blobs) -> str:
    assert base.commit is not None
    await index.run("read-tree", base.commit)
    try:
        if patch:
            await index.run(
                "apply", "--cached", "--whitespace=nowarn", stdin=await blobs.get(patch)
            )
        tree = await index.text("write-tree")
        changed = await index.text("diff-tree", "-r", "--name-only", "-z", base.commit, tree)
        problem = None
    except GitFailed as error:
        changed, problem = "", str(error)
    submodules = [checkout.path for checkout in base.checkouts[1:]]
    touched = [
        path
        for path in submodules
        if f"{path}/" in (problem or "") or f"\0{path}/" in f"\0{changed}"
    ]
    if touched:
        raise BadInput(
            f"the patch changes files in the submodules {some(touched)}, which one commit cannot "
            "hold; get it with `retinue patch` and use `git apply`"
        )
    if problem:
        raise BadInput(f"the patch does not apply to its base commit: {problem}")
    return tree


async def _already_committed(
    git: Git, base: str, tip: str, trees: Sequence[str], changes: Sequence[Change]
) -> list[str]:
    """The branch's commits if they are the first of `changes`, and otherwise none."""
    limit = f"--max-count={len(changes) + 1}"
    log = await git.run(
        "log",
        "-z",
        "--reverse",
        "--no-show-signature",
        limit,
        "--format=%H %T %P%n%B",
        tip,
        f"^{base}",
    )
    records = log.decode(errors="replace").split("\0")[:-1]
    commits: list[str] = []
    if len(records) > len(changes):
        return []
    for record, tree, change in zip(records, trees, changes, strict=False):
        ids, _, message = record.partition("\n")
        commit, *rest = ids.split()
        if rest != [tree, commits[-1] if commits else base] or message != change.message:
            return []
        commits.append(commit)
    return commits


async def _is_checked_out(git: Git, ref: str) -> bool:
    return f"branch {ref}" in (await git.text("worktree", "list", "--porcelain")).splitlines()
