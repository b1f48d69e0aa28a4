"""A repository on the host's disk, which is only ever read."""

import asyncio
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from retinue.errors import BadInput
from retinue.workspaces.git import Git, GitFailed, quoted

_AUTHOR = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in [("NAME", "Retinue"), ("EMAIL", "retinue@localhost"), ("DATE", "@0 +0000")]
}


@dataclass(frozen=True)
class Local:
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

    async def resolve(self, ref: str) -> str:
        try:
            commit = await Git(self.root).text("rev-parse", "--verify", f"{ref}^{{commit}}")
        except GitFailed:
            if ref == "HEAD":
                raise BadInput(
                    f"{self.root} has no commits yet on its current branch; "
                    "make one, or set workspace.ref"
                ) from None
            raise BadInput(
                f"{self.root} has no branch, tag or commit {ref!r}; fetch it, or mend workspace.ref"
            ) from None
        return commit

    def lend(self, git: Git) -> Git:
        """`git`, able to read this repository's objects. It must write none."""
        objects = quoted(os.fsencode(self.objects)).decode()
        return git.with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES=objects)

    async def uncommitted(self, commit: str, scratch: Git) -> list[str] | None:
        """The paths that differ from `commit`, or None if that is not what is checked out."""
        if not self.has_work_tree:
            return None
        status = await self._git(scratch).text(
            *("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-z"),
            *("--no-renames", "--untracked-files=all"),
        )
        lines = status.split("\0")
        if f"# branch.oid {commit}" not in lines:
            return None
        fields_before_path = {"1": 8, "u": 10, "?": 1}
        return sorted(
            {
                line.split(" ", fields_before_path[line[0]])[-1]
                for line in lines
                if line[:1] in fields_before_path
            }
        )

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

    def _is_gone(self, path: str) -> bool:
        """Whether it was deleted, became a plain folder, or now lies beyond a link."""
        file = self.root / path
        if not os.path.lexists(file) or file.parent.resolve() != file.parent:
            return True
        return file.is_dir() and not file.is_symlink() and not (file / ".git").exists()

    def _git(self, scratch: Git) -> Git:
        # Git LFS stores whatever it is asked to compare.
        return Git(self.root, config={"lfs.storage": str(scratch.folder / "lfs")})


async def _admit(path: Path, allowed: Sequence[Path] | None) -> Path:
    """`path` without links or `..`, if the host may read it."""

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
