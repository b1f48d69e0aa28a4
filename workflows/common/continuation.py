"""Continue-as-new, which keeps a workflow's history, and so its replay, short."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from pydantic_core import to_json
from temporalio import workflow

from retinue.core.payloads.deployment import HistoryLimits
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.cancellation import never, wait_until

T = TypeVar("T")

_MAX_INPUT_BYTES = 1_900_000  # Temporal takes 2 MiB
_EVENTS_BETWEEN_TRIES = 200  # while the state is too large
# Three quarters of the limits at which a workflow stops. By then it must have continued.
_LATEST = HistoryLimits(events=30_000, bytes=30 << 20, updates=1_400)


class Continuable(Protocol):
    """A workflow that can continue as new."""

    runner: ActivityRunner
    updates: int  # in this execution
    heard_from_agent: bool  # in this execution

    def is_idle(self) -> bool:
        """Whether nothing is in flight that would be lost."""

    async def detach(self, give_up: Callable[[], bool]) -> None:
        """Get the children ready to outlive this execution. Returns early if `give_up()`."""

    def next_input(self) -> list[Any]:
        """The next execution's arguments."""


@dataclass(frozen=True)
class Chore:
    """Something to do during a wait, which continue-as-new must not cut short."""

    is_due: Callable[[], bool]
    run: Callable[[], Awaitable[None]]


class Continuation:
    """Continues a workflow as new, at the points where its agent or its flow offers to."""

    def __init__(
        self, owner: Continuable, memo: Callable[[], dict[str, Any]] | None = None
    ) -> None:
        """Without `memo`, the next execution gets this one's first memo, without the upserts."""
        self.started = False  # while this is true, the workflow must begin nothing new
        self._owner, self._memo = owner, memo
        self._not_before: int | None = None  # a history length

    @property
    def overdue(self) -> bool:
        return self._reached(_LATEST)

    async def checkpoint(
        self,
        *,
        save: Callable[[], Awaitable[None]] | None = None,
        unless: Callable[[], bool] = never,
    ) -> None:
        """Continue as new if it is time, and then never return.

        All that the caller knows must be in the workflow's state, at least after `save`.
        """
        if not self.is_due():
            return
        owner = self._owner

        def give_up() -> bool:
            return unless() or bool(owner.runner.scope.reasons) or not owner.is_idle()

        if save:
            await save()
        self._not_before = _length() + 1
        self.started = True
        await owner.detach(give_up)
        if not give_up():
            if len(to_json(arguments := owner.next_input())) <= _MAX_INPUT_BYTES:
                workflow.continue_as_new(args=arguments, memo=self._memo() if self._memo else None)
            self._not_before = _length() + _EVENTS_BETWEEN_TRIES
        self.started = False

    async def during(
        self, work: Coroutine[Any, Any, T], chore: Chore, *, unless: Callable[[], bool] = never
    ) -> T:
        """Await work that the next execution can attach to, such as a running agent CLI."""
        task = asyncio.create_task(work)

        def should_try() -> bool:
            # Only once the agent has sent a request, and so has certainly started.
            return self.is_due() and self._owner.heard_from_agent and not unless()

        while not task.done():
            await wait_until(lambda: task.done() or should_try() or chore.is_due())
            if task.done():
                break
            if chore.is_due():
                await chore.run()
            else:
                await self.checkpoint(unless=task.done)
        return task.result()

    def is_due(self) -> bool:
        """Whether a checkpoint would try to continue as new."""
        return self.is_time() and self._owner.is_idle()

    def is_time(self) -> bool:
        """Whether it will be due as soon as the workflow is idle."""
        owner = self._owner
        if owner.runner.deployment is None:
            return False
        if self._not_before is None:  # each execution does some work, however low the limits are
            self._not_before = _length() + 1
        return (
            _length() >= self._not_before
            and (self._reached(owner.runner.deployment.history) or self.overdue)
            and not owner.runner.scope.reasons
        )

    def _reached(self, limits: HistoryLimits) -> bool:
        return (
            _length() >= limits.events
            or workflow.info().get_current_history_size() >= limits.bytes
            or self._owner.updates >= limits.updates
        )


def _length() -> int:
    return workflow.info().get_current_history_length()
