"""What every sandbox of a run starts from."""

from collections.abc import Sequence

from retinue.errors import RetinueError
from retinue.graph.record import BlobRef, Record


class WorkspaceError(RetinueError):
    """A step failed inside the sandbox. Trying again there will not help."""


class Pack(Record):
    objects: BlobRef
    index: BlobRef


class Checkout(Record):
    """One commit without its history, as git packs."""

    path: str  # "." for the repository itself
    commit: str
    packs: tuple[Pack, ...]


class Base(Record):
    commit: str | None = None  # None without a repository
    checkouts: tuple[Checkout, ...] = ()  # the repository, then its submodules from the top down
    conversions: BlobRef | None = None  # git attributes of the files that a checkout converts
    warnings: tuple[str, ...] = ()


def some(paths: Sequence[str], most: int = 5) -> str:
    """The first few paths, for a message. Quoting keeps control characters out of terminals."""
    named = ", ".join(repr(path[:200]) for path in paths[:most])
    return named if len(paths) <= most else f"{named} and {len(paths) - most} more"
