"""Stopping sandboxes that pass their `diskGB`, or that take the last of the disk."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import structlog

from retinue.sandboxes.daemon.folder import DISK_FULL, OVER_DISK_LIMIT, Folder
from retinue.sandboxes.daemon.subprocesses import HOST_ENV

_MEASURING_SHARE = 0.1  # of the time, at most, while the disk has room

log = structlog.get_logger()


def reserve_on(path: Path, wanted: float) -> int:
    """The bytes to keep free on the disk that holds `path`: at most a tenth of it."""
    return int(min(wanted, shutil.disk_usage(path).total / 10))


class DiskLimits:
    """Enforces the limits of the sandboxes in one folder. It needs no Temporal."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._next_measurement = 0.0

    def enforce(self, folders: Iterable[Folder], reserve: float) -> None:
        """Blocks. Call it several times a second."""
        began, reserve = time.monotonic(), reserve_on(self._root, reserve)
        is_low = shutil.disk_usage(self._root).free < reserve
        if began < self._next_measurement and not is_low:
            return
        sizes = {each: _size(each) for each in folders if is_low or each.disk_limit()}
        self._next_measurement = began + (time.monotonic() - began) / _MEASURING_SHARE
        for folder, size in sizes.items():
            if (limit := folder.disk_limit()) and size > limit:
                _stop(folder, OVER_DISK_LIMIT)
        if is_low and sizes:
            # One that was stopped counts until its files are gone, so no second one is stopped.
            largest, free = max(sizes, key=sizes.__getitem__), shutil.disk_usage(self._root).free
            # If something else has filled the disk, a small sandbox is left to finish.
            if free < reserve and sizes[largest] > max(free, reserve / 10):
                _stop(largest, DISK_FULL)


def _size(folder: Folder) -> int:
    # `du` fails for a file that is deleted while it counts, and still prints the total.
    argv = ["du", "-skx", str(folder.files)]
    done = subprocess.run(argv, env=HOST_ENV, capture_output=True, check=False)
    return int(done.stdout.split()[0]) << 10 if done.stdout else 0


def _stop(folder: Folder, marker: str) -> None:
    if folder.is_running():
        with suppress(OSError):  # an empty file needs no block, so a full disk takes it too
            os.close(os.open(folder.path / marker, os.O_CREAT | os.O_WRONLY, 0o600))
        folder.give_up_files()
        folder.kill()
        log.warning(str(folder.gone()))
