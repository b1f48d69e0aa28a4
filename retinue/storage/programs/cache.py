"""The program cache. An installation in it is either complete or absent."""

import asyncio
import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import platformdirs
import structlog

from retinue.core.errors import Unavailable

log = structlog.get_logger()

_WHOLE = ".installed"
_PROGRESS_SECONDS = 10


def cache_folder() -> Path:
    chosen = os.environ.get("RETINUE_CACHE")
    return Path(chosen or platformdirs.user_cache_dir("retinue")).expanduser().absolute()


async def installed(name: str, fill: Callable[[Path], Awaitable[None]]) -> Path:
    """Return the cache folder of this name, calling `fill` first if it is not installed yet.

    `fill` gets the empty folder at its final path. Put a version in the name: a complete folder is
    never filled again.
    """
    folder = cache_folder() / "programs" / _folder_name(name)
    if (folder / _WHOLE).exists():
        return folder
    from filelock import AsyncFileLock

    progress = asyncio.create_task(_report_progress(name))
    try:
        _make_public_folders(folder.parent)
        async with AsyncFileLock(f"{folder}.lock"):
            if not (folder / _WHOLE).exists():
                log.info("installing", program=name, folder=str(folder))
                await _fill_afresh(folder, fill)
                log.info("installed", program=name)
    except OSError as error:
        raise Unavailable(
            f"cannot install {name} in {folder}: {error}; "
            "set RETINUE_CACHE to a writable folder with free space"
        ) from error
    finally:
        progress.cancel()
    return folder


async def _fill_afresh(folder: Path, fill: Callable[[Path], Awaitable[None]]) -> None:
    # Filled in place and marked last, because a conda prefix holds its own path and cannot move.
    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    await fill(folder)
    await asyncio.to_thread(_open_to_all, folder)
    (folder / _WHOLE).touch()
    (folder / _WHOLE).chmod(0o644)


async def _report_progress(name: str) -> None:
    began = time.monotonic()
    while True:
        await asyncio.sleep(_PROGRESS_SECONDS)
        log.info("still installing", program=name, seconds=round(time.monotonic() - began))


def _folder_name(name: str) -> str:
    plain = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip(".-")[:80]
    if name and plain == name:
        return name
    return f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _make_public_folders(folder: Path) -> None:
    for missing in reversed([each for each in (folder, *folder.parents) if not each.exists()]):
        missing.mkdir(exist_ok=True)
        missing.chmod(0o755)


def _open_to_all(folder: Path) -> None:
    """A sandbox runs these programs as another user, whatever the installer's umask was."""
    for path in (folder, *folder.rglob("*")):
        mode = path.lstat().st_mode
        wanted = mode | (0o555 if mode & stat.S_IXUSR else 0o444)
        if wanted != mode and not stat.S_ISLNK(mode):
            path.chmod(stat.S_IMODE(wanted))
