"""Waiting for a model provider's credit, or for a key that it accepts again.

Only a key that has worked is waited for. One that never has is a mistake in the settings.
"""

import asyncio
import hashlib
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from retinue.core.records.waits import ModelWait, describe_wait, wanted_at
from retinue.models.failures import CallFailure

FIRST_PAUSE, LONGEST_PAUSE = 5.0, 300.0  # seconds; each pause is twice the last

log = structlog.get_logger()


class HostStopping(Exception):
    """The call was only waiting, so it is left to the next host, which may have another key."""


@dataclass
class KeyState:
    """What a host has seen of its key at one server."""

    worked: bool = False
    attempts: set[asyncio.Future[None]] = field(default_factory=set)  # that are in flight
    stopping: bool = False
    _changed: asyncio.Event = field(default_factory=asyncio.Event)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        self.attempts.add(ended := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            self.attempts.remove(ended)
            ended.set_result(None)

    def wake(self) -> None:
        """End the pause of every call that waits."""
        self._changed.set()
        self._changed = asyncio.Event()

    async def pause(self, seconds: float) -> None:
        if not self.stopping:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), seconds)
        if self.stopping:
            raise HostStopping


@dataclass
class AccessWait:
    """The wait of one call. `record` is a file that exists once the work has had an answer."""

    provider: str
    tell: Callable[[ModelWait], Awaitable[None]]
    record: Path | None = None
    had_answer: bool = False  # the calling agent has, on any host
    _since: float = 0
    _pause: float = 0

    @property
    def work_had_answer(self) -> bool:
        return self.had_answer or bool(self.record and self.record.exists())

    def answered(self, key: KeyState) -> None:
        if self._since:
            log.info("the model answers again", provider=self.provider)
            key.wake()
        if self.record:
            with suppress(OSError):
                self.record.touch()

    async def key_has_worked(self, key: KeyState) -> bool:
        """Calls that began together with this one may yet show that it works."""
        if self.work_had_answer:
            return True
        if key.attempts and not key.worked:
            await asyncio.wait(set(key.attempts))
        return key.worked

    async def pause_after(
        self,
        failure: CallFailure,
        key: KeyState,
        deadline: float | None,
        on_wait: Callable[[str], None],
    ) -> None:
        """Wait until the next attempt is due. Raises `failure` if that is past the deadline."""
        assert failure.needs is not None
        is_first, self._since = not self._since, self._since or time.time()
        self._pause = min(2 * self._pause, LONGEST_PAUSE) or FIRST_PAUSE
        if time.time() + self._pause >= (deadline or math.inf):
            raise failure
        wanted = wanted_at(self.provider, failure.needs)
        line = describe_wait(wanted, self._since, str(failure))
        log.warning(line, retry_in=self._pause)
        on_wait(line)
        if is_first:
            await self.tell(ModelWait(provider=self.provider, needs=failure.needs, message=line))
        await key.pause(self._pause)


def record_of(folder: Path, work_id: str, provider: str) -> Path:
    """The file by which a new host knows that this run or batch has had the provider's answer."""
    return folder / hashlib.sha256(f"{provider}/{work_id}".encode()).hexdigest()[:24]
