"""Heartbeats for every running activity, which go on even while the event loop is held up.

Temporal takes a host that is silent for three seconds for dead, and gives its work to another. A
host that is only busy must not lose a paid call that way.
"""

import asyncio
import contextvars
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from temporalio import activity
from temporalio.client import Client

_INTERVAL = 0.8
_STALLED = 1.2
_WEDGED = 300  # after this long the host is as good as dead, and its work should move


@dataclass
class _Beat:
    context: contextvars.Context
    details: tuple[object, ...]


_beat: contextvars.ContextVar[_Beat] = contextvars.ContextVar("beat")


def report(details: object) -> None:
    """Send `details` with this activity's heartbeats from now on."""
    _beat.get().details = (details,)


class Pulse:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._beats: dict[bytes, _Beat] = {}
        self._last = time.monotonic()

    @contextmanager
    def beating(self) -> Iterator[None]:
        info = activity.info()
        beat = _Beat(contextvars.copy_context(), tuple(info.heartbeat_details))
        _beat.set(beat)
        if not info.is_local:
            self._beats[info.task_token] = beat
        try:
            yield
        finally:
            self._beats.pop(info.task_token, None)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        done = threading.Event()
        beating = asyncio.create_task(self._beat_from_loop())
        threading.Thread(
            target=self._watch, args=(done,), name="retinue-pulse", daemon=True
        ).start()
        try:
            yield
        finally:
            done.set()
            beating.cancel()

    async def _beat_from_loop(self) -> None:
        while True:
            self._last = time.monotonic()
            for beat in self._beats.values():
                beat.context.run(activity.heartbeat, *beat.details)
            await asyncio.sleep(_INTERVAL)

    def _watch(self, done: threading.Event) -> None:
        while not done.wait(_INTERVAL / 2):
            if self._beats and _STALLED < time.monotonic() - self._last < _WEDGED:
                asyncio.run(self._beat_directly())

    async def _beat_directly(self) -> None:
        # Failures are left to the SDK's own heartbeats, which learn the same when the loop is back.
        calls = [
            self._client.get_async_activity_handle(task_token=token).heartbeat(*beat.details)
            for token, beat in self._beats.copy().items()
        ]
        await asyncio.gather(*calls, return_exceptions=True)
