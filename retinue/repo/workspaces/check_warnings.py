"""Mistakes in a check that show as soon as the base is known."""

import os
import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path

from retinue.core.errors import BadInput
from retinue.core.graph.errors import nearest
from retinue.core.graph.models.check import CommandCheck
from retinue.repo.workspaces.rules import matching

_MOST = 5
_FOLDER = re.compile(r"/?([\w-]+)(?:/\**)?")


def unmatched_patterns(checks: Iterable[CommandCheck], paths: Sequence[str]) -> list[str]:
    """Warnings for the patterns that protect no file of the base, as one may to forbid new files.

    It raises `BadInput` where a typo would leave files open that the check was meant to protect.
    """
    top = sorted({"".join(path.partition("/")[:2]) for path in paths})[:1000]
    warnings: dict[str, None] = {}
    for check in checks:
        keys = {"protect": check.protect, "protectExisting": check.protect_existing}
        protected = matching(paths, [*check.protect, *check.protect_existing])
        covered = {"".join(path.partition("/")[:2]) for path in protected}
        open_folders = [name for name in top if name.endswith("/") and name not in covered]
        for key, pattern in ((name, each) for name in keys for each in keys[name]):
            if pattern.startswith("!") or len(warnings) == _MOST or matching(paths, [pattern]):
                continue
            problem = f"the check's `{key}` pattern {pattern!r} matches no file of the base."
            folder = _FOLDER.fullmatch(pattern)
            meant = get_close_matches(f"{folder[1]}/", open_folders, cutoff=0.8) if folder else []
            problem += nearest(pattern, meant or top)
            if meant or (key == "protectExisting" and not protected):
                raise BadInput(f"{problem} Correct it, or remove it")
            warnings[problem] = None
    return list(warnings)


def refuse_mounted_checkout(root: Path, paths: Sequence[str], mounts: Iterable[Path]) -> None:
    """Refuse a mount that shows sandboxes files of the user's own checkout."""
    for mount in mounts:
        real = Path(os.path.realpath(mount))
        folder = f"{real.relative_to(root)}/" if real.is_relative_to(root) else None
        if root.is_relative_to(real) or (folder and any(p.startswith(folder) for p in paths)):
            raise BadInput(
                f"the check may not test the patch: the mount {os.fspath(mount)!r} holds files of "
                "your own checkout, which tests import if it is installed as editable; "
                "remove that mount, and build the environment with workspace.install"
            )
