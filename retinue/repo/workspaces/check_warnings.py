"""Mistakes in a check that show as soon as the base is known."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from retinue.core.errors import BadInput
from retinue.core.graph.errors import nearest
from retinue.core.graph.models.check import CommandCheck
from retinue.repo.workspaces.rules import matching

_MOST = 5


def unmatched_patterns(checks: Iterable[CommandCheck], paths: Sequence[str]) -> list[str]:
    """Warnings for the patterns that are meant to protect files of the base, and match none."""
    patterns = {
        (key, pattern): None
        for check in checks
        for key, listed in [("protect", check.protect), ("protectExisting", check.protect_existing)]
        for pattern in listed
        if not pattern.startswith("!")
    }
    top = sorted({"".join(path.partition("/")[:2]) for path in paths})[:1000]
    warnings = []
    for key, pattern in patterns:
        if not matching(paths, [pattern]):
            warning = f"the check's `{key}` pattern {pattern!r} matches no file of the base."
            warnings.append(warning + nearest(pattern, top))
            if len(warnings) == _MOST:
                break
    return warnings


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
