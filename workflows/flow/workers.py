"""Starting a worker for each visit that a flow has ready."""

import json
from itertools import count

from temporalio import workflow

from retinue.core.budget.account import KEYS, Amounts
from retinue.core.budget.pool import Pool
from retinue.core.graph.errors import quoted
from retinue.core.graph.models.budget import DEFAULT_MAX_TURNS
from retinue.core.graph.models.check import Check
from retinue.core.graph.models.graph import CommandNode, Node
from retinue.core.graph.params import MAX_VALUE_BYTES
from retinue.core.graph.prompts import directive_text
from retinue.core.payloads.commands import NodeCommand
from retinue.core.payloads.flow import FlowFailure, Visit
from retinue.core.payloads.jobs import (
    CheckJob,
    Checks,
    CommandJob,
    Job,
)
from retinue.core.payloads.review import REPLY_SCHEMA
from retinue.core.payloads.team import WorkerRequest
from retinue.core.records.spend import Spend
from retinue.core.records.text import Text, fenced
from retinue.core.records.ticket import Task
from retinue.workflows.common import visibility
from retinue.workflows.flow import briefs, revisions, shares
from retinue.workflows.flow.steps import Flow
from retinue.workflows.team.launcher import DelegationLauncher
from retinue.workflows.team.team import Team, WorkerHandle

# A timer ends the workflow task, which Temporal would fail if it ran for seconds.
_STARTS_PER_TASK = 25


