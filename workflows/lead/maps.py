"""Maps in a graph with a lead. They start when their source worker ends, with no model call."""

import json

from retinue.core.budget.pool import Pool
from retinue.core.payloads.delegation import DelegationResult
from retinue.core.payloads.flow import FlowFailure, FlowState
from retinue.core.payloads.lead import LeadState, RunningMaps
from retinue.core.payloads.tools import ToolResult
from retinue.core.records.text import MAX_INLINE_BYTES, cut
from retinue.workflows.agent.base import AgentWorkflow
from retinue.workflows.flow.steps import Flow
from retinue.workflows.flow.workers import FlowWorkers
from retinue.workflows.team import ledger
from retinue.workflows.team.launcher import DelegationLauncher
from retinue.workflows.team.team import Team, WorkerHandle

_PREFIX = "map/"  # of their workers' keys
_TEXT_BYTES = MAX_INLINE_BYTES // 8


class LeadMaps:
    """Runs the maps that leave a lead's worker as a small flow, and tells the lead how it ended."""

    def __init__(
        self,
        owner: AgentWorkflow,
        state: LeadState,
        team: Team,
        launcher: DelegationLauncher,
        pool: Pool,
    ) -> None:
        self._owner, self._state, self._team = owner, state, team
        self._launcher, self._pool, self._graph = launcher, pool, launcher.graph

    def owns(self, handle: WorkerHandle) -> bool:
        return handle.key.startswith(_PREFIX)

    def start(
        self, node: str, worker_id: str, result: DelegationResult, *, is_awaited: bool
    ) -> None:
        """With `is_awaited`, the call that spawned the worker gets the result from `add_to`."""
        if result.status == "done" and any(edge.from_ == node for edge in self._graph.maps):
            state = FlowState(start=self._launcher.origin.patch)
            self._state.maps[worker_id] = RunningMaps(is_awaited=is_awaited, flow=state)
            flow, workers = self._open(worker_id)
            flow.start_after(node, worker_id, result)
            self._advance(worker_id, flow, workers)

    def worker_ended(self, handle: WorkerHandle) -> None:
        source = handle.key.removeprefix(_PREFIX).rpartition("/")[0]
        flow, workers = self._open(source)
        is_join = not workers.visit_of(handle).scope
        workers.worker_ended(handle)
        if handle.worker_id and handle.result:
            start, parents = self._launcher.origin.patch, (source,) if handle.result.patch else ()
            ledger.record_revision(self._state, handle.worker_id, handle.result, start, parents)
            if is_join:
                self._join_ended(source, handle.state.node, handle.worker_id, handle.result)
        self._advance(source, flow, workers)

    async def add_to(self, answer: ToolResult, worker_id: str | None) -> ToolResult:
        """The answer to a blocking spawn, once its worker's maps have ended."""
        if worker_id is None or (maps := self._state.maps.get(worker_id)) is None:
            return answer
        await self._team.wait_until(lambda: maps.ended)
        del self._state.maps[worker_id]
        told = json.loads(answer.text)
        told |= {key: cut(told[key], _TEXT_BYTES) for key in ("reason", "reply") if told[key]}
        return ToolResult(text=json.dumps(told | {"map": _summary(maps)}, ensure_ascii=False))

    def _open(self, source: str) -> tuple[Flow, FlowWorkers]:
        flow = Flow(self._graph, self._state.maps[source].flow)
        return flow, FlowWorkers(
            flow, self._team, self._launcher, self._pool, f"{_PREFIX}{source}/"
        )

    def _join_ended(self, source: str, node: str, worker_id: str, result: DelegationResult) -> None:
        state = self._state
        if result.valid and result.output and node in (self._graph.deliverable.from_ or (node,)):
            state.first_valid = state.first_valid or (worker_id, result.output)
        state.maps[source].joins.append(
            {
                "node": node,
                "workerId": worker_id,
                "status": result.status,
                "valid": result.valid,
                "reason": result.reason and cut(result.reason, _TEXT_BYTES),
                "reply": cut(result.reply, 2 * _TEXT_BYTES),
            }
        )

    def _advance(self, source: str, flow: Flow, workers: FlowWorkers) -> None:
        workers.queue_ready()
        maps = self._state.maps.get(source)  # a cancel just now may have ended them
        if maps is None or maps.ended or (output := flow.output()) is None:
            return
        maps.ended, maps.error = True, output.detail if isinstance(output, FlowFailure) else None
        for _, row in flow.state.rows:
            self._state.rows.append(row)
            self._state.ledger_bytes += ledger.size_of(row)
        if not maps.is_awaited:
            del self._state.maps[source]
            summary = json.dumps(_summary(maps), ensure_ascii=False)
            self._owner.state.news.append(
                f"The map over the result of {source} has ended. {summary}"
            )


def _summary(maps: RunningMaps) -> dict[str, object]:
    return {"joins": maps.joins, "error": maps.error, "warnings": maps.flow.warnings}
