"""One worker, from its brief to its settlement.

It is a child workflow because a run that is terminated cleans up nothing, while its children are
only cancelled, and so still delete their sandboxes.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ApplicationError, FailureError, TimeoutError

from retinue.activities.agents import run_agent, save_agent_log
from retinue.activities.checks import FUNCTION_TIMEOUT, check_command, check_output
from retinue.activities.messages import (
    AgentEnd,
    Brief,
    CheckCommand,
    CheckOutput,
    Collect,
    Furnish,
    Progress,
    RunAgent,
    Settlement,
    UseSandbox,
)
from retinue.activities.sandbox_tools import SANDBOX_TOOLS, sandbox_tool
from retinue.activities.workspace import SETUP_FAILED, collect_patch, furnish_workspace
from retinue.bridge.calls import Grant, ToolCall, ToolResult, ToolSchema
from retinue.bridge.tokens import Bearer
from retinue.graph.budget import Account
from retinue.graph.outcome import Output, Verdict, WorkerStatus
from retinue.graph.record import BlobRef
from retinue.graph.shape import LOOP_HARNESS, CommandCheck, ContainsCheck
from retinue.graph.spend import Spend
from retinue.graph.status import Approval, Ruling
from retinue.graph.text import Text, one_line
from retinue.workflows import details
from retinue.workflows.agent import AgentWorkflow
from retinue.workflows.details import literal
from retinue.workflows.loop import AgentFailed, Loop
from retinue.workflows.sandbox import OwnedSandbox
from retinue.workflows.steps import Stopped, cause_of, kind_of, reason_of


@workflow.defn(sandboxed=False)
class Delegation(AgentWorkflow):
    @workflow.init
    def __init__(self, brief: Brief) -> None:
        super().__init__()
        self.brief = brief
        self.steps.terms = brief.terms
        self.account = Account(brief.ceiling, "perWorker")
        self._sandbox = OwnedSandbox(self.steps, brief, "work", self._warn)
        self._one_at_a_time = asyncio.Lock()
        self._patch: BlobRef | None = None
        self._log: BlobRef | None = None
        self._warnings: list[str] = []
        began = workflow.info().workflow_start_time.timestamp()
        self._deadline = brief.time_limit and began + brief.time_limit

    @workflow.run
    async def run(self, brief: Brief) -> Settlement:
        self.changed()
        return await self.steps.shield(self._settle())

    async def _settle(self) -> Settlement:
        overdue = "the worker's time is up (perWorker.deadlineMs)"
        stop_the_clock = self.steps.stop_at(self._deadline, overdue)
        try:
            async with self._sandbox as sandbox:
                await self._furnish(sandbox, self.brief.start_from)
                reply = await self._work_and_collect(stop_the_clock)
            await self.drain()
            output = Output(content=reply.text, whole_content=reply.whole, patch=self._patch)
            verdict = await self._judge(output)
        except (Stopped, AgentFailed, FailureError) as error:
            status, reason = self._why(error)
            self.steps.stop("cancelled", reason)  # ends any tool call that is still running
            await self.drain()
            return self._settlement(status, Verdict(False, reason), None)
        return self._settlement("done", verdict, output)

    async def _furnish(self, sandbox: OwnedSandbox, patch: BlobRef | None) -> None:
        if base := self.brief.base:
            step = Furnish(box=sandbox.box, base=base, setup=self.brief.setup, patch=patch)
            try:
                self._warn(*await sandbox.run(furnish_workspace, step, "prepare the workspace"))
            except FailureError as error:
                cause = cause_of(error)
                if isinstance(cause, ApplicationError) and cause.type == SETUP_FAILED:
                    self._warn(*cause.details)
                raise

    async def _work_and_collect(self, stop_the_clock: Callable[[], object]) -> Text:
        """A worker that failed or was stopped still leaves its patch, if that can be had."""
        try:
            reply = await self._work()
        except (Stopped, AgentFailed, FailureError):
            with suppress(FailureError):
                await self._collect()
            raise
        stop_the_clock()
        await self._collect()
        return reply

    async def _work(self) -> Text:
        brief, in_loop = self.brief, self.brief.harness == LOOP_HARNESS
        grant = Grant(
            run_id=brief.run_id,
            worker_id=brief.worker_id,
            model=brief.model,
            tools=(*SANDBOX_TOOLS, *brief.tools) if in_loop else brief.tools,
            deadline=min(filter(None, (self._deadline, brief.run_deadline)), default=None),
        )
        with self.granting(grant):
            if in_loop:
                loop = Loop(self, brief.node, grant, brief.max_turns)
                return await loop.run(brief.system_prompt, brief.task)
            return await self._run_cli(grant)

    async def _run_cli(self, grant: Grant) -> Text:
        brief, info = self.brief, workflow.info()
        assert info.parent is not None
        desk = info if brief.check else info.parent
        step = RunAgent(
            box=self._sandbox.box,
            bearer=Bearer(
                workflow_id=desk.workflow_id,
                workflow_run_id=desk.run_id,
                nonce=workflow.uuid4().hex,
            ),
            grant=grant,
            harness=brief.harness,
            system_prompt=brief.system_prompt,
            task=brief.task,
            mcp=brief.mcp,
        )
        try:
            end = await self._sandbox.run(
                run_agent, step, f"{brief.harness} at work", on_stop="wind-up"
            )
        except Stopped:
            end = AgentEnd()
        except FailureError as error:
            end = AgentEnd(error=reason_of(error), log=_last_log(error))
        self._log = end.log
        if self.steps.stops and not end.log:  # the stop came while no host followed the agent
            with suppress(FailureError):
                self._log = await self._sandbox.run(
                    save_agent_log, step, "save the transcript", on_stop="finish"
                )
        self._warn(*end.warnings)
        if self.account.holds and not brief.backend.on_this_machine:
            # Another host may have served the last call, and not yet have charged it.
            with suppress(asyncio.TimeoutError):
                await workflow.wait_condition(lambda: not self.account.holds, timeout=2)
        if end.reply is None:
            raise Stopped if self.steps.stops else AgentFailed(end.error)
        if self.account.overdrawn():
            # The work is done and paid for, so it is judged. A stop never takes the reply from an
            # agent that had finished, so it does not matter which of the two came first.
            self.steps.forgive("budget-exhausted")
        return end.reply

    async def run_tool(self, tool: ToolSchema, call: ToolCall, grant: Grant) -> ToolResult:
        if tool not in SANDBOX_TOOLS:
            return await super().run_tool(tool, call, grant)
        async with self._one_at_a_time:  # in the order asked: a later call may need an earlier one
            step = UseSandbox(box=self._sandbox.box, call=call)
            try:
                result = await self._sandbox.run(sandbox_tool, step, details.call_label(call))
            except FailureError as error:
                self.steps.stop("driver-failed", reason_of(error))
                raise Stopped from None
        self._warn(*result.warnings)
        return result

    async def _collect(self) -> None:
        if self.brief.base and self.brief.check:
            step = Collect(box=self._sandbox.box, base=self.brief.base)
            self._patch = await self._sandbox.run(
                collect_patch, step, "collect the patch", on_stop="finish"
            )

    async def _judge(self, output: Output) -> Verdict:
        check = self.brief.check
        if check is None:
            return Verdict(False)
        if not isinstance(check, CommandCheck):
            step = CheckOutput(run_id=self.brief.run_id, check=check, output=output)
            quick = isinstance(check, ContainsCheck)
            return await self.steps.run(
                check_output, step, "check the output", timeout=FUNCTION_TIMEOUT + 60, quick=quick
            )
        self.steps.go_on()
        async with OwnedSandbox(self.steps, self.brief, "check", self._warn) as fresh:
            await self._furnish(fresh, None)
            command = CheckCommand(box=fresh.box, check=check, patch=output.patch)
            checked = await fresh.run(check_command, command, f"check: {literal(check.command)}")
        self._warn(*checked.warnings)
        return checked.verdict

    def _why(self, error: Exception) -> tuple[WorkerStatus, str]:
        """A stop that came only while it cleaned up must not hide why the worker failed."""
        if isinstance(error, AgentFailed):
            return "down", str(error)
        if isinstance(error, FailureError) and (
            not self.steps.stops or kind_of(error) == SETUP_FAILED
        ):
            return "down", reason_of(error)
        reason, detail = next(iter(self.steps.stops.items()), ("cancelled", "it was stopped"))
        return "cancelled" if reason == "cancelled" else "down", detail

    def _settlement(
        self, status: WorkerStatus, verdict: Verdict, output: Output | None
    ) -> Settlement:
        return Settlement(
            status=status,
            valid=verdict.valid,
            reason=verdict.reason,
            output=output,
            patch=self._patch,
            log=self._log,
            spent=self.spent(),
            warnings=tuple(self._warnings),
        )

    def _warn(self, *warnings: str) -> None:
        for warning in warnings:
            if (line := one_line(warning, 250)) not in self._warnings and len(self._warnings) < 12:
                self._warnings.append(line)

    def changed(self) -> None:
        workflow.set_current_details(details.of_delegation(self.brief, self.account))

    async def ask(self, approval: Approval) -> None:
        """The run holds every pending approval, so that a person needs only the run's id."""
        parent = workflow.info().parent
        assert parent is not None
        run = workflow.get_external_workflow_handle(parent.workflow_id, run_id=parent.run_id)
        with suppress(FailureError):  # the run has closed, so this delegation is being cancelled
            await run.signal("approval_wanted", approval)

    @workflow.signal(name="ruling")
    def take_ruling(self, ruling: Ruling) -> None:
        self.ruled(ruling)

    @workflow.query
    def spent(self) -> Spend:
        return self.account.spent + Spend(iterations=1)


def _last_log(error: FailureError) -> BlobRef | None:
    cause = cause_of(error)
    if isinstance(cause, TimeoutError) and cause.last_heartbeat_details:
        return Progress.model_validate(cause.last_heartbeat_details[0]).log
    return None
