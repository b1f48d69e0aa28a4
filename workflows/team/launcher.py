"""Starting a `Delegation`, and getting a result from it however it ends."""

import asyncio
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ChildWorkflowError, FailureError, WorkflowAlreadyStartedError

from retinue.activities import CLEAN_UP_DELEGATION, WAIT_FOR_WORKER
from retinue.core.budget.account import Amounts, all_of
from retinue.core.graph.models.check import Check
from retinue.core.graph.models.graph import Graph, Node
from retinue.core.graph.prompts import system_prompt
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.checks import BaseCheck, BaseResult
from retinue.core.payloads.delegation import DelegationInput, DelegationResult
from retinue.core.payloads.jobs import (
    AgentJob,
    CheckJob,
    Checks,
    Job,
    checks_the_base,
    is_lead,
    is_worker,
)
from retinue.core.payloads.origin import RunOrigin
from retinue.core.payloads.patches import Merge, Parents, Revision
from retinue.core.payloads.run import RunConfig
from retinue.core.payloads.sandbox import CleanupInput
from retinue.core.payloads.team import ChildState, SharingState
from retinue.core.payloads.tools import Grant
from retinue.core.payloads.waiting import WaitForWorkflowInput, WorkerEnd
from retinue.core.payloads.workspace import Base
from retinue.core.records.failure import Failure
from retinue.core.records.outcome import LedgerRow
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend
from retinue.core.records.text import Text, json_size
from retinue.core.records.ticket import Task, Ticket
from retinue.workflows.checks.base_checks import BaseChecks
from retinue.workflows.checks.judge import waivers_of
from retinue.workflows.common.activity_runner import TASK_TIMEOUT, ActivityRunner
from retinue.workflows.common.cancellation import StopScope
from retinue.workflows.common.children import cancel_child, send_signal
from retinue.workflows.common.failures import reason_of
from retinue.workflows.common.ui import literal
from retinue.workflows.team.sharing import SharedSandboxes
from retinue.workflows.worker.delegation import Delegation

_START = "(the run's start)"
# Temporal terminates a workflow that sends 4 MiB in one task, so larger inputs go one at a time.
_SMALL_INPUT = 8_000


def with_origin(job: Job, node: str, origin: RunOrigin, graph: Graph) -> Job:
    """A conversation is taken out of `origin`, so that only a node's first worker continues it."""
    if checks_the_base(job):
        return job
    start, inherited, landed = job.parents.start, job.parents.inherited, job.parents.landed
    if origin.patch and isinstance(start, Merge):
        start = _on_top_of(origin, start)
    if origin.inherited:
        inherited, landed = origin.inherited, origin.inherited if origin.batch else None
    job = job.replacing(parents=Parents(start=start, inherited=inherited, landed=landed))
    checks = job.checks.replacing(resolves=origin.resolves or job.checks.resolves)
    final = graph.deliverable.check
    assert not callable(final)
    if checks.check == final:
        on_base = origin.base_result.check if origin.base_result else None
        if origin.report or (on_base and landed):
            on_base = BaseCheck.passed_with(origin.report, on_base)
        checks = checks.replacing(
            extra=origin.checks or checks.extra, base_check=on_base or checks.base_check
        )
    # What the user has waived for the deliverable, no node's own check refuses.
    job = job.replacing(checks=checks.replacing(waivers=(*checks.waivers, *waivers_of(final))))
    if is_worker(job) and isinstance(job, AgentJob) and not (job.resume or job.review):
        if origin.follows:
            job = job.replacing(task=job.task.with_notice(origin.follows.notice()))
        saved = origin.conversations.pop(node, None)
        if saved and saved.harness == job.harness:
            job = job.resuming(saved)
    return job


def _on_top_of(origin: RunOrigin, merge: Merge) -> Merge:
    """Workers start from the origin's patch, which is therefore their merge base."""
    revisions = (
        each.model_copy(update={"parents": each.parents or (_START,)}) for each in merge.revisions
    )
    return Merge(heads=merge.heads, revisions=(Revision(id=_START, patch=origin.patch), *revisions))


