"""Snapshots of `local` sandboxes: folders that later sandboxes see through an overlay, or copy."""

import fcntl
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from retinue.core.errors import BadInput
from retinue.sandboxes.daemon import supervisor
from retinue.sandboxes.daemon.folder import Folder
from retinue.sandboxes.daemon.subprocesses import run_subprocess
from retinue.sandboxes.local.seccomp import call_filter
from retinue.sandboxes.protocol import SnapshotMissing

PARTS = ("workspace", "home")

_COPY_SECONDS = 1800


@dataclass(frozen=True)
class SnapshotFolders:
    """The snapshots under a provider's `root`. Every method blocks.

    A sandbox's folder has a file `snapshot` with the name of the one that it needs.
    """

    root: Path

    def path(self, name: str) -> Path:
        if not re.fullmatch("[0-9a-f]{32}", name):
            raise BadInput(f"{name!r} is not a snapshot's name; use 32 lowercase hex digits")
        return self.root / "snapshots" / name

    def take_files(self, folder: Folder, name: str) -> None:
        """Move a sandbox's files to a draft, which `publish` turns into the snapshot."""
        draft = self._draft(name, folder.key)
        with self._locked():
            draft.mkdir(mode=0o700, parents=True, exist_ok=True)
        for part in PARTS:
            if not (draft / part).exists():
                (folder.files / part).rename(draft / part)

    def publish(self, name: str, key: str) -> None:
        if not self.path(name).exists():
            self._draft(name, key).rename(self.path(name))
        self._remove_drafts(name)

    def size(self, name: str) -> int:
        total = 0
        for parent, folders, files in os.walk(self.path(name)):
            for entry in (*folders, *files):
                total += os.lstat(f"{parent}/{entry}").st_blocks * 512
        return total

    def reserve(self, folder: Folder, name: str) -> Path:
        """Keep the snapshot from being deleted for as long as the sandbox's folder exists."""
        with self._locked():
            if not self.path(name).exists():
                raise SnapshotMissing(f"the snapshot {name} is not on this machine")
            (folder.path / "snapshot").write_text(name)
        return self.path(name)

    def delete(self, name: str) -> bool:
        with self._locked():
            for marker in self.root.glob("*/snapshot"):
                with suppress(FileNotFoundError):
                    if marker.read_text() == name:
                        return False
            with suppress(FileNotFoundError):  # renamed first, so that no half of it is ever used
                self.path(name).rename(self._draft(name, os.urandom(4).hex()))
        self._remove_drafts(name)
        with self._locked(), suppress(OSError):
            self.path(name).parent.rmdir()  # if that was the last
        return True

    def _draft(self, name: str, suffix: str) -> Path:
        return self.path(name).with_name(f"{name}.{suffix}")

    def _remove_drafts(self, name: str) -> None:
        if drafts := list(self.path(name).parent.glob(f"{name}.*")):
            supervisor.discard(self.path(name), drafts)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)


def copy_into(files: Path, snapshot: Path, uid: int | None) -> None:
    """Blocks. The fallback for an overlay. It shares blocks where the file system can."""
    for part in PARTS:
        copy = ["cp", "-a", "--reflink=auto", f"{snapshot / part}/.", str(files / part)]
        run_subprocess(copy, timeout=_COPY_SECONDS)
    if uid is not None:
        run_subprocess(["chown", "-hR", f"{uid}:{uid}", str(files)], timeout=_COPY_SECONDS)


def overlay(lower: Path, upper: Path, place: str) -> list[str]:
    """Blocks. Bubblewrap's arguments that show `lower` at `place`, with changes kept in `upper`."""
    (work := upper.with_name(f"{upper.name}.work")).mkdir()
    return ["--overlay-src", str(lower), "--overlay", str(upper), str(work), place]


def can_overlay(bubblewrap: Sequence[str], root: Path) -> bool:
    """Blocks. It takes bubblewrap 0.11, Linux 5.11, and a file system that can be a top layer."""
    trial = Path(tempfile.mkdtemp(prefix="overlay-", dir=root / "snapshots"))
    try:
        for name in ("lower", "upper"):
            (trial / name).mkdir()
        mount = overlay(trial / "lower", trial / "upper", "/trial")
        argv = ["/bin/sh", "-c", 'exec "$@" 5<&0', "sh", *bubblewrap, *mount, "/bin/sh", "-c", ":"]
        run_subprocess(argv, call_filter(os.uname().machine))
    except OSError:
        return False
    finally:
        supervisor.discard(trial, [trial])
    return True
