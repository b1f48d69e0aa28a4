"""Which paths a patch may change."""

from collections.abc import Iterable, Sequence

from retinue.repo.workspaces.base import some


def forbidden(
    paths: Iterable[str], protect: Sequence[str], allow: Sequence[str] | None
) -> str | None:
    """Why a patch that changes `paths` is invalid, if it is. `allow=None` allows all."""
    paths = list(paths)
    reasons = []
    if protected := _select(paths, protect, matching=True):
        reasons.append(f"{some(protected)}, which `protect` forbids ({', '.join(protect)})")
    if allow is not None and (outside := _select(paths, allow, matching=False)):
        covered = ", ".join(allow) or "it is empty"
        reasons.append(f"{some(outside)}, which `allow` does not cover ({covered})")
    return f"the patch changes {'; and '.join(reasons)}" if reasons else None


def changes_existing(
    paths: Iterable[str], existing: Iterable[str], protect_existing: Sequence[str]
) -> str | None:
    """Why a patch that changes `paths` breaks `protectExisting`, if it does."""
    known = set(existing)
    protected = matching((path for path in paths if path in known), protect_existing)
    if not protected:
        return None
    return (
        f"the patch changes {some(protected)}, which `protectExisting` forbids "
        f"({', '.join(protect_existing)}); put new tests in new files"
    )


def matching(paths: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """The paths that these gitignore patterns match."""
    return _select(list(paths), patterns, matching=True)


def _select(paths: list[str], patterns: Sequence[str], *, matching: bool) -> list[str]:
    from pathspec import GitIgnoreSpec

    spec = GitIgnoreSpec.from_lines(patterns)
    # pathspec's regular expressions stop at a line break, which git takes as any other character.
    return [path for path in paths if spec.match_file(path.replace("\n", "\x01")) == matching]
