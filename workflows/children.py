"""Briefing a `Delegation` and getting a settlement from it, however it ends."""

import asyncio
from dataclasses import dataclass, field

from temporalio import workflow
from temporalio.exceptions import ChildWorkflowError, FailureError, WorkflowAlreadyStartedError

from retinue.activities.messages import Brief, Facts, Salvage, Settlement
from retinue.activities.sweep import salvage
from retinue.bridge.calls import Grant
from retinue.graph.budget import Amounts
from retinue.graph.prompts import system_prompt
from retinue.graph.record import BlobRef
from retinue.graph.shape import Graph, Node
from retinue.graph.spend import Spend, Tokens
from retinue.graph.text import json_size
from retinue.workflows.delegation import Delegation
from retinue.workflows.details import literal
from retinue.workflows.steps import TASK_TIMEOUT, Steps, reason_of
from retinue.workspaces import Base

# Temporal terminates a workflow that sends 4 MiB in one task, so larger briefs go one at a time.
_SMALL_BRIEF = 8_000


@dataclass
class Children:
    run_id: str
    graph: Graph
    facts: Facts
    base: Base | None
    deadline: float | None
    steps: Steps
    _large_brief: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def worker(
        self, worker_id: str, node: Node, task: str, ceiling: Amounts, start_from: BlobRef | None
    ) -> Settlement:
        time_limit = self.graph.per_worker.deadline_ms
        return await self._delegate(
            self._brief(worker_id, node, task).model_copy(
                update={
                    "ceiling": ceiling,
                    "time_limit": time_limit and time_limit / 1000,
                    "start_from": start_from,
                    "check": self.graph.deliverable.check,
                }
            )
        )

    async def lead(self, grant: Grant, task: str) -> Settlement:
        brief = self._brief(grant.worker_id, self.graph.lead, task)
        changes = {"tools": grant.tools, "backend": self.facts.driver_backend}
        return await self._delegate(brief.model_copy(update=changes))

    def _brief(self, worker_id: str, node: Node, task: str) -> Brief:
        graph, facts = self.graph, self.facts
        return Brief(
            run_id=self.run_id,
            worker_id=worker_id,
            node=node.id,
            task=task,
            system_prompt=system_prompt(graph, node),
            harness=node.profile.harness,
            model=facts.models[node.id],
            tools=tuple(facts.tools[name] for name in node.profile.host_tools),
            mcp=node.profile.mcp,
            ceiling={},
            max_turns=graph.per_worker.max_turns,
            run_deadline=self.deadline,
            time_limit=None,
            sandbox=graph.sandbox,
            base=self.base,
            setup=graph.workspace.setup if graph.workspace else (),
            check=None,
            backend=facts.backend,
            terms=facts.terms,
        )

    async def _delegate(self, brief: Brief) -> Settlement:
        try:
            if self.facts.brief_sizes[brief.node] + json_size(brief.task) <= _SMALL_BRIEF:
                child = await self._start(brief)
            else:
                async with self._large_brief:
                    child = await self._start(brief)
        except WorkflowAlreadyStartedError:
            reason = f"another workflow with the id {brief.worker_id} is running"
            return Settlement(status="down", reason=reason, spent=Spend(iterations=1))
        try:
            return await self.steps.outcome_of(child)
        except ChildWorkflowError as error:
            spent = await self._salvage(brief, child.first_execution_run_id or "")
            cause = error.cause if isinstance(error.cause, FailureError) else error
            reason = f"its Delegation ended without settling: {reason_of(cause)}"
            return Settlement(status="down", reason=reason, spent=spent)

    async def _start(self, brief: Brief) -> workflow.ChildWorkflowHandle[Delegation, Settlement]:
        return await workflow.start_child_workflow(
            Delegation.run,
            brief,
            id=brief.worker_id,
            task_timeout=TASK_TIMEOUT,
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            static_summary=f"{literal(brief.node, 30)}: {literal(brief.task, 70)}",
        )

    async def _salvage(self, brief: Brief, workflow_run_id: str) -> Spend:
        """If its spend cannot be learnt, it is taken to have spent all that it could."""
        step = Salvage(workflow_id=brief.worker_id, workflow_run_id=workflow_run_id)
        try:
            spent = await self.steps.run(
                salvage,
                step,
                f"clear up after {literal(brief.worker_id)}",
                timeout=600,
                on_stop="finish",
            )
        except FailureError:
            spent = None
        dollars = brief.ceiling.get("nanodollars")
        return spent or Spend(
            iterations=1,
            tokens=Tokens(input=brief.ceiling.get("tokens", 0)),
            usd=None if dollars is None else dollars / 1e9,
            estimated=True,
        )
