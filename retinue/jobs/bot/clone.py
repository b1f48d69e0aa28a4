"""The bot's bare clone, in which it makes commits. It is a cache, and may be deleted."""

import asyncio
import re
from dataclasses import replace
from pathlib import Path

from retinue.core.errors import BadInput
from retinue.repo.workspaces.git import Git, GitFailed, new_repository
from retinue.repo.workspaces.remote import Remote

_FORBIDDEN = re.compile(r"\[remote rejected\]|returned error: 403|Permission to .* denied")


class Clone:
    """Fetches and pushes with the bot's token. Nothing here can force a push."""

    def __init__(self, folder: Path, url: str) -> None:
        self.folder, self._remote = folder, Remote(url)
        self._git = Git(folder, {"GIT_DIR": str(folder)})
        self._fetching = asyncio.Lock()

    async def tip(self, branch: str) -> str | None:
        ref = f"refs/heads/{branch}"
        git = await self._remote.online(Git(Path("/")))
        listing = await git.text("ls-remote", "--", self._remote.url, ref, timeout=60)
        return next((row.split()[0] for row in listing.splitlines() if row.split()[1] == ref), None)

    async def fetch(self, branch: str) -> str | None:
        """The branch's last commit, with all of its history. None if there is no such branch."""
        if (tip := await self.tip(branch)) is None:
            return None
        async with self._fetching:
            await asyncio.to_thread(self._remove_locks)
            git = await self._remote.online(await new_repository(self.folder, like=tip))
            ref = f"refs/heads/{branch}"
            await git.run("fetch", "--quiet", "--no-tags", "--", self._remote.url, f"+{ref}:{ref}")
            tidy = {"gc.auto": "6700", "gc.autoDetach": "false"}
            await replace(git, config=tidy).run("gc", "--auto", "--quiet")
            return await git.text("rev-parse", ref)

    async def push(self, commit: str, branch: str, *, dry_run: bool = False) -> None:
        """Raises `BadInput` if the forge forbids it, and `GitFailed` if it is worth another try."""
        git, options = await self._remote.online(self._git), ["--dry-run"] * dry_run
        try:
            await git.run("push", *options, "--", self._remote.url, f"{commit}:refs/heads/{branch}")
        except GitFailed as error:
            if _FORBIDDEN.search(str(error)):
                raise BadInput(f"the forge refused the push to {branch}: {error}") from None
            raise

    async def merge_base(self, one: str, other: str) -> str:
        try:
            return await self._git.text("merge-base", one, other)
        except GitFailed:
            raise BadInput(
                f"the commit {one[:12]} is no longer on its branch, or shares no history with "
                f"{other[:12]}"
            ) from None

    async def contains(self, commit: str, ancestor: str) -> bool:
        return await self._git.succeeds("merge-base", "--is-ancestor", ancestor, commit)

    async def conflict(self, one: str, other: str) -> bool:
        """Always true with a git before 2.38, so ask it only to confirm what the forge says."""
        return not await self._git.succeeds("merge-tree", "--write-tree", one, other)

    async def diff(self, before: str, after: str) -> bytes:
        words = ("diff-tree", "-r", "--binary", "--full-index", "--no-renames")
        return await self._git.run(*words, before, after)

    async def tree_of(self, commit: str) -> str:
        return await self._git.text("rev-parse", f"{commit}^{{tree}}")

    async def commit_with(self, tree: str, parents: list[str], tip: str) -> str | None:
        """The commit up to `tip` that has this tree and these parents."""
        if not await self.contains(tip, parents[0]):  # as after a person's force-push
            return None
        log = await self._git.text("log", "--format=%H %T %P", tip, f"^{parents[0]}", "--")
        rows = (line.split() for line in log.splitlines())
        return next((row[0] for row in rows if row[1:] == [tree, *parents]), None)

    def _remove_locks(self) -> None:
        """A git that was killed leaves them."""
        for lock in (*self.folder.glob("*.lock"), *self.folder.glob("refs/**/*.lock")):
            lock.unlink(missing_ok=True)
