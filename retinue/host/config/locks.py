"""Locks that the operating system releases when their holder dies, however it dies."""

import fcntl
from pathlib import Path
from typing import BinaryIO


def try_lock(path: Path, kind: int = fcntl.LOCK_EX) -> BinaryIO | None:
    """The locked file, which closing releases, or None if it is held."""
    file = path.open("ab")
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def is_locked(path: Path) -> bool:
    # A shared lock, so that two processes that are only checking do not block each other.
    if looking := try_lock(path, fcntl.LOCK_SH):
        looking.close()
    return looking is None
