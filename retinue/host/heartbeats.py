"""Heartbeats for every running activity, sent even while the event loop is blocked.

If a host misses the heartbeat timeout, Temporal retries its activities elsewhere. A host that is
only busy must not lose a paid call that way. A host that was frozen must not continue work that has
moved.
"""

import asyncio
import contextvars
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.service import RPCError

from retinue.core.payloads.agent import AgentProgress
from retinue.core.records.waits import describe_wait
from retinue.host.attempts import Attempts

_INTERVAL = 0.8  # how often heartbeats are looked at
_SHARE = 0.8 / 3  # of its timeout, the time between an activity's heartbeats
_STALLED = 1.2
_RPC_TIMEOUT = timedelta(seconds=2)
_MAX_STALL_SECONDS = 300  # after this long, stop heartbeating so that the work moves


@dataclass
class _Heartbeat:
    context: contextvars.Context
    progress: tuple[object, ...]
    attempts: Attempts
    interval: float
    sent: float

    @property
    def details(self) -> tuple[object, ...]:
        if not self.attempts.last_answered:
            return self.progress
        return (*(self.progress or ({},)), self.attempts)


_beat: contextvars.ContextVar[_Heartbeat] = contextvars.ContextVar("beat")


def set_heartbeat_details(details: object) -> None:
    """Send `details` with this activity's heartbeats from now on."""
    _beat.get().progress = (details,)


def report_wait(on: str, reason: str, since: float | None = None) -> float:
    """Say that this activity waits on something outside the run. Returns when the wait began.

    `run`, `show` and the Temporal UI all read it from the heartbeat. With no `since`, it continues
    a wait that an earlier attempt reported.
    """
    last = last_progress()
    since = since or last.waiting_since or time.time()
    doing = describe_wait(on, since, reason)
    set_heartbeat_details(AgentProgress(doing=doing, log=last.log, waiting_since=since))
    _beat.get().attempts.last_answered = activity.info().attempt  # it is slow, and not lost
    return since


def end_wait() -> None:
    set_heartbeat_details(AgentProgress(log=last_progress().log))


def last_progress() -> AgentProgress:
    """What this attempt last reported, or else what the one before it did."""
    return AgentProgress.model_validate(next(iter(_beat.get().progress), {}))


def send_heartbeat() -> None:
    """Send this activity's details now, so that its next attempt has them."""
    if not activity.info().is_local:
        activity.heartbeat(*_beat.get().details)


class Heartbeater:
    """Sends the heartbeats of a host's activities, and knows when the host was stalled."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._beats: dict[bytes, _Heartbeat] = {}
        self._last = time.monotonic()
        self._woke = 0.0
        self._beating: asyncio.Task[None] | None = None

    def stalled_since(self, moment: float) -> bool:
        """Whether this host was frozen or busy after a time, in seconds since the epoch."""
        return self._woke > moment or time.monotonic() - self._last > _STALLED

    async def server_answers(self) -> bool:
        with suppress(RPCError):
            return await self._client.service_client.check_health(timeout=_RPC_TIMEOUT)
        return False

    async def still_owns(self, token: bytes) -> bool:
        """Send a heartbeat, and return whether Temporal still assigns the attempt to this host."""
        if beat := self._beats.get(token):
            attempt = self._client.get_async_activity_handle(task_token=token)
            with suppress(RPCError):
                with suppress(AsyncActivityCancelledError):  # the SDK's own heartbeat acts on it
                    await attempt.heartbeat(*beat.details, rpc_timeout=_RPC_TIMEOUT)
                return True
        return False

    @contextmanager
    def beating(self, attempts: Attempts) -> Iterator[None]:
        info = activity.info()
        interval = info.heartbeat_timeout.total_seconds() * _SHARE if info.heartbeat_timeout else 0
        progress = tuple(info.heartbeat_details[:1])
        beat = _Heartbeat(
            contextvars.copy_context(), progress, attempts, interval, time.monotonic()
        )
        _beat.set(beat)
        if not info.is_local:
            self._beats[info.task_token] = beat
        try:
            yield
        finally:
            self._beats.pop(info.task_token, None)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        done, self._last = threading.Event(), time.monotonic()
        self.start_loop()
        threading.Thread(
            target=self._watch, args=(done,), name="retinue-heartbeats", daemon=True
        ).start()
        try:
            yield
        finally:
            done.set()
            if self._beating:
                self._beating.cancel()

    def start_loop(self) -> None:
        """Start the task that sends heartbeats, also after it was cancelled from outside."""
        self._beating = asyncio.create_task(self._beat_from_loop())

    async def _beat_from_loop(self) -> None:
        while True:
            if time.monotonic() - self._last > _STALLED:
                self._woke = time.time()
            self._last = time.monotonic()
            for beat in self._beats.values():
                # Sent now if it would be overdue at the next look.
                if self._last + _INTERVAL * 1.01 >= beat.sent + beat.interval:
                    beat.sent = self._last
                    beat.context.run(activity.heartbeat, *beat.details)
            await asyncio.sleep(_INTERVAL)

    def _watch(self, done: threading.Event) -> None:
        while not done.wait(_INTERVAL / 2):
            if self._beats and _STALLED < time.monotonic() - self._last < _MAX_STALL_SECONDS:
                asyncio.run(self._beat_directly())

    async def _beat_directly(self) -> None:
        await asyncio.gather(*map(self.still_owns, list(self._beats)), return_exceptions=True)
