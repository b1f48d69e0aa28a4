"""A repository at a URL, which the host fetches with its own credentials."""

import base64
import os
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from retinue.core.errors import BadInput, Unavailable
from retinue.core.graph.models.workspace import Workspace
from retinue.core.redaction import protect
from retinue.repo.workspaces.git import Git, GitFailed, new_repository

_PROTOCOLS = "https:http:ssh:git"
_COMMIT = re.compile(r"[0-9a-fA-F]{7,64}")
_REFUSED = re.compile(
    r"Authentication failed|could not read (Username|Password)|Permission denied|Host key verif"
    r"|not found|not exported|not appear to be a git repo|returned error: 40[134]"
)

_tokens: dict[str, Callable[[], Awaitable[str]]] = {}  # by URL


@contextmanager
def using_token(url: str, token: Callable[[], Awaitable[str]]) -> Iterator[None]:
    """Meanwhile, git in this process reaches the repository at `url` with that token."""
    _tokens[url] = token
    try:
        yield
    finally:
        _tokens.pop(url, None)


@dataclass(frozen=True)
class Remote:
    """A repository at a URL."""

    url: str

    async def online(self, git: Git) -> Git:
        """`git`, able to reach it. A token goes in a variable: any user can read arguments."""
        git = git.with_env(GIT_ALLOW_PROTOCOL=_PROTOCOLS)
        if (token := _tokens.get(self.url)) is None:
            return git
        protect(secret := base64.b64encode(f"x-access-token:{await token()}".encode()).decode())
        number = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        return git.with_env(
            GIT_CONFIG_COUNT=str(number + 1),
            **{
                f"GIT_CONFIG_KEY_{number}": f"http.{self.url}.extraHeader",
                f"GIT_CONFIG_VALUE_{number}": f"Authorization: Basic {secret}",
            },
        )

    async def resolve(self, workspace: Workspace) -> tuple[str, str]:
        """What to fetch for the ref, and some object id, whose length tells the hash function."""
        ref = workspace.ref
        git = await self.online(Git(Path("/")))
        names = [ref, f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}"]
        patterns = [] if _COMMIT.fullmatch(ref) else [ref]
        with self._explained():
            listing = await git.text("ls-remote", "--", self.url, *patterns, timeout=60)
        ids = {name: id_ for id_, name in re.findall(r"(\w+)\t(.+)", listing)}
        for name in names:
            if name in ids:
                return name, ids[name]
        if ids and _COMMIT.fullmatch(ref):  # only a fetch can tell whether it is there
            return ref, next(iter(ids.values()))
        raise self._lacks(ref)

    async def fetch(self, workspace: Workspace, folder: Path) -> tuple[Git, str]:
        """A new repository in `folder` that holds the commit at the ref, and that commit."""
        name, some_id = await self.resolve(workspace)
        git = await new_repository(folder, like=some_id)
        online = await self.online(git)
        fetch = ("fetch", "--quiet", "--no-recurse-submodules")
        depth = 2**31 - 1 if workspace.history == "full" else workspace.history
        # Tags come along only with a commit that is fetched into a ref.
        options = ["--no-tags", "--", self.url, name]
        if depth > 1:
            options = ["--", self.url, f"{name}:refs/base"]
        with suppress(GitFailed):
            await online.run(*fetch, f"--depth={depth}", *options)
            return git, await git.text("rev-parse", "--verify", "FETCH_HEAD^{commit}")
        # No server fetches a commit by a short id, and some refuse full ids or shallow fetches.
        wanted = "+refs/*:refs/fetched/*" if _COMMIT.fullmatch(name) else name
        with self._explained():
            await online.run(*fetch, "--tags" if depth > 1 else "--no-tags", "--", self.url, wanted)
        try:
            found = "FETCH_HEAD" if wanted == name else name
            return git, await git.text("rev-parse", "--verify", f"{found}^{{commit}}")
        except GitFailed:
            raise self._lacks(workspace.ref) from None

    def _lacks(self, ref: str) -> BadInput:
        return BadInput(
            f"{self.url} has no branch, tag or commit {ref!r}; push it, or fix workspace.ref"
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except GitFailed as error:
            if _REFUSED.search(str(error)):
                raise BadInput(
                    f"cannot fetch {self.url}; check workspace.repo, and that git on the host can "
                    f"read it without asking, by an ssh key or a credential helper: {error}"
                ) from None
            raise Unavailable(f"cannot fetch {self.url}: {error}") from None
