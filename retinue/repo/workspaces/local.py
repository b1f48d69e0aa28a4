"""A repository on the host's disk, which is only ever read."""

import asyncio
import codecs
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from retinue.core.errors import BadInput
from retinue.core.graph.models.workspace import Workspace
from retinue.repo.workspaces.concurrency import both
from retinue.repo.workspaces.git import Git, GitFailed, quoted

SNAPSHOT_AUTHOR = "Retinue <retinue@localhost> 0 +0000"  # marks a commit of uncommitted changes
_AUTHOR = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in [("NAME", "Retinue"), ("EMAIL", "retinue@localhost"), ("DATE", "@0 +0000")]
}


@dataclass(frozen=True)
class Local:
    """A repository on the host's disk."""

    asked: Path  # the root, or a folder under it
    root: Path
    objects: Path
    has_work_tree: bool

    @classmethod
    async def find(cls, path: Path, allowed: Sequence[Path] | None) -> Self:
        path = await _admit(path, allowed)
        if not await asyncio.to_thread(os.path.isdir, path):
            raise BadInput(f"workspace.repo is {path}, which is not a folder; name a repository")
        try:
            facts = await Git(path).text(
                "rev-parse", "--is-inside-work-tree", "--git-path", "objects", "--show-cdup"
            )
        except GitFailed as error:
            raise BadInput(_why_unreadable(path, str(error))) from None
        inside, objects, up, *_ = f"{facts}\n".split("\n")
        found = cls(
            asked=path,
            root=await _admit(path / up, allowed),
            objects=await _admit(path / objects, allowed),
            has_work_tree=inside == "true",
        )
        if allowed is not None:
            counts = await Git(path, config={"core.quotePath": "false"}).text("count-objects", "-v")
            for lender in re.findall(r"^alternate: (.*)", counts, re.MULTILINE):
                await _admit(Path("/", lender), allowed)
        return found

    async def resolve(self, workspace: Workspace) -> str:
        ref = workspace.ref
        try:
            commit = await Git(self.root).text("rev-parse", "--verify", f"{ref}^{{commit}}")
        except GitFailed:
            if ref == "HEAD":
                raise BadInput(
                    f"{self.root} has no commits yet on its current branch; "
                    "make one, or set workspace.ref"
                ) from None
            raise BadInput(
                f"{self.root} has no branch, tag or commit {ref!r}; fetch it, or fix workspace.ref"
            ) from None
        if workspace.include_uncommitted and not await self._has_checked_out(commit):
            raise BadInput(
                f"workspace.includeUncommitted needs {ref!r} to be checked out in {self.root}; "
                "check it out, or drop that key"
            )
        return commit

    async def branch(self, ref: str) -> str | None:
        """The full name of the branch that `ref` names. None for a tag or a commit."""
        with suppress(GitFailed):
            name = await Git(self.root).text("rev-parse", "--verify", "--symbolic-full-name", ref)
            if name.startswith(("refs/heads/", "refs/remotes/")):
                return name
        return None

    def share_objects_with(self, git: Git) -> Git:
        """`git`, able to read this repository's objects. It must write none."""
        objects = quoted(os.fsencode(self.objects)).decode()
        return git.with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES=objects)

    async def excludes(self) -> bytes:
        """The ignore patterns that no commit holds: the user's global file, then info/exclude."""
        git = Git(self.root)
        default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore")
        files = await both(
            git.text("config", "--type=path", f"--default={default}", "core.excludesFile"),
            git.text("rev-parse", "--git-path", "info/exclude"),
        )
        return await asyncio.to_thread(_patterns_in, [self.root / file for file in files])

    async def uncommitted(self, commit: str, scratch: Git) -> list[str]:
        """The paths that differ from `commit`, if that is what is checked out."""
        if not await self._has_checked_out(commit):
            return []
        status = await self._git(scratch).text(
            "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"
        )
        return sorted({line[len("XY ") :] for line in status.split("\0") if line})

    async def commit_changes(self, parent: str, paths: Sequence[str], scratch: Git) -> str:
        """Commit `paths` as they are on disk, in `scratch`, which must hold `parent`."""
        git = self._git(scratch).with_env(
            GIT_INDEX_FILE=str(scratch.folder / "uncommitted.index"),
            GIT_OBJECT_DIRECTORY=str(scratch.folder / "objects"),
        )
        await scratch.with_env(**git.env).run("read-tree", parent)
        gone = await asyncio.to_thread(lambda: set(filter(self._is_gone, paths)))
        for options, chosen in [
            (["--force-remove"], gone),
            (["--add", "--replace"], set(paths) - gone),
        ]:
            listing = b"".join(os.fsencode(path) + b"\0" for path in sorted(chosen))
            await git.run("update-index", *options, "-z", "--stdin", stdin=listing)
        tree = await scratch.with_env(**git.env).text("write-tree")
        return await scratch.with_env(**_AUTHOR).text(
            "commit-tree", "--no-gpg-sign", "-p", parent, "-m", "Uncommitted changes", tree
        )

    async def _has_checked_out(self, commit: str) -> bool:
        if not self.has_work_tree:
            return False
        return await Git(self.root).text("rev-parse", "--revs-only", "HEAD") == commit

    def _is_gone(self, path: str) -> bool:
        """Whether it was deleted, became a plain folder, or is now behind a symbolic link."""
        file = self.root / path
        if not os.path.lexists(file) or file.parent.resolve() != file.parent:
            return True
        return file.is_dir() and not file.is_symlink() and not (file / ".git").exists()

    def _git(self, scratch: Git) -> Git:
        # Git LFS stores whatever it is asked to compare.
        return Git(self.root, config={"lfs.storage": str(scratch.folder / "lfs")})


def _patterns_in(files: Sequence[Path]) -> bytes:
    lines = []
    for file in files:
        # As for git, a file that is missing or unreadable has no patterns.
        with suppress(OSError):
            lines += file.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines()
    return b"".join(line + b"\n" for line in lines if line.strip() and not line.startswith(b"#"))


async def _admit(path: Path, allowed: Sequence[Path] | None) -> Path:
    """Resolve `path`, and raise unless the host is allowed to read it."""

    def judge() -> Path:
        real = Path(os.path.realpath(path))
        if allowed is None or any(real.is_relative_to(os.path.realpath(ok)) for ok in allowed):
            return real
        raise BadInput(
            f"workspace.repo leads to {real}, which this host may not read; "
            "add a folder that holds it to RETINUE_ALLOWED_REPOS, or use a git URL"
        )

    return await asyncio.to_thread(judge)


def _why_unreadable(path: Path, said: str) -> str:
    if "safe.directory" in said:
        return f"{path} belongs to another user, so git will not read it until told to: {said}"
    if "not a git repository (or any" in said:
        return f"workspace.repo is {path}, which is not a git repository; run git init and commit"
    return f"git cannot read the repository {path}: {said}"