class FlowWorkers:
    """Connects a `Flow` to a `Team`. A worker's key is `prefix` and the id of its visit."""

    def __init__(
        self, flow: Flow, team: Team, launcher: DelegationLauncher, pool: Pool, prefix: str = ""
    ) -> None:
        self._flow, self._team, self._launcher, self._pool = flow, team, launcher, pool
        self._graph, self._prefix = launcher.graph, prefix

    def visit_of(self, handle: WorkerHandle) -> Visit:
        name, scopes = handle.key.removeprefix(self._prefix), self._flow.state.scopes.values()
        return next(scope.visits[name] for scope in scopes if name in scope.visits)

    async def start_ready(self) -> None:
        """Start as many as the pool has room for, and cancel those that are no longer needed."""
        self.notice_stop()
        started = count(1)
        while (ready := self._ready()) and (share := self._share(ready)) is not None:
            if handle := self._start(ready[0], share):
                await self._admitted(handle)  # the next share depends on what this one reserves
            if next(started) % _STARTS_PER_TASK == 0:
                await self._launcher.runner.scope.sleep(0.001)
            self.notice_stop()
        self._finish_step()

    def queue_ready(self) -> None:
        """As `start_ready`, but under a lead: each one waits in the team for a worker's share."""
        self.notice_stop()
        while ready := self._ready():
            for visit in ready:
                if not self._start(visit, self._pool.ceiling | self._ceiling(visit)):
                    break  # a refusal changes what is ready
        self._finish_step()

    def worker_ended(self, handle: WorkerHandle) -> None:
        self.notice_stop()
        visit = self.visit_of(handle)
        for scope, _ in shares.item_budgets(self._flow, visit):
            del scope.reserved[visit.id]
            scope.spent += handle.result.spent if handle.result else Spend()
        if handle.refusal:
            failure = FlowFailure(reason="budget-exhausted", detail=handle.refusal.reason)
            self._flow.refused(visit, failure)
        else:
            assert handle.worker_id is not None
            assert handle.result is not None
            self._flow.worker_ended(visit, handle.worker_id, handle.result)

    def notice_stop(self) -> None:
        """Once the run is stopping, no edge may fire."""
        why = self._launcher.runner.scope.why
        if why is not None and not self._flow.state.scopes[""].failure:
            self._flow.fail(FlowFailure(reason="cancelled", detail=why))

    async def _admitted(self, handle: WorkerHandle) -> None:
        await self._team.wait_until(lambda: not handle.queued)

    def _finish_step(self) -> None:
        for visit, failure in list(self._flow.abandoned):
            if running := self._team.handles.get(self._prefix + visit.id):
                self._team.cancel(running, f"the flow ended: {failure.detail}")
            elif visit.kind == "gate":
                self._flow.refused(visit, failure)
        # No child workflow puts a row without a worker in history, so the journal needs a note.
        while self._flow.state.unnoted:
            visibility.note("route", self._flow.state.unnoted.pop(0))

    def _ready(self) -> list[Visit]:
        return [visit for visit in self._flow.ready if visit.kind == "node"]

    def _is_agent(self, visit: Visit) -> bool:
        return visit.name in self._launcher.config.models

    def _ceiling(self, visit: Visit) -> Amounts:
        return shares.ceiling_for(self._graph.per_worker, shares.item_budgets(self._flow, visit))

    def _share(self, ready: list[Visit]) -> Amounts | None:
        """The share of the first of `ready`, or None if it must wait for a worker to end."""
        pool = self._pool
        if pool.is_full:
            return None
        if not self._is_agent(ready[0]):
            return {}
        share = pool.share_for(self._ceiling(ready[0]), sum(map(self._is_agent, ready)))
        more_may_return = any(any(each.values()) for each in pool.reserved.values())
        return None if share.lacking and more_may_return else share.amounts

    def _start(self, visit: Visit, share: Amounts) -> WorkerHandle | None:
        """None if the visit has ended with no worker. A command node needs no `share`."""
        if self._flow.repeat_refusal(visit):
            return None
        items, is_agent = shares.item_budgets(self._flow, visit), self._is_agent(visit)
        spent = shares.spent_item_budget(items, uses_model=is_agent)
        if not is_agent:
            share = dict.fromkeys(self._pool.ceiling, 0)
        elif empty := [KEYS[channel] for channel, amount in share.items() if amount <= 0]:
            spent = (
                f"the budget is spent (budget.{empty[0]}): none is left for {quoted(visit.name)}"
            )
        if spent:
            self._flow.refused(visit, FlowFailure(reason="budget-exhausted", detail=spent))
            return None
        visit.started = True
        for scope, _ in items:
            scope.reserved[visit.id] = share
        whole_pool = self._graph.is_flow and not self._ceiling(visit)
        key = "itemBudget" if items else "budget" if whole_pool else "perWorker"
        time_limit, max_turns = self._time_and_turns(items)
        job = self._job_for(visit, self._graph.any_node(visit.name), max_turns)
        delegation = self._launcher.input_for(
            visit.name, job, time_limit=time_limit, budget_key=key, row=visit.row
        )
        request = WorkerRequest(key=self._prefix + visit.id, delegation=delegation, ceiling=share)
        return self._team.start(request)

    def _time_and_turns(self, items: shares.ItemBudgets) -> tuple[float | None, int]:
        graph, now = self._graph, workflow.time()
        seconds = [graph.per_worker.deadline_ms / 1000] if graph.per_worker.deadline_ms else []
        for scope, limits in items:
            if limits.deadline_ms:
                scope.deadline = scope.deadline or now + limits.deadline_ms / 1000
                seconds.append(max(scope.deadline - now, 0.001))
        # A flow has no lead, so `budget.maxTurns` can only be meant for its nodes.
        stated = [*(limits for _, limits in items), graph.per_worker]
        stated += [graph.budget] if graph.is_flow else []
        turns = (each.max_turns for each in stated if each.max_turns != DEFAULT_MAX_TURNS)
        return min(seconds, default=None), next(turns, DEFAULT_MAX_TURNS)

    def _job_for(self, visit: Visit, node: Node | CommandNode, max_turns: int) -> Job:
        graph, state, task = self._graph, self._flow.state, self._graph.deliverable.describe
        parents = revisions.parents_of(state, visit.heads)
        may_win = not graph.is_flow and not visit.scope  # it is the join of a lead's map
        check = self._launcher.final_check if may_win else node.check
        assert not callable(check)
        checks = Checks(check=check, reviewed=graph.is_reviewed(node))
        origin = self._launcher.origin
        if (done := origin.unreviewed) and done.node == node.id and not visit.brief.sources:
            again = Task(text="Check the patch as it is.")
            return CheckJob(
                task=again, parents=parents, checks=checks, reply=Text(text=done.report)
            )
        if isinstance(node, CommandNode):
            item = visit.brief.item and _as_variable(visit.brief.item)
            return CommandJob(
                task=Task(text=briefs.input_for(visit, task)),
                parents=parents,
                checks=checks,
                read_only=node.read_only,
                command=NodeCommand(command=node.command, timeout_ms=node.timeout_ms, item=item),
            )
        job = self._launcher.agent_job(
            node,
            self._review_task(visit) if node.reviews else self._task(visit, check),
            parents,
            check,
            resume=visit.resume,
            directive=visit.directive,
            max_turns=max_turns,
            is_routed=True,
        ).replacing(checks=checks)
        if not node.reviews:
            return job
        findings = visit.brief.sources[0].findings
        return job.model_copy(update={"review": findings, "output_schema": REPLY_SCHEMA})

    def _task(self, visit: Visit, check: Check | None) -> Task:
        graph, extra = self._graph, self._launcher.origin.checks
        message = briefs.message_for(self._flow.state, visit, graph.deliverable.describe)
        if visit.resume and visit.directive:  # the conversation keeps its first system prompt
            message = f"{directive_text(graph, visit.directive)}\n\n{message}"
        if extra and check == graph.deliverable.check and not visit.resume:
            commands = "".join(f"\n    {each.command}" for each in extra)
            return Task(text=message, notices=(f"These must also pass:{commands}",))
        return Task(text=message)

    def _review_task(self, visit: Visit) -> Task:
        """Only people's words. Why earlier work was refused may quote its author."""
        origin = self._launcher.origin
        ticket = origin.ticket.text if origin.ticket else self._graph.deliverable.describe
        task = Task(text=briefs.ticket_for(self._flow.state, visit, ticket))
        if not (origin.follows and origin.follows.task):
            return task
        how = "is done already" if origin.follows.accepted else "this change must also do"
        earlier = fenced(origin.follows.task)
        return task.with_notice(f"It follows an earlier ticket, which {how}:\n\n{earlier}")


def _as_variable(item: str) -> str | None:
    """A text item as it is, and any other as JSON. None if no variable can hold it."""
    text = value if isinstance(value := json.loads(item), str) else item
    return text if "\0" not in text and len(text.encode()) <= MAX_VALUE_BYTES else None