@dataclass
class DelegationLauncher:
    """Makes the inputs of a run's child workflows, starts them and waits for them."""

    run_id: str
    graph: Graph
    config: RunConfig
    base: Base | None
    deadline: float | None
    runner: ActivityRunner
    children: dict[str, ChildState] = field(default_factory=dict)
    base_results: dict[str, BaseResult] = field(default_factory=dict)
    origin: RunOrigin = field(default_factory=RunOrigin)
    sharing: SharingState = field(default_factory=SharingState)
    install_failure: Failure | None = None
    _handles: dict[str, workflow.ChildWorkflowHandle[Delegation, DelegationResult]] = field(
        default_factory=dict
    )
    waiting: set[str] = field(default_factory=set)  # the children that are only being waited for
    _large_input: asyncio.Lock = field(default_factory=asyncio.Lock)

    @cached_property
    def base_checks(self) -> BaseChecks:
        return BaseChecks(self, self.base_results)

    @cached_property
    def shared(self) -> SharedSandboxes:
        return SharedSandboxes(self, self.sharing)

    @property
    def batch_id(self) -> str:
        """Of the batch that the run is an item of. Before version 3 its workers are not told."""
        batch = self.origin.batch
        return batch.workflow_id if batch and self.runner.version >= 3 else ""

    @property
    def final_check(self) -> Check:
        check = self.graph.deliverable.check
        assert not callable(check)  # history holds only a reference to a function
        return check

    def agent_job(
        self,
        node: Node,
        task: Task,
        parents: Parents,
        check: Check | None,
        *,
        resume: SavedConversation | None = None,
        directive: str | None = None,
        max_turns: int | None = None,
        is_routed: bool = False,
        lead: Grant | None = None,
    ) -> AgentJob:
        """`is_routed` means that a flow's edges read its reply. `lead` is a lead's grant."""
        graph, config, profile = self.graph, self.config, node.profile
        return AgentJob(
            task=task,
            parents=parents,
            checks=Checks(check=check),
            read_only=node.read_only,
            role="lead" if lead else "worker",
            system_prompt=system_prompt(graph, node, directive),
            harness=profile.harness,
            model=config.models[node.id],
            tools=lead.tools if lead else tuple(config.tools[name] for name in profile.host_tools),
            mcp=profile.mcp,
            from_repo=profile.from_repo,
            max_turns=max_turns or graph.per_worker.max_turns,
            resume=resume,
            output_schema=node.output,
            needs_whole_reply=is_routed or any(edge.from_ == node.id for edge in graph.maps),
        )

    def input_for(
        self,
        node: str,
        job: Job,
        *,
        worker_id: str = "",
        time_limit: float | None = None,
        budget_key: str = "perWorker",
        row: LedgerRow | None = None,
    ) -> DelegationInput:
        """A child's input. `Team` gives those that it admits their id and their ceiling."""
        graph, config = self.graph, self.config
        backend = config.driver_backend if is_lead(job) else config.backend
        assert backend is not None
        limit = graph.budget.deadline_ms
        return DelegationInput(
            job=job,
            run_id=self.run_id,
            run_execution=workflow.info().first_execution_run_id,
            worker_id=worker_id,
            node=node,
            row=row,
            ceiling={},
            budget_key=budget_key,
            run_deadline=self.deadline,
            time_limit=time_limit,
            sandbox=graph.workspace.with_variables(graph.sandbox)
            if graph.workspace
            else graph.sandbox,
            batch_id=self.batch_id,
            run_time_limit=limit / 1000 if limit and self.batch_id else None,
            base=self.base,
            setup=graph.workspace.setup if graph.workspace else (),
            backend=backend,
            terms=config.terms,
        )

    def input_for_check(
        self,
        child_id: str,
        check: Check | None,
        patch: BlobRef | None,
        *,
        on_base: bool = False,
        reply: str = "",
    ) -> DelegationInput:
        """The input of a child with no agent, which judges `patch`, or the base itself."""
        name, what = ("base", "the base") if on_base else ("check", "the patch")
        job = CheckJob(
            task=Task(text=f"Check {what}."),
            parents=Parents(start=patch),
            checks=Checks(check=check),
            reply=Text(text=reply),
            on_base=on_base,
        )
        return self.input_for(name, job, worker_id=child_id)

    def input_for_lead(self, grant: Grant, task: str) -> DelegationInput:
        lead, parents = self.graph.lead, Parents(start=self.origin.patch)
        job = self.agent_job(lead, Task(text=task), parents, None, lead=grant)
        return self.input_for(lead.id, job, worker_id=grant.worker_id)

    async def start(self, delegation: DelegationInput) -> DelegationResult | None:
        """Start a child. Returns a result only if it could not be started."""
        job = with_origin(delegation.job, delegation.node, self.origin, self.graph)
        job = self.base_checks.add_to(job)
        size = self.config.brief_sizes.get(delegation.node, _SMALL_INPUT)
        size += json_size(job.task.message)
        ticket = self.origin.ticket or Ticket(text=self.graph.deliverable.describe)
        ticket_size, counts_ticket = json_size(ticket.text), self.runner.version >= 3
        size += ticket_size if counts_ticket else 0
        # Before version 3 a ticket must not change the order of starts, so a long one is left out.
        fits = counts_ticket or ticket_size <= _SMALL_INPUT
        delegation = self.shared.assign(delegation.starting(job, ticket if fits else None))
        try:
            if size <= _SMALL_INPUT:
                child = await self._start(delegation)
            else:
                async with self._large_input:
                    child = await self._start(delegation)
        except WorkflowAlreadyStartedError:
            reason = f"another workflow with the id {delegation.worker_id} is running"
            return DelegationResult.down(reason, Spend(iterations=1))
        self._handles[child.id] = child
        self.children[child.id] = ChildState(execution=child.first_execution_run_id or "")
        await self.base_checks.child_started(delegation)
        await self.shared.child_started(delegation)
        return None

    async def run(self, delegation: DelegationInput) -> DelegationResult:
        """Start a child that spends nothing, and wait for it."""
        failure = await self.start(delegation)
        return failure or await self.result(delegation.worker_id, {}, self.runner.scope)

    async def result(self, worker_id: str, ceiling: Amounts, scope: StopScope) -> DelegationResult:
        """Wait for a child that has started. It is cancelled if `scope` stops."""
        child, handle = self.children[worker_id], self._handles.pop(worker_id, None)
        ending: asyncio.Future[Any] = handle or asyncio.create_task(
            self._wait_in_activity(worker_id, child)
        )
        self.waiting.add(worker_id)
        await scope.wait_for(ending)
        if not ending.done():
            if handle and not child.detached:
                handle.cancel()
            else:
                await self._cancel(worker_id)
            await workflow.wait([ending])
        self.waiting.remove(worker_id)
        try:
            end: DelegationResult | WorkerEnd = ending.result()
        except ChildWorkflowError as error:
            cause = error.cause if isinstance(error.cause, FailureError) else error
            end = WorkerEnd(worker_id=worker_id, reason=reason_of(cause))
        except FailureError as error:  # of the activity that waited
            await self._cancel(worker_id)
            end = WorkerEnd(worker_id=worker_id, reason=reason_of(error))
        if isinstance(end, WorkerEnd):
            end = end.result or DelegationResult.down(
                f"its Delegation ended without a result: {end.reason}",
                await self._clean_up(worker_id, child.execution, ceiling),
            )
        await self.shared.child_ended(worker_id)
        del self.children[worker_id]
        return end

    async def _cancel(self, worker_id: str) -> None:
        if self.runner.version >= 3:
            await cancel_child(worker_id)
        else:
            await send_signal(worker_id, "stop", None)

    async def detach(self) -> bool:
        """In version 2, tell the children to outlive this execution. False if none needed that."""
        attached = {name: child for name, child in self.children.items() if not child.detached}
        if self.runner.version >= 3 or not attached:
            return False
        for child in attached.values():
            child.detached = True
        await asyncio.gather(*(send_signal(name, "detach", None) for name in attached))
        return True

    async def _wait_in_activity(self, worker_id: str, child: ChildState) -> WorkerEnd:
        args = WaitForWorkflowInput(workflow_id=worker_id, first_run_id=child.execution)
        return await self.runner.run(WAIT_FOR_WORKER, args, f"wait for {literal(worker_id)}")

    async def _start(
        self, delegation: DelegationInput
    ) -> workflow.ChildWorkflowHandle[Delegation, DelegationResult]:
        task = delegation.job.task.message
        return await workflow.start_child_workflow(
            Delegation.run,
            delegation,
            id=delegation.worker_id,
            task_timeout=TASK_TIMEOUT,
            parent_close_policy=workflow.ParentClosePolicy.ABANDON
            if self.runner.version >= 3
            else workflow.ParentClosePolicy.REQUEST_CANCEL,
            static_summary=f"{literal(delegation.node, 30)}: {literal(task, 70)}",
        )

    async def _clean_up(self, worker_id: str, execution: str, ceiling: Amounts) -> Spend:
        """If its spend is unknown, assume that it spent its whole share."""
        args = CleanupInput(workflow_id=worker_id, workflow_run_id=execution)
        try:
            spent = await self.runner.run(
                CLEAN_UP_DELEGATION,
                args,
                f"clean up after {literal(worker_id)}",
            )
        except FailureError:
            spent = None
        return spent or all_of(ceiling) + Spend(iterations=1)
