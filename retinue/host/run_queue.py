"""Limits how many runs are at work on a host, so that a burst of them cannot overload Temporal.

A run has a place only while it does something. One that waits for a person, or for other runs,
soon loses it, and goes on later without asking. So no run can keep another waiting for ever.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

IDLE_SECONDS = 5.0  # with no activity, after which a run's place is free


class RunQueue:
    """Gives new runs a place, in the order in which they ask."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._activities: Counter[str] = Counter()  # that are running, by run
        self._last_seen: dict[str, float] = {}  # of each run that has a place
        self._line = asyncio.Lock()

    def enter(self, run_id: str) -> bool:
        """Take a place, if one is free and no other run waits for it."""
        return run_id in self._last_seen or (not self._line.locked() and self._take(run_id))

    async def wait_to_enter(self, run_id: str) -> None:
        async with self._line:
            while not self._take(run_id):
                await asyncio.sleep(0.05)

    def leave(self, run_id: str) -> None:
        """Any thread may call this."""
        self._last_seen.pop(run_id, None)

    @contextmanager
    def working(self, run_id: str) -> Iterator[None]:
        """For the length of one of the run's activities."""
        self._activities[run_id] += 1
        self._last_seen[run_id] = time.monotonic()
        try:
            yield
        finally:
            self._last_seen[run_id] = time.monotonic()
            self._activities[run_id] -= 1
            if not self._activities[run_id]:
                del self._activities[run_id]

    def _take(self, run_id: str) -> bool:
        now = time.monotonic()
        for other, seen in self._last_seen.copy().items():
            if other not in self._activities and now - seen > IDLE_SECONDS:
                self.leave(other)
        if len(self._last_seen) < self._limit:
            self._last_seen[run_id] = now
        return run_id in self._last_seen
