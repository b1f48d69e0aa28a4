"""What every sandbox of a run starts from."""

from collections.abc import Sequence

from retinue.core.errors import RetinueError


class WorkspaceError(RetinueError):
    """A workspace operation failed inside the sandbox. A retry there will not help."""


def some(paths: Sequence[str], most: int = 5) -> str:
    """The first few paths, for a message. Quoting keeps control characters out of terminals."""
    named = ", ".join(repr(path[:200]) for path in paths[:most])
    return named if len(paths) <= most else f"{named} and {len(paths) - most} more"
