"""A folder for each sandbox on this machine: it counts against the limit and holds its sockets."""

import json
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_OVERTIME = 10  # seconds that a sandbox may take to end after its lifetime


class SandboxSlots:
    """Limits the number of sandboxes on this machine, across processes."""

    def __init__(self, folder: Path, limit: int) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder, self._limit = folder, limit

    def take(
        self, key: str, labels: Mapping[str, str], *, always: bool = False, waits: bool = False
    ) -> bool:
        """Take a slot for `key`, if one is free.

        Sandboxes that wait for others are counted apart from those, each kind up to the limit.
        Counting after creating it keeps concurrent processes under the limit.
        """
        slot = self._folder / key
        if (slot / "labels.json").exists():
            return True
        always = always or slot.exists()  # a host died while it took this slot
        if not always and self._count(waits) >= self._limit:
            return False
        self.bridge_dir(key).mkdir(parents=True, exist_ok=True)
        self.bridge_dir(key).chmod(0o755)
        if waits:
            (slot / "waits").touch()
        (slot / "labels.draft").write_text(json.dumps(dict(labels)))
        (slot / "labels.draft").replace(slot / "labels.json")
        if always or self._count(waits) <= self._limit:
            return True
        self.release(key)
        return False

    def has_waiting(self, labels: Mapping[str, str]) -> bool:
        """Whether a sandbox with these labels has a slot, and waits for others."""
        taken = self.taken().items()
        return any(labels.items() <= its.items() and self._waits(key) for key, its in taken)

    def _count(self, waits: bool) -> int:
        return sum(self._waits(key) == waits for key in os.listdir(self._folder))

    def _waits(self, key: str) -> bool:
        return os.path.exists(f"{self._folder}/{key}/waits")

    def bridge_dir(self, key: str) -> Path:
        return self._folder / key / "bridge"

    def release(self, key: str) -> None:
        shutil.rmtree(self._folder / key, ignore_errors=True)

    def expire_in(self, key: str, seconds: float) -> None:
        """Record when the slot's sandbox will reach its lifetime."""
        with suppress(FileNotFoundError):  # it was deleted meanwhile
            (until := self._folder / key / "until").touch()
            os.utime(until, (time.time(), time.time() + seconds))

    def tidy(self) -> None:
        """Free the slots that no sandbox can be using, even if their runs are still open."""
        for slot in self._folder.iterdir():
            with suppress(OSError):
                if time.time() > _end_of(slot):
                    self.release(slot.name)

    def taken(self) -> dict[str, dict[str, str]]:
        """Labels by key."""
        slots = {}
        for key in os.listdir(self._folder):
            with suppress(OSError, ValueError):  # it is being taken or released just now
                slots[key] = json.loads((self._folder / key / "labels.json").read_text())
        return slots


def _end_of(slot: Path) -> float:
    if (slot / "until").exists():
        return (slot / "until").stat().st_mtime + _OVERTIME
    # Its sandbox is being created, unless a host was killed before it finished the sandbox or the
    # slot.
    return slot.stat().st_mtime + (86_400 if (slot / "labels.json").exists() else 60)
