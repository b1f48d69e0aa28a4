"""A shared sandbox, as the `Delegation` that owns it and those that work in it see it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ApplicationError, FailureError

from retinue.activities import CHECK_SANDBOX, JOIN_SANDBOX, LEAVE_SANDBOX, WAIT_FOR_RUN
from retinue.core.payloads.delegation import DelegationInput
from retinue.core.payloads.sandbox import SandboxRef
from retinue.core.payloads.sharing import SANDBOX_REPLY, SandboxReply
from retinue.core.payloads.state import DelegationState
from retinue.core.payloads.workspace import SETUP_FAILED, JoinSandboxInput, MemberInput, StepReport
from retinue.core.records.ids import short_id
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.cancellation import Stopped, wait_until
from retinue.workflows.common.children import send_signal
from retinue.workflows.common.continuation import Continuation
from retinue.workflows.common.failures import reason_of
from retinue.workflows.sandbox.owned import OwnedSandbox, is_lost
from retinue.workflows.sandbox.workspace import prepare_workspace

_COLLECT_SECONDS = 60  # for the workers of a terminated run to collect their patches


async def share(
    sandbox: OwnedSandbox,
    runner: ActivityRunner,
    state: DelegationState,
    continuation: Continuation,
) -> None:
    """Create and prepare the sandbox, and serve the run's requests until the workflow stops."""
    with suppress(Stopped):
        async with sandbox:
            try:
                if state.sandbox is None:
                    await prepare_workspace(sandbox, None)
                while True:
                    await wait_until(lambda: state.requests or runner.scope.reasons)
                    runner.scope.raise_if_stopped()
                    request = state.requests.pop(0)
                    await (_admit if request.kind == "join" else _stop)(sandbox, request.worker_id)
                    await continuation.checkpoint()
            except Stopped:
                await _wait_for_members(runner, state)


async def _admit(sandbox: OwnedSandbox, worker_id: str) -> None:
    args = MemberInput(box=sandbox.box, member_id=short_id(worker_id))
    try:
        await sandbox.run(CHECK_SANDBOX, args, "see that the sandbox is running")
    except FailureError as error:
        # Any other error is no reason to take the sandbox from the workers that are in it.
        if is_lost(error):
            name = sandbox.delegation.node
            sandbox.warn(f'the shared sandbox "{name}" was replaced: {reason_of(error)}')
            await sandbox.replace()
            await prepare_workspace(sandbox, None)
    await send_signal(worker_id, SANDBOX_REPLY, SandboxReply(sandbox=sandbox.save()))


async def _stop(sandbox: OwnedSandbox, worker_id: str) -> None:
    args = MemberInput(box=sandbox.box, member_id=short_id(worker_id))
    with suppress(FailureError):  # the sandbox is lost, as the next worker's request will find
        await sandbox.run(LEAVE_SANDBOX, args, f"stop the commands of {args.member_id}")


async def _wait_for_members(runner: ActivityRunner, state: DelegationState) -> None:
    """A run stops the owner last. But if the run is terminated, all its children stop at once."""
    waits = [runner.run(WAIT_FOR_RUN, each, "wait for a worker to end") for each in state.members]
    if waits:
        await workflow.wait([*map(asyncio.create_task, waits)], timeout=_COLLECT_SECONDS)


class JoinedSandbox(OwnedSandbox):
    """A worker's folders in a shared sandbox, which it neither creates, replaces nor deletes."""

    def __init__(
        self,
        runner: ActivityRunner,
        delegation: DelegationInput,
        warn: Callable[..., None],
        state: DelegationState,
    ) -> None:
        super().__init__(runner, delegation, "work", warn, state.sandbox)
        self._state = state

    @property
    def can_be_replaced(self) -> bool:
        return False

    async def _create(self) -> SandboxRef:
        delegation, state, scope = self.delegation, self._state, self._runner.scope
        await wait_until(lambda: state.sandbox_reply or scope.reasons)
        scope.raise_if_stopped()
        assert state.sandbox_reply is not None
        assert delegation.sharing is not None
        shared, failure = state.sandbox_reply.sandbox, state.sandbox_reply.failure
        if shared is None:
            report = StepReport(failure=failure)
            raise ApplicationError("the shared sandbox is not ready", report, type=SETUP_FAILED)
        self.box, self._queue, self.base = shared.box, shared.queue, shared.base
        args = JoinSandboxInput(
            box=shared.box,
            member_id=short_id(delegation.worker_id),
            folder=delegation.sharing.folder,
            env=delegation.sandbox.env,
            has_base=self.base is not None,
            relocates=bool(delegation.setup or (self.base and self.base.environment)),
        )
        return await self.run(JOIN_SANDBOX, args, "join the shared sandbox")

    async def _delete(self) -> None:
        """The run tells the owner when this worker has ended, also if it was terminated."""
