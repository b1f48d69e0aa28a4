"""The optional part of the provider protocol that keeps a sandbox's files for later sandboxes."""

from typing import Protocol, runtime_checkable

from retinue.core.errors import RetinueError
from retinue.sandboxes.protocol import SandboxSpec


class SnapshotMissing(RetinueError):
    """`create` was given a `SandboxSpec.snapshot` that does not exist."""


@runtime_checkable
class KeepsSnapshots(Protocol):
    """A provider that has these methods stores the result of `workspace.install` itself.

    For any other, Retinue copies the files through the blob store. A snapshot's name is 32
    lowercase hex digits. A sandbox created with `SandboxSpec.snapshot` has the snapshot's workspace
    and home, at the same paths, and none of its processes, commands or temporary files.
    """

    async def fingerprint(self, spec: SandboxSpec) -> str:
        """Text that differs when files built in one sandbox may not work in another.

        It covers the image's id, the mounts and the platform, and is part of the cache key.
        """

    async def save_snapshot(self, key: str, name: str) -> int:
        """Keep the sandbox's workspace and home, whole or not at all. Returns their size in bytes.

        The sandbox is only deleted afterwards, so this may end it. An existing snapshot is kept.
        """

    async def has_snapshot(self, name: str) -> bool: ...

    async def delete_snapshot(self, name: str) -> bool:
        """False if a sandbox still needs it, so that it was kept. A missing one is no error."""
