"""Whether and when a failed model call is tried again."""

import asyncio
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from retinue.core.records.waits import describe_wait
from retinue.models.failures import CallFailure, GivenUp

_FROZEN = 60  # seconds by which a timeout comes late only if the host did not run

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class RetryConfig:
    """The retry policy, in seconds."""

    attempts: int = 8  # an outage is waited out beyond this
    billed_attempts: int = 4
    first_pause: float = 0.5
    longest_pause: float = 30
    longest_outage: float = 6 * 3600  # without a deadline
    stall: float = 600  # reasoning models can think for minutes with nothing to send
    longest_attempt: float = 3600


DEFAULT_RETRIES = RetryConfig()


class Retries:
    """Counts the attempts at one call. `on_wait` gets a line for the user before each pause."""

    def __init__(
        self, config: RetryConfig, deadline: float | None, on_wait: Callable[[str], None]
    ) -> None:
        self._config = config
        self._deadline = math.inf if deadline is None else deadline
        self._on_wait = on_wait
        self._failed = self._billed = 0
        self._first_failure = self._waited = 0.0

    def time_left(self) -> float:
        """How long the next attempt may take."""
        left = self._deadline - time.time()
        if left <= 0:
            raise CallFailure("the deadline passed before the model answered")
        return min(left, self._config.longest_attempt)

    def timed_out(self, late: float) -> CallFailure:
        """The failure of an attempt that used up `time_left`, and `late` seconds more."""
        if self._deadline - time.time() < 1:
            return CallFailure("the deadline passed before the model answered", billed=True)
        if late > _FROZEN:
            return CallFailure("this host was frozen during the call", retryable=True, billed=True)
        longest = self._config.longest_attempt
        return CallFailure(f"the model was still answering after {longest:g} s", billed=True)

    async def pause_after(self, failure: CallFailure, *, worked_before: bool) -> None:
        """Wait until the next attempt is due, or raise why there will be none.

        If the server has never worked, a refused connection or a 500 is more likely a wrong
        setting than an outage, so it gets only a few attempts.
        """
        if not failure.retryable:
            raise failure
        config, now = self._config, time.time()
        self._failed += 1
        self._billed += failure.billed
        self._first_failure = self._first_failure or now
        backoff = min(config.first_pause * 2 ** min(self._failed - 1, 20), config.longest_pause)
        pause = max(failure.retry_after, backoff * random.uniform(0.75, 1))
        outage = failure.overloaded or (worked_before and not failure.unknown)
        self._waited += pause  # not by the clock, which runs on while the machine sleeps
        if self._billed >= config.billed_attempts or (
            self._failed >= config.attempts and not outage
        ):
            why = f"gave up after {self._failed} attempts"
        elif now + pause >= self._deadline:
            why = f"the wait of {pause:.1f} s before another attempt would pass the deadline"
        elif self._deadline == math.inf and self._waited > config.longest_outage:
            why = (
                f"another wait of {pause:.0f} s would pass the limit of "
                f"{config.longest_outage / 3600:g} hours for a run with no deadline"
            )
        else:
            log.warning("model call failed", reason=str(failure), retry_in=round(pause, 1))
            self._on_wait(describe_wait("the model", self._first_failure, str(failure)))
            await asyncio.sleep(pause)
            return
        raise GivenUp(f"{failure}; {why}")
