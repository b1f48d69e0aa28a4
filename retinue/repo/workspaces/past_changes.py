"""The last changes of a repository's main branch, each with its words and its patch."""

import re
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from retinue.core.errors import BadInput
from retinue.core.graph.models.workspace import Workspace
from retinue.core.records.text import cut
from retinue.repo.workspaces.git import Git, GitFailed
from retinue.repo.workspaces.remote import Remote
from retinue.repo.workspaces.sources import find

_MESSAGE_BYTES = 20_000
_ONLY_NAMES_A_MERGE = re.compile(r"Merge (pull request|(remote-tracking )?branch|tag) .*")
_PLAIN_LOG = ("log", "--no-show-signature", "--encoding=UTF-8", "-z", "--format=%B")
_DIFF = ("diff-tree", "-r", "--ignore-submodules")


@dataclass(frozen=True)
class PastChange:
    """A commit of the main branch: a merge, a squash, or one that was pushed to it."""

    commit: str
    parent: str
    message: str
    paths: tuple[str, ...]  # that it adds or edits
    patch: bytes  # as a worker's is made


async def past_changes(repo: str, ref: str | None, count: int) -> AsyncGenerator[PastChange, None]:
    """Up to `count` of them, the newest first. A commit that changes no file is not one."""
    async with _opened(repo, ref) as (git, tip):
        listing = await git.text("rev-list", "--first-parent", "--parents", tip, "--")
        for commit, *parents in map(str.split, listing.splitlines()):
            if not (parents and count):  # the first commit, or the end of a shallow clone
                return
            pair = (parents[0], commit)
            options = ("--patch", "--binary", "--full-index", "--find-renames")
            if patch := await git.run(*_DIFF, *options, *pair):
                names = await git.text(*_DIFF, "--name-only", "-z", "--diff-filter=d", *pair)
                message, paths = await _message(git, *pair), tuple(names.split("\0")[:-1])
                yield PastChange(commit, parents[0], message, paths, patch)
                count -= 1


@asynccontextmanager
async def _opened(repo: str, ref: str | None) -> AsyncIterator[tuple[Git, str]]:
    try:
        source = await find(repo, "HEAD" if ref is None else ref, None)
        if isinstance(source, Remote):
            whole = Workspace.model_construct(repo=repo, ref=ref or "HEAD", history="full")
            with tempfile.TemporaryDirectory(prefix="retinue-eval-") as folder:
                yield await source.fetch(whole, Path(folder, "git"))
            return
        git = Git(source.root)
        named = Workspace.model_construct(repo=repo, ref=ref or await _main_branch(git))
        yield git, await source.resolve(named)
    except BadInput as error:
        said = str(error).replace("workspace.repo", "--repo").replace("workspace.ref", "--ref")
        raise BadInput(said) from None


async def _main_branch(git: Git) -> str:
    names = ["main", "master"]
    with suppress(GitFailed):
        default = await git.text("symbolic-ref", "refs/remotes/origin/HEAD")
        names = [default.removeprefix("refs/remotes/origin/")]
    for ref in (f"refs/{kind}/{name}" for kind in ("heads", "remotes/origin") for name in names):
        with suppress(GitFailed):
            return await git.text("rev-parse", "--verify", ref)
    return "HEAD"


async def _message(git: Git, parent: str, commit: str) -> str:
    """Its own message and, for a merge, those of the commits that it brought."""
    own = await git.run(*_PLAIN_LOG, "-1", commit, "--")
    merged = await git.run(*_PLAIN_LOG, "--no-merges", "--reverse", f"{parent}..{commit}", "--")
    messages = [each.strip() for each in (own + merged).decode(errors="replace").split("\0")]
    first, _, rest = messages[0].partition("\n")
    words = [rest.strip() if _ONLY_NAMES_A_MERGE.fullmatch(first) else messages[0], *messages[1:]]
    text = "\n\n".join(dict.fromkeys(filter(None, words))) or first
    return cut(text, _MESSAGE_BYTES) or "(The commit has no message.)"
