"""Validate `repo` and `ref`, and find the repository that they name."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from retinue.core.errors import BadInput
from retinue.core.graph.models.workspace import Workspace
from retinue.repo.workspaces.local import Local
from retinue.repo.workspaces.remote import Remote

# No user or host starts with a hyphen, which ssh would take as an option.
_USER = r"(?:\w[\w.+~-]*@)?"
_HOST = r"(?:\w[\w.-]*|\[[0-9A-Fa-f:.]+\])"
_URL = re.compile(
    rf"https?://(?:[^/@:]+@)?{_HOST}(?::\d+)?(?:/.*)?"
    rf"|(?:ssh|git)://{_USER}{_HOST}(?::\d+)?/.*"
    rf"|{_USER}{_HOST}:(?![:-]|//).+"
)


async def check_source(workspace: Workspace, *, allowed: Sequence[Path] | None) -> None:
    """Raise if the repository or the ref is not available. Copies nothing."""
    if workspace.repo is not None:
        source = await find(workspace.repo, workspace.ref, allowed)
        await source.resolve(workspace)


def is_path(repo: str) -> bool:
    """Git's own rule for telling a path from a URL."""
    return ":" not in repo.partition("/")[0]


async def find(repo: str, ref: str, allowed: Sequence[Path] | None) -> Local | Remote:
    if not ref or ref.startswith(("-", "+", "^")) or not ref.isprintable() or ":" in ref:
        raise BadInput(f"workspace.ref is {ref!r}; it must be a branch, a tag or a commit")
    if re.match(r"[\w+]+://[^/@]*:[^/]*@", repo):
        raise BadInput(
            "workspace.repo holds a password, which the run's history would keep; "
            "take it out, and give it to the host's git credential helper"
        )
    if repo and not re.search(r"[\x00-\x1f]", repo):
        if file := re.fullmatch(r"file://(?:localhost)?(/(?:(?!%00).)*)", repo):
            return await Local.find(Path(unquote(file[1])), allowed)
        if is_path(repo):
            return await Local.find(Path(os.path.expanduser(repo)), allowed)
        if _URL.fullmatch(repo):
            return Remote(repo)
    raise BadInput(
        f"workspace.repo is {repo!r}; it must be a folder, user@host:path, "
        "or an https, http, ssh, git or file URL"
    )
