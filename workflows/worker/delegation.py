"""One worker, from its input to its result.

It is a child workflow because a run that is terminated cleans up nothing, while its children
notice its end, and still delete their sandboxes.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar, get_args

from temporalio import workflow
from temporalio.exceptions import FailureError

from retinue.core.budget.account import Account
from retinue.core.payloads.agent import WorkerMessage
from retinue.core.payloads.checks import (
    BASE_CHECKED,
    BaseChecked,
    CheckPassed,
    NoVerdict,
    failed_check,
)
from retinue.core.payloads.delegation import DelegationInput, DelegationResult
from retinue.core.payloads.jobs import (
    AgentJob,
    CheckJob,
    CommandJob,
    MergeJob,
    PickJob,
    SandboxJob,
    is_lead,
    is_worker,
    only_checks,
)
from retinue.core.payloads.lead import WorkerProgress
from retinue.core.payloads.sandbox import SHARED
from retinue.core.payloads.sharing import (
    SANDBOX_REPLY,
    SANDBOX_REQUEST,
    SandboxReply,
    SandboxRequest,
)
from retinue.core.payloads.state import DelegationState
from retinue.core.payloads.status import Approval, ApprovalResult
from retinue.core.payloads.tools import Grant, ToolCall
from retinue.core.payloads.waiting import WorkerWaits
from retinue.core.payloads.workspace import SETUP_FAILED
from retinue.core.records.failure import AgentEnding, Failure
from retinue.core.records.outcome import Output, WorkerStatus
from retinue.core.records.spend import Spend
from retinue.core.records.text import Text, gist, one_line
from retinue.core.records.waits import ModelWait
from retinue.workflows.agent.bridge_handlers import BridgeHandlers
from retinue.workflows.agent.loop import AgentFailed
from retinue.workflows.agent.runner import AgentRunner, runner_for
from retinue.workflows.checks.judge import Judgement, judge
from retinue.workflows.common import ui
from retinue.workflows.common.cancellation import RUN_CANCELLED, Stopped
from retinue.workflows.common.failures import kind_of, reason_of
from retinue.workflows.common.hosted_time import stop_after
from retinue.workflows.sandbox.owned import OwnedSandbox, has_stopped, is_lost
from retinue.workflows.sandbox.shared import JoinedSandbox, share
from retinue.workflows.sandbox.workspace import (
    collect_patch,
    merge_patches,
    pick_patches,
    prepare_workspace,
    setup_failure,
)
from retinue.workflows.worker import node_result, review
from retinue.workflows.worker.ending_tools import answer_ending_tools
from retinue.workflows.worker.run_link import RunLink

T = TypeVar("T")


@workflow.defn(name="Delegation", sandboxed=False)
class Delegation(BridgeHandlers):
    """Creates a sandbox, does one job in it, collects its patch and runs the check."""

    state: DelegationState

    @workflow.init
    def __init__(self, delegation: DelegationInput) -> None:
        super().__init__()
        began, limit = workflow.info().workflow_start_time.timestamp(), delegation.time_limit
        self.delegation = delegation
        fixed_end = began + limit if limit and delegation.terms.version < 3 else None
        self.state = DelegationState(began=began, deadline=fixed_end)
        if delegation.state:
            self.state = DelegationState.model_validate(delegation.state)
        self.runner.configure(delegation.terms)
        self.account = Account(delegation.ceiling, delegation.budget_key)
        purpose = SHARED if isinstance(delegation.job, SandboxJob) else "work"
        self._sandbox = (
            JoinedSandbox(self.runner, delegation, self._warn, self.state)
            if delegation.sharing
            else OwnedSandbox(self.runner, delegation, purpose, self._warn, self.state.sandbox)
        )
        self._sandbox.move_work, self._is_moving = self._move_work, False
        self._agent: AgentRunner | None = None
        if isinstance(job := delegation.job, AgentJob):
            self._agent, self._built_in_tools = runner_for(self, job, self._sandbox, self.state)
            answer_ending_tools(self, job.tools)
        self._run = RunLink(self.runner, delegation, self.state)
        self.restore_state()

    @workflow.run
    async def run(self, delegation: DelegationInput) -> DelegationResult:
        self.changed()
        self._run.watch()
        return await self.scope.shield(self._settle())

    async def _settle(self) -> DelegationResult:
        stop_the_clock = self._start_the_clock()
        try:
            if isinstance(job := self.delegation.job, PickJob):
                async with self._sandbox:
                    picked = await pick_patches(self._sandbox, job)
                return DelegationResult(status="done", valid=True, spent=Spend(), picked=picked)
            if isinstance(job, SandboxJob):
                await share(self._sandbox, self.runner, self.state, self.continuation)
                return self._result("done", Judgement(CheckPassed()), None)
            if isinstance(job, MergeJob) and job.checks_in_place:
                reply = job.reply
                async with self._sandbox as fresh:
                    await self._prepare()
                    output, judgement = await self._judge(reply, fresh)
            else:
                reply = await self._produce(stop_the_clock)
                await self.drain()
                output, judgement = await self._judge(reply)
            whole = await node_result.whole_reply(self.runner, job, reply, self._warn)
        except (Stopped, AgentFailed, FailureError) as error:
            status, failure = self._why(error)
            lost = self._sandbox.was_lost or (isinstance(error, FailureError) and is_lost(error))
            if lost and failure.kind == "error":
                failure = failure.model_copy(update={"kind": "sandbox-lost"})
            self.scope.stop("failed", failure.reason)  # ends any tool call that is still running
            await self.drain()
            return self._result(status, Judgement(NoVerdict(failure=failure)), None)
        reviewed = None
        if isinstance(job, AgentJob) and job.review and judgement.verdict.valid:
            worker_id, answer = self.delegation.worker_id, whole or reply.text
            reviewed, verdict = review.read_review(answer, job.review, worker_id, output.patch)
            judgement = Judgement(verdict)
        result = self._result("done", judgement, output)
        return result.model_copy(update={"whole_reply": whole, "review": reviewed})

    def _start_the_clock(self) -> Callable[[], object]:
        delegation, state = self.delegation, self.state
        limit, overdue = delegation.time_limit, "the worker's time is up (perWorker.deadlineMs)"
        lifetime = delegation.outlasts_its_sandbox and delegation.sandbox.max_lifetime_seconds
        if lifetime and lifetime < (limit or lifetime + 1):
            limit, overdue = lifetime, "the worker's time is up (sandbox.maxLifetimeSeconds)"
        if limit and self.runner.version >= 3:
            return stop_after(self.scope, state.time, limit, overdue, lambda: state.model_wait)
        return self.scope.stop_at(state.deadline, overdue)

    async def _produce(self, stop_the_clock: Callable[[], object]) -> Text:
        """The reply to judge. The patch to judge is left in the state."""
        job = self.delegation.job
        if self.state.sandbox:  # it has continued as new, so the agent has its task
            async with self._sandbox:
                return await self._work_and_collect(job.task.message, stop_the_clock)
        if job.read_only or only_checks(job):
            self.state.patch = job.parents.patch
        if isinstance(job, CheckJob):
            return job.reply
        async with self._sandbox:
            task = await self._in_a_live_sandbox(self._prepare)
            if isinstance(job, MergeJob):
                return job.reply
            return await self._work_and_collect(task, stop_the_clock)

    async def _prepare(self) -> str:
        """Prepare the workspace and merge. Returns the task, with any conflicts to resolve."""
        job = self.delegation.job
        await prepare_workspace(self._sandbox, job.parents.patch)
        if isinstance(job, AgentJob) and job.review:
            return await review.first_message(self._sandbox, job, job.review)
        if not job.parents.merge:
            return job.task.message
        merged = await merge_patches(self._sandbox, job.parents.merge)
        self.state.patch, self.state.conflicts = merged.patch, merged.conflicts
        self._warn(*(f"merge conflict: {conflict}" for conflict in merged.conflicts))
        return job.task.with_notice(merged.instructions()).message.strip()

    async def _in_a_live_sandbox(self, prepare: Callable[[], Awaitable[T]]) -> T:
        """Start again in a new sandbox if this one stops before it is prepared."""
        while True:
            try:
                return await prepare()
            except FailureError as error:
                if not (has_stopped(error) and self._sandbox.can_be_replaced):
                    raise
            await self._sandbox.replace()

    async def _move_work(self) -> bool:
        """The setup runs again in the new sandbox, since what it had started has stopped too."""
        if not self._sandbox.can_be_replaced:
            return False
        try:
            await self._collect()
        except FailureError:
            return False
        job, self._is_moving = self.delegation.job, True
        await self._sandbox.replace()
        patch = self.state.patch if is_worker(job) else job.parents.patch
        await self._in_a_live_sandbox(partial(prepare_workspace, self._sandbox, patch))
        self._is_moving = False
        return True

    async def _work_and_collect(self, task: str, stop_the_clock: Callable[[], object]) -> Text:
        """Collect the patch if possible, even from a worker that failed or was stopped."""
        try:
            reply = await self._work(task)
        except (Stopped, AgentFailed, FailureError):
            try:
                await self._collect()
            except FailureError as error:
                self._warn(f"its patch could not be collected: {reason_of(error)}")
            raise
        stop_the_clock()
        await self._collect()
        return reply

    async def _work(self, task: str) -> Text:
        delegation, state, job, agent = (
            self.delegation,
            self.state,
            self.delegation.job,
            self._agent,
        )
        if isinstance(job, CommandJob):
            return await node_result.run_command(self._sandbox, job)
        assert isinstance(job, AgentJob)
        assert agent is not None
        deadlines = filter(None, (self.state.deadline, delegation.run_deadline))
        grant = Grant(
            run_id=delegation.run_id,
            worker_id=delegation.worker_id,
            model=job.model,
            tools=(*self._built_in_tools, *job.tools),
            deadline=min(deadlines, default=None),
            batch_id=delegation.batch_id,
        )
        with self.granting(grant):
            reply = await agent.run(grant, task, job.resume)
            while True:
                if self._agent_ending():  # a provider's own agent may have gone on after it
                    raise Stopped
                # A provider's own agent leaves no conversation, and cannot be continued.
                if agent.conversation and (message := await self._next_message()):
                    reply = await agent.follow_up(grant, message)
                    continue
                state.schema_problem = await node_result.schema_problem(
                    self.runner, delegation.run_id, job, reply
                )
                if not state.schema_problem or state.follow_ups == node_result.MAX_FOLLOW_UPS:
                    if state.schema_problem and job.review:  # which says nothing of the patch
                        raise AgentFailed(state.schema_problem)
                    return reply
                state.follow_ups += 1
                reply = await agent.follow_up(grant, node_result.ask_again(state.schema_problem))

    async def _next_message(self) -> str:
        """What an agent that has replied must still read. Empty if it is done."""
        if is_lead(self.delegation.job):
            return await self._run.wait_to_be_woken()
        return "" if self.scope.reasons else "\n\n".join(self.take_unread())

    async def _collect(self) -> None:
        if self._is_moving:  # the state has the patch, and the new sandbox may not
            return
        if is_worker(self.delegation.job) and not self.delegation.job.read_only:
            self.state.patch = await collect_patch(self._sandbox)

    async def _judge(
        self, reply: Text, fresh: OwnedSandbox | None = None
    ) -> tuple[Output, Judgement]:
        delegation, state = self.delegation, self.state
        output = Output(content=reply.text, whole_content=reply.whole, patch=state.patch)
        if state.schema_problem or is_lead(delegation.job):
            return output, Judgement(failed_check(state.schema_problem or ""))
        if isinstance(delegation.job, AgentJob) and delegation.job.review:  # its patch has passed
            return output, Judgement(CheckPassed())
        judged = await judge(self.runner, delegation, output, self._warn, state.base_checks, fresh)
        return output, judged

    def _why(self, error: Exception) -> tuple[WorkerStatus, Failure]:
        """A stop that arrived during cleanup must not hide why the worker failed."""
        if ending := self._agent_ending():
            return "down", ending
        if isinstance(error, AgentFailed) and self.state.no_access:
            return "down", Failure(kind="model-access", message=self.state.no_access)
        if isinstance(error, AgentFailed):
            return "down", Failure(kind="error", message=str(error))
        if isinstance(error, FailureError) and kind_of(error) == SETUP_FAILED:
            return "down", setup_failure(error)
        if isinstance(error, FailureError) and not self.scope.reasons:
            return "down", Failure(kind="error", message=reason_of(error))
        reason, detail = next(iter(self.scope.reasons.items()), ("cancelled", "it was stopped"))
        if reason == "cancelled":
            return "cancelled", Failure(kind="cancelled", message=detail)
        return "down", Failure(
            kind="budget" if reason == "budget-exhausted" else "error", message=detail
        )

    def _agent_ending(self) -> Failure | None:
        """Its question, or its reason to give up."""
        stops = self.scope.reasons
        kind = next((kind for kind in get_args(AgentEnding) if kind in stops), None)
        return kind and Failure(kind=kind, message=stops[kind])

    def _result(
        self, status: WorkerStatus, judgement: Judgement, output: Output | None
    ) -> DelegationResult:
        verdict, agent = judgement.verdict, self._agent
        conversation, sharing = agent.conversation if agent else None, self.delegation.sharing
        if conversation and sharing:
            conversation = conversation.model_copy(update={"folder": sharing.folder})
        return DelegationResult(
            status=status,
            valid=verdict.valid,
            reason=verdict.reason or None,
            failure=None if isinstance(verdict, CheckPassed) else verdict.failure,
            changes=judgement.changes,
            evidence=judgement.evidence,
            concerns=judgement.concerns,
            waivers=judgement.waivers,
            failed_check=judgement.failed_check,
            conflicts=self.state.conflicts,
            output=output,
            patch=self.state.patch,
            log=agent.log if agent else None,
            conversation=conversation,
            spent=self.spent(),
            warnings=(*self.state.warnings, *self.unread_warnings("the agent")),
        )

    def _warn(self, *warnings: str) -> None:
        kept = self.state.warnings
        for warning in warnings:
            if (line := one_line(warning, 250)) not in kept and len(kept) < 12:
                kept.append(line)

    def changed(self) -> None:
        workflow.set_current_details(ui.of_delegation(self.delegation, self.account))

    def set_model_wait(self, wait: ModelWait | None) -> None:
        super().set_model_wait(wait)
        waits = WorkerWaits(worker_id=self.delegation.worker_id, wait=wait)
        self._telling = asyncio.create_task(self._run.signal("worker_waits", waits))

    async def ask(self, approval: Approval) -> None:
        """The run holds every pending approval, so that a person needs only the run's id."""
        await self._run.signal("approval_wanted", approval)

    def begin_call(self, call: ToolCall) -> ToolCall:
        label = f"call {call.name}: {gist(call.arguments)}"
        self.state.recent_calls = [*self.state.recent_calls[-9:], one_line(label, 300)]
        return super().begin_call(call)

    def take_unread(self) -> list[str]:
        self.state.interrupt = False
        return super().take_unread()

    def next_input(self) -> list[Any]:
        self.save_state()
        self.state.sandbox = self._sandbox.save()
        return [self.delegation.model_copy(update={"state": self.state.model_dump(mode="json")})]

    @workflow.signal(name="ruling")
    def take_approval_result(self, approval_result: ApprovalResult) -> None:
        self.record_approval_result(approval_result)

    @workflow.signal(name="steer")
    def steer(self, message: WorkerMessage) -> None:
        self.state.unread.append(message.for_agent())
        self.state.interrupt |= message.interrupt

    @workflow.signal(name="wake")
    def wake(self, message: str) -> None:
        self._run.wake(message)

    @workflow.signal(name="detach")
    def take_detach(self, _: None) -> None:
        self._run.detach()

    @workflow.signal(name="stop")
    def stop(self, _: None) -> None:
        """In version 2, this stands in for a cancel after `detach`, which has used up the one."""
        self.scope.stop("cancelled", RUN_CANCELLED)

    @workflow.signal(name=BASE_CHECKED)
    def base_checked(self, message: BaseChecked) -> None:
        self.state.base_checks[message.id] = message.check

    @workflow.signal(name=SANDBOX_REQUEST)
    def take_sandbox_request(self, request: SandboxRequest) -> None:
        self.state.requests.append(request)
        self.state.members = request.members

    @workflow.signal(name=SANDBOX_REPLY)
    def take_sandbox_reply(self, reply: SandboxReply) -> None:
        self.state.sandbox_reply = self.state.sandbox_reply or reply

    @workflow.query(name="progress")
    def progress(self) -> WorkerProgress:
        recent, unread = tuple(self.state.recent_calls), len(self.state.unread)
        return WorkerProgress(
            spent=self.account.charged + self.account.reported, recent=recent, unread=unread
        )

    @workflow.query(name="spent")
    def spent(self) -> Spend:
        return self.account.spent + Spend(iterations=int(not only_checks(self.delegation.job)))
