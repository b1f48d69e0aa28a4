"""The driver of a graph with a lead: a model decides which workers start."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from temporalio import workflow
from temporalio.exceptions import FailureError

from retinue.core.budget.pool import Pool
from retinue.core.graph.models.graph import Edge
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.lead import LeadState
from retinue.core.payloads.patches import Parents
from retinue.core.payloads.run import SPAWN_TOOL
from retinue.core.payloads.team import Quota, WorkerRequest
from retinue.core.payloads.tools import Grant, ToolCall, ToolResult, failed
from retinue.core.records import ids
from retinue.core.records.outcome import LedgerRow, Outcome, Reason, choose_winner
from retinue.core.records.spend import Spend
from retinue.core.records.ticket import Task
from retinue.workflows.agent.base import AgentWorkflow
from retinue.workflows.agent.loop import AgentFailed
from retinue.workflows.common import visibility
from retinue.workflows.common.cancellation import overdue
from retinue.workflows.common.failures import reason_of
from retinue.workflows.lead import spawn_tool
from retinue.workflows.lead.agent import agent_for
from retinue.workflows.lead.maps import LeadMaps
from retinue.workflows.lead.spawn_tool import Spawn
from retinue.workflows.lead.supervision import SUBMISSION, Supervision
from retinue.workflows.lead.tools import SCHEMAS, BadCall, answer
from retinue.workflows.team import ledger
from retinue.workflows.team.launcher import DelegationLauncher
from retinue.workflows.team.team import Team, WorkerHandle
from retinue.workflows.worker.ending_tools import answer_ending_tools

_NO_TASK = "Get the job done through your workers."


class Lead:
    """Runs the lead agent, answers its calls of `spawn_worker`, and keeps the ledger."""

    def __init__(
        self,
        owner: AgentWorkflow,
        state: LeadState,
        team: Team,
        launcher: DelegationLauncher,
        pool: Pool,
    ) -> None:
        self._owner, self._state, self._team, self._launcher = owner, state, team, launcher
        self._graph, self._node = launcher.graph, launcher.graph.lead
        self._agent = agent_for(owner, state, team, launcher)
        self._maps = LeadMaps(owner, state, team, launcher, pool)
        self._edges = {edge.to: edge for edge in self._graph.delegations}
        task = Task(text=self._graph.deliverable.describe or _NO_TASK)
        follows = launcher.origin.follows
        task = task.with_notice(launcher.base_checks.notice())
        self._task = task.with_notice(follows.notice() if follows else "")
        tools = {SPAWN_TOOL: self._spawn, **Supervision(owner, state, team, launcher).tools}
        for name in self._node.profile.grants:
            owner.tools[name] = partial(_answer, tools[name])
        answer_ending_tools(owner, launcher.config.tools.values())

    @property
    def ledger(self) -> tuple[LedgerRow, ...]:
        return tuple(row for row in self._state.rows if row)

    async def run(self) -> None:
        owner, grant = self._owner, self._grant()
        try:
            with owner.granting(grant):
                await self._agent.run(grant, self._task.message)
        except (AgentFailed, FailureError) as error:
            reason = reason_of(error) if isinstance(error, FailureError) else str(error)
            await self._finish_background_work()
            if grant.deadline and workflow.time() >= grant.deadline:
                # The model client noticed the deadline before the timer fired.
                owner.scope.stop("deadline", overdue(self._graph.budget.deadline_ms))
            owner.scope.stop("driver-failed", f"the lead failed: {reason}")

    async def _finish_background_work(self) -> None:
        """Workers in the background do not need their lead, and one of them may yet win."""
        if self._state.maps or any(spawn.in_background for spawn in self._state.open.values()):
            await self._team.wait_all()

    def worker_ended(self, handle: WorkerHandle) -> None:
        state, scope = self._state, self._owner.scope
        if (result := handle.result) and result.status == "done" and not state.first_valid:
            state.concerns, state.waivers = result.concerns, result.waivers
        if self._maps.owns(handle):
            self._maps.worker_ended(handle)
        elif handle.key != SUBMISSION:
            self._spawn_ended(handle)
        if state.first_valid and self._graph.deliverable.stop_on_pass:
            scope.stop("won", f"{state.first_valid[0]} passed the check first")
        if state.ledger_bytes > ledger.MAX_BYTES:
            scope.stop("history-limit", "the ledger reached its limit of 1 MB")

    def _spawn_ended(self, handle: WorkerHandle) -> None:
        state, position = self._state, int(handle.key)
        node, worker_id, result = handle.state.node, handle.worker_id, handle.result
        if in_background := state.open[position].in_background:
            news = f"The worker {worker_id} has ended. {_result_of(handle).text}"
            self._owner.state.news.append(news)
        if handle.refusal:
            cap = self._edges[node].max_traversals
            # No child workflow puts this row in history, so the journal needs a note of it.
            visibility.note("refusal", ledger.record_refusal(state, position, handle.refusal, cap))
        elif worker_id and result:
            may_win = node in (self._graph.deliverable.from_ or (node,))
            start = self._launcher.origin.patch
            ledger.record_result(state, position, worker_id, result, may_win=may_win, start=start)
            state.last_ending = result.failure
            if result.conversation:
                state.conversations[node] = (worker_id, result.conversation)
            self._maps.start(node, worker_id, result, is_awaited=not in_background)

    def outcome(self, stops: Mapping[Reason, str], spent: Spend) -> Outcome:
        state, reasons = self._state, {**self._state.failure_reasons, **stops}
        if state.last_ending and state.last_ending.agent_ending and not stops:
            reasons[state.last_ending.agent_ending] = state.last_ending.message
        return Outcome(
            run_id=self._launcher.run_id,
            result=choose_winner(state.first_valid, reasons, self.ledger, spent),
            ledger=self.ledger,
            exhausted_edges=tuple(state.exhausted_edges),
            concerns=state.concerns,
            waivers=state.waivers,
        )

    def _grant(self) -> Grant:
        launcher, config = self._launcher, self._launcher.config
        return Grant(
            run_id=launcher.run_id,
            worker_id=ids.lead_id(launcher.run_id),
            model=config.models[self._node.id],
            tools=(
                spawn_tool.schema(self._graph, with_patches=launcher.base is not None),
                *(SCHEMAS[name] for name in self._node.profile.grants if name in SCHEMAS),
                *(config.tools[name] for name in self._node.profile.host_tools),
            ),
            deadline=launcher.deadline,
            batch_id=launcher.batch_id,
        )

    async def _spawn(self, call: ToolCall) -> ToolResult:
        spawn, edge = spawn_tool.read(call, self._graph)
        launcher, limit = self._launcher, self._graph.per_worker.deadline_ms
        parents, resume, sources = self._starting_point(spawn, edge)
        node, task = self._graph.node(edge.to), Task(text=spawn.task)
        job = launcher.agent_job(node, task, parents, launcher.final_check, resume=resume)
        delegation = launcher.input_for(node.id, job, time_limit=limit and limit / 1000)
        position = ledger.open_row(self._state, edge, parents.patch, sources)
        request = WorkerRequest(
            key=str(position),
            delegation=delegation,
            quota=Quota(name=edge.id, most=edge.max_traversals),
            background=spawn.background and spawn_tool.has_background(self._graph),
        )
        if not request.background:
            handle = await self._team.run(request)
            return await self._maps.add_to(_result_of(handle), handle.worker_id)
        handle = self._team.start(request)
        await self._team.wait_until(lambda: True)  # long enough to be admitted or refused
        if handle.done:
            return _result_of(handle)
        self._state.open[position].in_background = True
        return answer(workerId=handle.worker_id, status="queued" if handle.queued else "running")

    def _starting_point(
        self, spawn: Spawn, edge: Edge
    ) -> tuple[Parents, SavedConversation | None, tuple[str, ...]]:
        """What the worker starts from, the conversation it resumes, and whose patches it has."""
        state, resume = self._state, None
        sources = tuple(ids.in_full(self._launcher.run_id, name) for name in spawn.sources)
        if sources and self._launcher.base is None:
            raise BadCall("This graph has no workspace, so there is nothing to start from.")
        if not state.revisions.keys() >= set(sources):
            known = ", ".join(list(state.revisions)[-20:]) or "none yet"
            raise BadCall(f"startFrom must be the workerId of a worker that has ended: {known}.")
        if (spawn.continuity or edge.continuity) == "resume" and edge.to in state.conversations:
            last, resume = state.conversations[edge.to]
            sources = sources or (last,)
        elif spawn.continuity == "resume":
            raise BadCall(f'No earlier "{edge.to}" has left a conversation to resume.')
        return Parents.of(sources, state.revisions, self._launcher.origin.patch), resume, sources


async def _answer(tool: Callable[[ToolCall], Awaitable[ToolResult]], call: ToolCall) -> ToolResult:
    try:
        return await tool(call)
    except BadCall as mistake:
        return failed(str(mistake))
    except FailureError as error:
        return failed(f"The call failed: {reason_of(error)}")


def _result_of(handle: WorkerHandle) -> ToolResult:
    if handle.refusal:
        return failed(f"The worker was not started: {handle.refusal.reason}.")
    assert handle.worker_id is not None
    assert handle.result is not None
    return spawn_tool.answer(handle.worker_id, handle.result)
