"""A sandbox's life, as a delegation sees it."""

import hashlib
from collections.abc import Awaitable, Callable
from types import TracebackType
from typing import Self

from temporalio import workflow
from temporalio.exceptions import ApplicationError, FailureError, TimeoutError, TimeoutType

from retinue.activities.labels import Labels
from retinue.activities.messages import Box, Brief, Claim, Create, Delete
from retinue.activities.sandboxes import await_seat, create_sandbox, delete_sandbox, take_seat
from retinue.workflows.steps import In, OnStop, Out, Steps, cause_of, reason_of

_GRACE = 600  # seconds that a sandbox may outlive the deadline, while its patch is collected
_DAY = 86_400


class OwnedSandbox:
    """Created on the way in, and deleted on every way out."""

    box: Box

    def __init__(
        self, steps: Steps, brief: Brief, purpose: str, warn: Callable[[str], None]
    ) -> None:
        self._steps, self._brief, self._purpose, self._warn = steps, brief, purpose, warn
        self._key = (
            "rt-" + hashlib.sha256(f"{workflow.info().run_id}/{purpose}".encode()).hexdigest()[:20]
        )
        self._queue: str | None = None
        self._lost = False

    async def __aenter__(self) -> Self:
        try:
            self.box = await self._create()
        except Exception:
            await self._delete()  # the provider may have made it although its answer was lost
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        # Anything else is the host dropping this workflow from its cache, to replay it later.
        if error is None or isinstance(error, Exception):
            await self._delete()

    async def run(
        self,
        activity: Callable[[In], Awaitable[Out]],
        step: In,
        label: str,
        *,
        timeout: float | None = None,
        on_stop: OnStop = "abandon",
        quick: bool = False,
    ) -> Out:
        """Run a step on the sandbox's machine. By default it may last as long as the sandbox."""
        timeout = timeout or self.box.lifetime + _GRACE
        # Twice, since the first wait may have passed with no host up at all. That this code runs
        # shows that one is up now.
        for _ in range(0 if self._lost else 2):
            try:
                return await self._steps.run(
                    activity,
                    step,
                    label,
                    timeout=timeout,
                    on_stop=on_stop,
                    quick=quick,
                    queue=self._queue,
                )
            except FailureError as error:
                cause = cause_of(error)
                if not (
                    isinstance(cause, TimeoutError) and cause.type == TimeoutType.SCHEDULE_TO_START
                ):
                    raise
        self._lost = True
        seconds = self._brief.terms.machine_timeout
        raise ApplicationError(
            f"the sandbox's machine is lost: no host has served it for {seconds:g} s",
            type="MachineLost",
        )

    async def _create(self) -> Box:
        brief, info, working = self._brief, workflow.info(), self._purpose == "work"
        assert info.parent is not None
        tools = tuple(tool.name for tool in brief.tools) if working else ()
        claim = Claim(
            key=self._key,
            backend=brief.backend.name,
            tools=tools,
            owners={
                Labels.BACKEND: brief.backend.name,
                Labels.RUN: brief.run_id,
                Labels.RUN_EXECUTION: info.parent.run_id,
                Labels.WORKER: info.workflow_id,
                Labels.WORKER_EXECUTION: info.run_id,
                Labels.PURPOSE: self._purpose,
            },
        )
        if brief.backend.on_this_machine:
            self._queue = await self._seat(claim)
        self._steps.go_on()
        step = Create(
            claim=claim,
            options=brief.sandbox,
            lifetime=self._lifetime(),
            harness=brief.harness if working else "",
            model_provider=brief.model.provider,
            tools=tools,
        )
        label = "create the sandbox" if working else "create a fresh sandbox for the check"
        return await self.run(
            create_sandbox, step, label, timeout=1800, on_stop="finish", quick=brief.backend.quick
        )

    async def _seat(self, claim: Claim) -> str:
        steps = self._steps
        queue = await steps.run(
            take_seat, claim, "choose a machine", timeout=60, on_stop="finish", quick=True
        )
        return queue or await steps.run(
            await_seat, claim, "wait for room", timeout=60, on_stop="wind-up"
        )

    async def _delete(self) -> None:
        backend = self._brief.backend
        step = Delete(key=self._key, backend=backend.name)
        try:
            await self.run(
                delete_sandbox,
                step,
                "delete the sandbox",
                timeout=600,
                on_stop="finish",
                quick=backend.quick,
            )
        except FailureError as error:
            self._warn(f"sandbox {self._key} is left for the sweep: {reason_of(error)}")

    def _lifetime(self) -> int:
        brief = self._brief
        if brief.sandbox.max_lifetime_seconds:
            return brief.sandbox.max_lifetime_seconds
        if brief.run_deadline is None:
            return _DAY
        return max(int(brief.run_deadline - workflow.time()), 0) + _GRACE
