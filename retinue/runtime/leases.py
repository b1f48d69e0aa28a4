"""Which process hosts a private task queue: the one that locks its lease and keeps it fresh."""

import asyncio
import json
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import structlog

from retinue.core.errors import Unavailable
from retinue.host.config.locks import is_locked, try_lock

Keys = Mapping[str, str]  # a fingerprint of each model provider's key

_FROZEN = 3  # seconds of silence from a queue's owner before another host takes over

log = structlog.get_logger()


class TakenOver(Unavailable):
    """A command with another model key has asked for this host's work."""


async def hold(lease: Path, keys: Keys | None, start_polling: Callable[[], None]) -> None:
    """Take the lease once no living process has it, and keep it until cancelled.

    Among hosts that state their `keys`, a later one with another key takes the lease at once.
    """
    lock, request = try_lock(lease), lease.with_name(f"{lease.name}.wanted")
    takes_over = lock is None and has_other_key(lease, keys)
    if takes_over:
        log.info("taking over from the process that hosts this with another key")
    elif lock is None:
        log.info("another process hosts this run; following it")
    try:
        while lock is None and not _stale(lease):
            if takes_over:
                request.touch()
            await asyncio.sleep(0.1)
            lock = try_lock(lease)
    finally:
        if lock or takes_over:
            request.unlink(missing_ok=True)
    try:
        lease.write_text(json.dumps(keys or {}))
        start_polling()
        while not (keys and request.exists()):
            with suppress(FileNotFoundError):
                os.utime(lease)
            await asyncio.sleep(0.5)
            lock = lock or try_lock(lease)  # a frozen owner keeps it until it ends
        raise TakenOver("a command with another model key hosts it from now on")
    finally:
        if lock:
            lease.unlink(missing_ok=True)
            lock.close()


def has_live_owner(lease: Path) -> bool:
    return lease.exists() and is_locked(lease) and not _stale(lease)


def has_other_key(lease: Path, keys: Keys | None) -> bool:
    """Whether the lease's owner has a different key for one of these providers."""
    with suppress(FileNotFoundError, ValueError):  # an owner of an earlier release writes nothing
        theirs = json.loads(lease.read_text())
        return any(theirs.get(name, key) != key for name, key in (keys or {}).items())
    return False


def _stale(lease: Path) -> bool:
    try:
        return time.time() - lease.stat().st_mtime > _FROZEN
    except FileNotFoundError:
        return False
