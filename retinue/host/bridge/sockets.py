"""Publish a listening socket under a shared name, which the newest host takes over.

A frozen host would never release a lock. So each host listens under its own name, and renames a
hard link to that socket over the shared name.
"""

import asyncio
import os
import secrets
import socket
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

from retinue.serving import listen

_LOOK_SECONDS = 0.5
_FROZEN_SECONDS = 3  # a listener touches its file at every look
_LONGEST_ADDRESS = 103  # bytes, on macOS; Linux takes 107


@asynccontextmanager
async def published(
    folder: Path, name: str, *, tcp: bool, defer: bool = False
) -> AsyncIterator[socket.socket]:
    """Listen at `<folder>/<name>.sock`, or with `tcp` on the loopback port in `<name>.port`.

    Taking the name breaks the connections to its holder. With `defer`, a holder that is alive
    keeps the name until it gives it up.
    """
    shared = folder / f"{name}.{'port' if tcp else 'sock'}"
    own = folder / f".{secrets.token_hex(6)}"
    with ExitStack() as stack:
        listener = stack.enter_context(listen() if tcp else socket.socket(socket.AF_UNIX))
        if tcp:
            own.write_text(f"{listener.getsockname()[1]}\n")
        else:
            with _address(own) as address:
                listener.bind(address)
            listener.listen(1024)
        stack.callback(_withdraw, own, shared)
        own.chmod(0o644 if tcp else 0o666)  # the folder's private parent keeps other users out
        if not defer:
            _take(own, shared)
        keeping = asyncio.create_task(_keep(own, shared, defer=defer))
        stack.callback(keeping.cancel)
        yield listener


def _take(own: Path, shared: Path) -> None:
    link = own.with_suffix(".link")
    os.link(own, link)
    link.replace(shared)


def _holds(own: Path, shared: Path) -> bool:
    return shared.exists() and own.samefile(shared)


def _withdraw(own: Path, shared: Path) -> None:
    # A host that takes the name between these two steps finds it missing, and takes it again.
    with suppress(FileNotFoundError):
        if _holds(own, shared):
            shared.unlink()
    own.unlink(missing_ok=True)


async def _keep(own: Path, shared: Path, *, defer: bool) -> None:
    """Take the name back if a previously frozen host took it and then exited."""
    while defer:
        with suppress(OSError):
            os.utime(own)
            if _is_abandoned(shared):
                _take(own, shared)
                break
        await asyncio.sleep(0.05)
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        with suppress(OSError):
            os.utime(own)
            if not _holds(own, shared) and await _is_dead(shared):
                _take(own, shared)


def _is_abandoned(shared: Path) -> bool:
    return not shared.exists() or time.time() - shared.stat().st_mtime > _FROZEN_SECONDS


async def _is_dead(shared: Path) -> bool:
    tcp = shared.suffix == ".port"
    with socket.socket(socket.AF_INET if tcp else socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            if tcp:
                async with asyncio.timeout(_LOOK_SECONDS):
                    port = int(shared.read_text())
                    await asyncio.get_running_loop().sock_connect(probe, ("127.0.0.1", port))
            else:
                with _address(shared) as address:
                    probe.connect(address)
        except (ConnectionRefusedError, FileNotFoundError):
            return True
    return False


@contextmanager
def _address(path: Path) -> Iterator[str]:
    """`path`, by way of a link if it is too long to be a socket's address."""
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        yield str(path)
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # TMPDIR may itself be too long
        os.symlink(path.parent.absolute(), f"{short}/to")
        yield f"{short}/to/{path.name}"
