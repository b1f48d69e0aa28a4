"""Running an agent CLI in a sandbox."""

import asyncio
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import FailureError, TimeoutError

from retinue.activities import RUN_AGENT, SAVE_AGENT_LOG
from retinue.core.payloads.agent import (
    AgentProgress,
    AgentResult,
    RunAgentInput,
    SavedConversation,
    TokenClaims,
)
from retinue.core.payloads.jobs import (
    AgentJob,
)
from retinue.core.payloads.state import DelegationState
from retinue.core.payloads.tools import Grant
from retinue.core.records.record import BlobRef
from retinue.core.records.text import Text
from retinue.workflows.agent.base import AgentWorkflow
from retinue.workflows.agent.loop import AgentFailed
from retinue.workflows.common.cancellation import Stopped, StopScope
from retinue.workflows.common.continuation import Chore
from retinue.workflows.common.failures import cause_of, reason_of
from retinue.workflows.sandbox.owned import MOVED, OwnedSandbox


class CliRunner:
    """Runs an agent CLI until it replies.

    Afterwards, also after a failure, `log` is the last page of its transcript, and `conversation`
    is what a later run can resume, if it could be saved. Repeating a call that has not returned,
    with the same `state`, attaches to the CLI.
    """

    def __init__(
        self, owner: AgentWorkflow, job: AgentJob, sandbox: OwnedSandbox, state: DelegationState
    ) -> None:
        self._owner, self._job, self._sandbox, self._worker = owner, job, sandbox, state
        self.state = state.cli
        owner.messages_in_results = job.role == "worker"

    @property
    def log(self) -> BlobRef | None:
        return self.state.log

    @property
    def conversation(self) -> SavedConversation | None:
        return self.state.conversation

    async def run(self, grant: Grant, task: str, resume: SavedConversation | None = None) -> Text:
        """After continue-as-new this attaches to the launch that is running."""
        resume = None if self.state.launches else resume
        return await self._converse(grant, self.state.message or task, resume)

    async def follow_up(self, grant: Grant, message: str) -> Text:
        """Start the CLI again in the same sandbox, with the next message of its conversation."""
        self.state.message = message
        await self._owner.continuation.checkpoint()
        self.state.message = None
        return await self._converse(grant, message, None)

    async def _converse(self, grant: Grant, message: str, resume: SavedConversation | None) -> Text:
        """Launch the CLI, and again with the new messages each time that it is interrupted."""
        state = self.state
        before, box = state.conversation or resume, self._sandbox.box
        while (reply := await self._launch(grant, message, resume)) is None:
            # If the CLI saved nothing of this launch, it has to be given the message again.
            lost = [message] if state.conversation in (None, before) else []
            message = "\n\n".join(lost + self._owner.take_unread()) or "Go on."
            before, resume, state.interrupted = state.conversation, None, True
            if box != self._sandbox.box:
                message, resume, box = f"{message}\n\n{MOVED}", before, self._sandbox.box
        return reply

    async def _run_agent(self, args: RunAgentInput, scope: StopScope) -> AgentResult:
        owner = self._owner

        def must_interrupt() -> bool:
            uses_gateway = bool(owner.state.last_hold)  # a provider's own agent cannot be resumed
            wanted = self._worker.interrupt and owner.has_messages
            return wanted and uses_gateway and not scope.reasons

        async def interrupt() -> None:
            scope.stop("finished", "it was interrupted by a message")

        running = self._sandbox.run(RUN_AGENT, args, f"{args.harness} at work", within=scope)
        try:
            return await owner.continuation.during(
                running, Chore(must_interrupt, interrupt), unless=lambda: bool(scope.reasons)
            )
        except Stopped:
            return AgentResult()
        except FailureError as error:
            return AgentResult(error=reason_of(error), log=_last_log(error))

    async def _launch(
        self, grant: Grant, message: str, resume: SavedConversation | None
    ) -> Text | None:
        """None if it was interrupted."""
        owner, delegation, state = self._owner, self._sandbox.delegation, self.state
        continued, state.message, scope = state.message is not None, message, StopScope(owner.scope)
        state.bearer = state.bearer or self._new_claims()
        args = RunAgentInput(
            box=self._sandbox.box,
            bearer=state.bearer,
            grant=grant,
            harness=self._job.harness,
            system_prompt=self._job.system_prompt,
            task=message,
            mcp=self._job.mcp,
            from_repo=self._job.from_repo,
            resume=resume,
            launch=state.launches,
            log=state.log,
            continued=continued,
            may_start_afresh=state.interrupted,
        )
        end, state.message = await self._run_agent(args, scope), None
        state.launches, state.interrupted = state.launches + 1, False
        state.log, state.conversation = end.log or state.log, end.conversation
        if scope.why and not end.log:  # the stop came while no host followed the agent
            with suppress(FailureError):
                saved = await self._sandbox.run(SAVE_AGENT_LOG, args, "save the transcript")
                state.log = saved or state.log
        self._sandbox.warn(*end.warnings)
        if owner.account.holds and not delegation.backend.on_this_machine:
            # Another host may have served the last call, and not yet have charged it.
            with suppress(asyncio.TimeoutError):
                await workflow.wait_condition(lambda: not owner.account.holds, timeout=2)
        if end.reply is None and scope.reasons and not owner.scope.reasons:
            return None
        if end.reply is None and end.sandbox_stopped and await self._sandbox.move_work():
            return None
        if end.reply is None:
            raise Stopped if owner.scope.reasons else AgentFailed(self._reason(end.error))
        if owner.account.overdrawn():
            # The work is done and paid for, so check it. A stop never discards the reply of an
            # agent that had finished, so the order of the two does not matter.
            owner.scope.clear("budget-exhausted")
        return end.reply

    def _reason(self, error: str | None) -> str | None:
        """The gateway lowers the output limit to what is left, which a CLI sees only as a cut."""
        spent = self._owner.account.nearly_spent()
        return f"{error}; {spent}" if spent else error

    def _new_claims(self) -> TokenClaims:
        """A lead's calls go to the run, which holds the pool and the team."""
        info = workflow.info()
        workflow_id, execution = info.workflow_id, info.first_execution_run_id
        if self._job.role == "lead":
            assert info.parent is not None
            workflow_id = info.parent.workflow_id
            execution = self._sandbox.delegation.run_execution or info.parent.run_id
        nonce = workflow.uuid4().hex
        return TokenClaims(workflow_id=workflow_id, workflow_run_id=execution, nonce=nonce)


def _last_log(error: FailureError) -> BlobRef | None:
    cause = cause_of(error)
    if isinstance(cause, TimeoutError) and cause.last_heartbeat_details:
        return AgentProgress.model_validate(cause.last_heartbeat_details[0]).log
    return None
