"""The ancestors and tags of the base, for `workspace.history`."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from retinue.repo.workspaces.git import Git, GitFailed

Depth = int | Literal["full"]


@dataclass(frozen=True)
class History:
    """The earlier commits and tags that a workspace includes, packed."""

    pack: Path  # every object of the commits and tags, with its index beside it
    listing: bytes  # what `Base.history` refers to
    cut_short: bool  # the source is a shallow clone that has fewer commits than were asked for


async def pack_history(git: Git, source: Git, commit: str, depth: Depth) -> History:
    """Pack `commit` and its ancestors to the given depth, and the tags that point at them.

    `git` is a scratch repository that can read the objects. `source` has the tags.
    """
    shallow_file = await source.text("rev-parse", "--git-path", "shallow")
    boundary = await asyncio.to_thread(_read, source.folder / shallow_file)
    await _write_shallow(git, boundary)
    listing = await git.text("rev-list", "--parents", commit)
    parents = {line.split()[0]: line.split()[1:] for line in listing.splitlines()}
    kept = _within(depth, commit, parents)
    shallow = sorted(c for c in kept if c in boundary or not kept.issuperset(parents[c]))
    await _write_shallow(git, set(shallow))
    # A shallow commit hides all of its parents, so this may be fewer than `kept`.
    reachable = set((await git.text("rev-list", commit)).split())
    tags = await _tags(source, reachable)
    wanted = "".join(f"{id_}\n" for id_ in (commit, *tags.values()))
    checksum = await git.run(
        "pack-objects", "--quiet", "--revs", "--delta-base-offset", "history", stdin=wanted.encode()
    )
    lines = [
        f"base {commit}",
        *(f"shallow {id_}" for id_ in shallow if id_ in reachable),
        *(f"tag {id_} {name}" for name, id_ in tags.items()),
    ]
    return History(
        pack=git.folder / f"history-{checksum.decode().strip()}.pack",
        listing="".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"),
        cut_short=bool(boundary & reachable) and (depth == "full" or len(reachable) < depth),
    )


def _within(depth: Depth, commit: str, parents: dict[str, list[str]]) -> set[str]:
    """The commits that `git clone --depth` would take."""
    if depth == "full":
        return set(parents)
    kept, level = set[str](), {commit}
    while level and depth:
        kept |= level
        level, depth = {parent for child in level for parent in parents[child]} - kept, depth - 1
    return kept


async def _tags(source: Git, commits: set[str]) -> dict[str, str]:
    """The ids of the tags that point at `commits`, by their full names."""
    try:
        listing = await source.text("show-ref", "--tags", "--dereference")
    except GitFailed:  # there are none
        return {}
    ids = {name: id_ for id_, name in (line.split(" ", 1) for line in listing.split("\n"))}
    return {
        name: id_
        for name, id_ in ids.items()
        if not name.endswith("^{}") and ids.get(f"{name}^{{}}", id_) in commits
    }


def _read(shallow_file: Path) -> set[str]:
    return set(shallow_file.read_text().split()) if shallow_file.exists() else set()


async def _write_shallow(git: Git, commits: set[str]) -> None:
    if commits:
        text = "".join(f"{commit}\n" for commit in sorted(commits))
        await asyncio.to_thread((git.folder / "shallow").write_text, text)
