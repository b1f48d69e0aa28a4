"""This machine's index of finished installs. The files are in a provider or in the blob store."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import to_json

from retinue.core.graph.models.install import Install
from retinue.core.payloads.sandbox import Environment
from retinue.core.payloads.workspace import Base
from retinue.core.records.record import BlobRef, Record
from retinue.host.config.home import write_whole
from retinue.host.config.locks import try_lock
from retinue.sandboxes.protocol import KeepsSnapshots, SandboxProvider, SandboxSpec
from retinue.storage.blobs.store import BlobMissing, BlobStore

_FORMAT = 2  # raise it when a snapshot's layout changes, or what it may hold


class CacheEntry(Record):
    """The cached result of one `workspace.install`."""

    environment: Environment
    size: int = 0
    warnings: tuple[str, ...] = ()


async def cache_key(
    install: Install, base: Base, provider: SandboxProvider, spec: SandboxSpec
) -> str:
    """A digest of all that the result depends on. A secret counts by its name only."""
    system = await provider.fingerprint(spec) if isinstance(provider, KeepsSnapshots) else ""
    parts = (
        _FORMAT,
        install.model_dump(exclude={"secrets_on_patch"}, exclude_defaults=True),
        base.inputs or (base.commit, base.history),
        (provider.name, type(provider).__qualname__, system, spec.image),
        sorted(spec.env.items()),
        [str(folder) for folder in spec.programs],
    )
    return hashlib.sha256(to_json(parts)).hexdigest()[:32]


@dataclass(frozen=True)
class InstallCache:
    """One file for each key, whose modification time is its last use. It may be deleted."""

    folder: Path

    async def find(
        self, key: str, provider: SandboxProvider, blobs: BlobStore
    ) -> CacheEntry | None:
        """The entry, if all of its files still exist."""
        if (entry := _read(self._file(key))) is None:
            return None
        if archives := entry.environment.archives:
            whole = await _exists(archives.workspace, blobs) and await _exists(archives.home, blobs)
        else:
            whole = isinstance(provider, KeepsSnapshots) and await provider.has_snapshot(key)
        if whole:
            self._file(key).touch()
        return entry if whole else None

    def write(self, entry: CacheEntry) -> None:
        write_whole(self._file(entry.environment.key), entry.model_dump_json())

    @asynccontextmanager
    async def locked(self, key: str, on_wait: Callable[[], None]) -> AsyncIterator[None]:
        """Keep other runs on this machine from building or deleting the same key."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        while (lock := try_lock(self.folder / f"{key}.lock")) is None:
            on_wait()
            await asyncio.sleep(0.2)
        with lock:
            yield

    def entries(self) -> list[tuple[float, CacheEntry]]:
        """Each entry with the time of its last use, the oldest first."""
        found = []
        for file in self.folder.glob("*.json"):
            with suppress(FileNotFoundError):
                if entry := _read(file):
                    found.append((file.stat().st_mtime, entry))
        return sorted(found, key=lambda each: each[0])

    async def delete(self, entry: CacheEntry, providers: Mapping[str, SandboxProvider]) -> bool:
        """False if it is in use, or its backend is not at hand. Archives are left to blob gc."""
        environment = entry.environment
        if (lock := try_lock(self.folder / f"{environment.key}.lock")) is None:
            return False
        with lock:
            if environment.archives is None:
                provider = providers.get(environment.backend)
                if not isinstance(provider, KeepsSnapshots):
                    return False
                if not await provider.delete_snapshot(environment.key):
                    return False
            self._file(environment.key).unlink(missing_ok=True)
        return True

    async def shrink(self, limit: int, providers: Mapping[str, SandboxProvider]) -> None:
        """Delete the least recently used entries until the rest fit in `limit` bytes."""
        entries = [entry for _, entry in self.entries()]
        total = sum(entry.size for entry in entries)
        for entry in entries:
            if total > limit and await self.delete(entry, providers):
                total -= entry.size

    def unused_for(self, seconds: float) -> list[CacheEntry]:
        return [entry for used, entry in self.entries() if used < time.time() - seconds]

    def _file(self, key: str) -> Path:
        return self.folder / f"{key}.json"


def _read(file: Path) -> CacheEntry | None:
    try:
        return CacheEntry.model_validate_json(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


async def _exists(ref: BlobRef, blobs: BlobStore) -> bool:
    try:
        async with aclosing(blobs.stream(ref)) as pieces:  # type: ignore[type-var]
            await anext(pieces, b"")
    except BlobMissing:
        return False
    return True
