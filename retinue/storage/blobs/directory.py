"""A blob store in a folder, which any number of processes may share."""

import asyncio
import os
import tempfile
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from retinue.core.records.record import BlobRef
from retinue.storage.blobs import layout
from retinue.storage.blobs.store import StoreUnavailable

ABANDONED_SECONDS = 24 * 3600


class DirectoryStore:
    """A `BlobStore` in a folder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._root = Path(path).absolute()
        self._incoming = self._root / "incoming"
        self._identity: str | None = None

    async def put(self, content: bytes | AsyncIterable[bytes]) -> BlobRef:
        await self.identity()
        with self._explained():
            if isinstance(content, bytes):  # every turn writes one, so it takes a single thread
                return await asyncio.to_thread(self._write, content)
            draft = await asyncio.to_thread(self._draft)
        try:
            ref = await layout.spool(content, draft, str(self._root))
            with self._explained():
                await asyncio.to_thread(self._publish, draft, self._root / layout.key_of(ref))
        finally:
            await asyncio.to_thread(_discard, draft)
        return ref

    async def get(self, ref: BlobRef) -> bytes:
        return b"".join([piece async for piece in self.stream(ref)])

    def stream(self, ref: BlobRef) -> AsyncIterator[bytes]:
        return layout.verified(self._pieces(ref), ref, str(self._root))

    async def entries(self) -> AsyncIterator[tuple[BlobRef, datetime]]:
        await self.identity()
        with self._explained():
            for folder in await asyncio.to_thread(sorted, self._root.glob(f"{layout.CONTENT}/*")):
                for entry in await asyncio.to_thread(list, self._entries_in(folder)):
                    yield entry

    async def delete(self, ref: BlobRef) -> None:
        await self.identity()
        with self._explained():
            await asyncio.to_thread((self._root / layout.key_of(ref)).unlink, missing_ok=True)

    async def identity(self) -> str:
        if self._identity is None:
            with self._explained():
                self._identity = await asyncio.to_thread(self._open)
        return self._identity

    async def register_namespace(self, namespace_id: str) -> None:
        await self.identity()
        path = self._root / layout.namespace_key(namespace_id)
        with self._explained():
            await asyncio.to_thread(_touch, path)

    async def namespaces(self) -> set[str]:
        await self.identity()
        with self._explained():
            try:
                names = await asyncio.to_thread(os.listdir, self._root / layout.NAMESPACES)
            except FileNotFoundError:
                return set()
        return layout.namespaces_at(names)

    async def forget_namespace(self, namespace_id: str) -> None:
        path = self._root / layout.namespace_key(namespace_id)
        with self._explained():
            await asyncio.to_thread(path.unlink, missing_ok=True)

    def _open(self) -> str:
        marker = self._root / layout.MARKER
        if not marker.exists():
            draft = self._draft()
            try:
                draft.write(layout.new_marker())
                _sync(draft)
                # Unlike a rename, a link fails if another process was first.
                with suppress(FileExistsError):
                    os.link(draft.name, marker)
                _sync_folder(self._root)
            finally:
                _discard(draft)
        identity = layout.identity_in(marker.read_bytes(), str(self._root))
        for leftover in self._incoming.glob("*"):
            with suppress(OSError):
                if leftover.stat().st_mtime < time.time() - ABANDONED_SECONDS:
                    leftover.unlink()
        return identity

    def _draft(self) -> IO[bytes]:
        _make_folder(self._incoming)
        return tempfile.NamedTemporaryFile(dir=self._incoming, delete=False)

    def _write(self, content: bytes) -> BlobRef:
        ref, draft = layout.ref_of(content), self._draft()
        try:
            draft.write(content)
            self._publish(draft, self._root / layout.key_of(ref))
        finally:
            _discard(draft)
        return ref

    def _publish(self, draft: IO[bytes], path: Path) -> None:
        # Replacing an existing blob resets its age, and repairs it if it was damaged.
        _sync(draft)
        _make_folder(path.parent)
        os.replace(draft.name, path)
        _sync_folder(path.parent)

    async def _pieces(self, ref: BlobRef) -> AsyncIterator[bytes]:
        await self.identity()
        with self._explained():
            try:
                file = await asyncio.to_thread((self._root / layout.key_of(ref)).open, "rb")
            except FileNotFoundError:
                raise layout.missing(ref, str(self._root)) from None
            with file:
                while piece := await asyncio.to_thread(file.read, layout.PIECE):
                    yield piece

    def _entries_in(self, folder: Path) -> Iterator[tuple[BlobRef, datetime]]:
        for path in folder.glob("*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                if ref := layout.ref_at(path.relative_to(self._root).as_posix(), status.st_size):
                    yield ref, datetime.fromtimestamp(status.st_mtime, UTC)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreUnavailable(f"cannot use the blob store {self._root}: {error}") from error


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        _sync_folder(path.parent)


def _touch(path: Path) -> None:
    _make_folder(path.parent)
    path.touch()
    _sync_folder(path.parent)


def _sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _discard(draft: IO[bytes]) -> None:
    with suppress(OSError):  # it was published, or the store is away; `_open` removes leftovers
        Path(draft.name).unlink()
    with suppress(OSError):  # on a full disk, closing fails as the write did
        draft.close()
