"""A sandbox's folder on the host. Only what is under `files` is ever shown to the sandbox.

record   its `SandboxInfo`, written first
cgroups  the files by which it joins its control groups, written before they are made
image    the server and its settings
command  what the keeper runs, as JSON, for a restart
disk     its limit in bytes, if it has one; an empty file marks it as stopped for disk space
keep     present if `files` must stay when the sandbox ends, until it is deleted
filter   the system calls that it may not make
socket   where the server listens; bound by the creator, so requests queue while it starts
alive    a pipe that the supervisor and the server hold open
group    the server's process group; there once it was started, and empty once it has ended
log      what the supervisor, bubblewrap and the server print as errors
"""

import asyncio
import fcntl
import os
import signal
import socket
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from retinue.core.errors import Unavailable
from retinue.core.payloads.sandbox import SandboxInfo
from retinue.sandboxes.protocol import SandboxGone

DISK_FULL, OVER_DISK_LIMIT = "disk-full", "over-disk-limit"  # the names of those marker files

_LONGEST_ADDRESS = 100
_LOCK_SECONDS = 900  # its holder may be installing programs


@dataclass(frozen=True)
class Folder:
    """The files on the host that hold one sandbox's state."""

    key: str
    path: Path

    @property
    def files(self) -> Path:
        return self.path / "files"

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[int]:
        """Lock out other processes that create or delete.

        Raises `SandboxGone` if the folder is gone.
        """
        try:
            fd = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except FileNotFoundError:
            raise self.gone() from None
        try:
            await self._acquire(fd)
            if not (self.path.exists() and os.path.samestat(os.fstat(fd), self.path.stat())):
                raise self.gone()
            yield fd
        finally:
            os.close(fd)

    async def _acquire(self, fd: int) -> None:
        for _ in range(_LOCK_SECONDS * 50):
            with suppress(BlockingIOError):
                return fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            await asyncio.sleep(0.02)
        raise Unavailable(f"another process keeps {self.path} locked; resume or end that process")

    def record(self) -> SandboxInfo:
        try:
            return SandboxInfo.model_validate_json((self.path / "record").read_bytes())
        except (FileNotFoundError, ValueError):  # half made or half removed
            return SandboxInfo(key=self.key, labels={}, workspace="", home="")

    def has_supervisor(self) -> bool:
        """Whether it is, or once was, fully made."""
        return (self.path / "group").exists()

    def was_started(self) -> bool:
        return self.has_supervisor() or self._is_held()

    def was_interrupted(self) -> bool:
        """Whether it died with its keeper, as at a reboot, so that its files are still whole."""
        with suppress(FileNotFoundError):
            return bool((self.path / "group").read_bytes()) and not self._is_held()
        return False

    def can_restart(self) -> bool:
        """Whether it has ended, and its files are whole."""
        kept = (self.path / "keep").exists() and self.has_supervisor() and not self._is_held()
        return (kept or self.was_interrupted()) and (self.path / "command").exists()

    def give_up_files(self) -> None:
        (self.path / "keep").unlink(missing_ok=True)

    def disk_limit(self) -> int | None:
        with suppress(FileNotFoundError, ValueError):
            return int((self.path / "disk").read_text())
        return None

    def is_running(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe, suppress(FileNotFoundError, ConnectionError):
            probe.setblocking(False)
            with self.address() as address, suppress(BlockingIOError):
                probe.connect(address)
            return True
        return False

    def _is_held(self) -> bool:
        with self.liveness() as liveness:
            return liveness.is_alive()

    @contextmanager
    def liveness(self) -> Iterator["Liveness"]:
        try:
            fd = os.open(self.path / "alive", os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            fd = os.open(os.devnull, os.O_RDONLY)
        try:
            yield Liveness(fd)
        finally:
            os.close(fd)

    def kill(self) -> None:
        """The id is still ours while the pipe is open: the supervisor erases it afterwards."""
        with suppress(FileNotFoundError, ValueError, ProcessLookupError, PermissionError):
            group = int((self.path / "group").read_bytes())
            if self._is_held():
                os.killpg(group, signal.SIGKILL)

    @contextmanager
    def address(self) -> Iterator[str]:
        """A name for the socket that is short enough to bind or connect to."""
        if len(os.fsencode(self.path / "socket")) <= _LONGEST_ADDRESS:
            yield str(self.path / "socket")
        elif os.path.isdir("/proc/self/fd"):
            fd = os.open(self.path, os.O_RDONLY)
            try:
                yield f"/proc/self/fd/{fd}/socket"
            finally:
                os.close(fd)
        else:
            with tempfile.TemporaryDirectory(dir="/tmp") as short:
                os.symlink(self.path, f"{short}/to")
                yield f"{short}/to/socket"

    def gone(self) -> SandboxGone:
        if (self.path / DISK_FULL).exists():
            return SandboxGone(
                f"sandbox {self.key} was stopped because it filled the disk that holds "
                f"{self.path.parent} (RETINUE_DISK_RESERVE_GB)"
            )
        if (self.path / OVER_DISK_LIMIT).exists():
            return SandboxGone(
                f"sandbox {self.key} was stopped because its files took more of the disk than "
                "sandbox.resources.diskGB allows"
            )
        if self.was_interrupted():
            return SandboxGone(f"sandbox {self.key} has ended: it was killed, perhaps by a reboot")
        try:
            with open(self.path / "log", "rb") as log:
                said = " ".join(log.read(1 << 16).decode(errors="replace").split())[-500:]
        except FileNotFoundError:
            return SandboxGone(f"sandbox {self.key} was deleted or reached its lifetime")
        said = "".join(filter(str.isprintable, said))
        return SandboxGone(f"sandbox {self.key} has ended" + (f": {said}" if said else ""))


@dataclass(frozen=True)
class Liveness:
    """The read end of the `alive` pipe, at EOF once the supervisor and the server exit."""

    fd: int

    def is_alive(self) -> bool:
        try:
            return bool(os.read(self.fd, 1 << 16))
        except BlockingIOError:
            return True

    async def stops_within(self, seconds: float) -> bool:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while self.is_alive():
            if loop.time() > deadline:
                return False
            woken = asyncio.Event()
            loop.add_reader(self.fd, woken.set)
            again = loop.call_later(0.1, woken.set)  # macOS does not report a named pipe's end
            try:
                await woken.wait()
            finally:
                again.cancel()
                loop.remove_reader(self.fd)
        return True
