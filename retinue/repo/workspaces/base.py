"""What every sandbox of a run starts from."""

from collections.abc import Sequence

from retinue.core.errors import RetinueError
from retinue.core.records.failure import Failure
from retinue.core.redaction import redact


class WorkspaceError(RetinueError):
    """A workspace operation failed inside the sandbox. A retry there will not help."""


class CommandFailed(WorkspaceError):
    """One of the user's install or setup commands failed."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.reason)
        self.failure = failure


def failure_of(error: RetinueError) -> Failure:
    if isinstance(error, CommandFailed):
        return error.failure
    return Failure(kind="error", message=redact(str(error)))


def some(paths: Sequence[str], most: int = 5) -> str:
    """The first few paths, for a message. Quoting keeps control characters out of terminals."""
    named = ", ".join(repr(path[:200]) for path in paths[:most])
    return named if len(paths) <= most else f"{named} and {len(paths) - most} more"
