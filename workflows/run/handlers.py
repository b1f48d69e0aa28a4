"""What people and workers may ask of a run: its status, approvals, gates and messages."""

from collections.abc import Mapping
from typing import Protocol

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from retinue.core.graph.errors import quoted
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.models.profile import LOOP_HARNESS
from retinue.core.payloads.agent import MAX_MESSAGE, MAX_UNREAD, SteerWorker, WorkerMessage
from retinue.core.payloads.gates import GateDecision, WaitingGate
from retinue.core.payloads.state import RunState
from retinue.core.payloads.status import Approval, ApprovalResult, Decision, Status
from retinue.core.payloads.waiting import WorkerWaits
from retinue.core.records import ids
from retinue.core.records.outcome import LedgerRow, Outcome, Reason
from retinue.core.records.spend import Spend
from retinue.core.records.text import one_line
from retinue.workflows.agent.bridge_handlers import BridgeHandlers
from retinue.workflows.common import ui, visibility
from retinue.workflows.common.children import send_signal
from retinue.workflows.flow.driver import FlowDriver, visit_for
from retinue.workflows.run.waits import WaitAnnouncer
from retinue.workflows.team.team import Team, WorkerHandle


class Driver(Protocol):
    """Drives a `Team`. All that it knows is in a record inside `RunState`."""

    @property
    def ledger(self) -> tuple[LedgerRow, ...]: ...

    async def run(self) -> None:
        """Start workers until the job is done. It may raise `Stopped`."""

    def worker_ended(self, handle: WorkerHandle) -> None:
        """Record a worker's result or refusal."""

    def outcome(self, stops: Mapping[Reason, str], spent: Spend) -> Outcome:
        """The run's outcome. `stops` says why the run was stopped early, if it was."""


class RunHandlers(BridgeHandlers):
    """The queries, updates and signals of `GraphRun`."""

    state: RunState

    def __init__(self) -> None:
        super().__init__()
        self._id = workflow.info().workflow_id
        self._team: Team | None = None
        self._driver: Driver | None = None
        self._announcer = WaitAnnouncer(self.runner)

    @property
    def _graph(self) -> Graph:
        if self.state.graph is None:
            raise ApplicationError("the run is still validating its graph", type="Unavailable")
        return self.state.graph

    def changed(self) -> None:
        if self.state.graph:
            workflow.set_current_details(ui.of_run(self.status()))
        if self._team and self.runner.version >= 3:
            state = self.state
            if state.worker_waits:
                running = self._team.running
                state.worker_waits = {k: v for k, v in state.worker_waits.items() if k in running}
            self._announcer.update(state, self.gates(), self.approvals())

    @workflow.signal(name="worker_waits")
    def worker_waits(self, waits: WorkerWaits) -> None:
        if waits.wait:
            self.state.worker_waits[waits.worker_id] = waits.wait
        else:
            self.state.worker_waits.pop(waits.worker_id, None)
        self.changed()

    async def ask(self, approval: Approval) -> None:
        visibility.note("approval", approval)
        self.approval_wanted(approval)

    @workflow.signal(name="approval_wanted")
    def approval_wanted(self, approval: Approval) -> None:
        self.state.approvals[approval.call_id] = approval
        self.changed()

    @workflow.query(name="status")
    def status(self) -> Status:
        graph, shares = self._graph, self.account.reserved.values()
        return Status(
            run_id=self._id,
            graph=visibility.name_of(graph),
            budget=graph.budget,
            deadline=self.state.deadline,
            spent=self.account.spent,
            reserved_tokens=sum(share.get("tokens", 0) for share in shares),
            reserved_usd=sum(share.get("nanodollars", 0) for share in shares) / 1e9,
            running=tuple(self._team.running.values()) if self._team else (),
            ledger=self._driver.ledger if self._driver else (),
            approvals=self.approvals(),
            gates=self.gates(),
        )

    @workflow.query(name="gates")
    def gates(self) -> tuple[WaitingGate, ...]:
        return () if self.scope.reasons else self.state.flow.gates

    @workflow.update(name="decide")
    def decide_gate(self, decision: GateDecision) -> None:
        self.count_update()
        assert isinstance(self._driver, FlowDriver)
        self._driver.decide(decision)

    @decide_gate.validator
    def _may_decide(self, decision: GateDecision) -> None:
        if self.scope.reasons:
            raise ApplicationError("the run is ending, so no gate waits", type="BadInput")
        visit_for(self.state.flow, decision)

    @workflow.query(name="approvals")
    def approvals(self) -> tuple[Approval, ...]:
        """The calls that wait for a person, and whose agent still waits for them."""
        if self.scope.reasons or not (self._team and self.state.approvals):
            return ()
        at_work = {*self._team.running, *([self._grant.worker_id] if self._grant else [])}
        return tuple(a for a in self.state.approvals.values() if a.worker_id in at_work)

    @workflow.update(name="approve")
    async def approve(self, decision: Decision) -> None:
        await self._rule(ApprovalResult(approved=True, **dict(decision)))

    @workflow.update(name="deny")
    async def deny(self, decision: Decision) -> None:
        await self._rule(ApprovalResult(approved=False, **dict(decision)))

    @approve.validator
    def _may_approve(self, decision: Decision) -> None:
        self._require_pending(decision)

    @deny.validator
    def _may_deny(self, decision: Decision) -> None:
        self._require_pending(decision)

    def _require_pending(self, decision: Decision) -> None:
        if decision.call_id not in (pending := [a.call_id for a in self.approvals()]):
            waiting = ", ".join(pending) or "none"
            message = f'no call "{decision.call_id[:80]}" waits for approval; waiting: {waiting}'
            raise ApplicationError(message, type="BadInput")

    async def _rule(self, approval_result: ApprovalResult) -> None:
        self.count_update()
        approval = self.state.approvals.pop(approval_result.call_id, None)
        if approval is None:
            raise ApplicationError("someone else has just decided this call", type="BadInput")
        self.changed()
        if approval.worker_id == ids.lead_id(self._id):
            self.record_approval_result(approval_result)
        elif not await send_signal(approval.worker_id, "ruling", approval_result):
            message = f"the worker {approval.worker_id} has ended, so its call will not run"
            raise ApplicationError(message, type="BadInput")

    @workflow.signal(name="lead_replied")
    def lead_replied(self, _: None) -> None:
        self.state.lead.replied = True

    @workflow.update(name="steer")
    def steer(self, text: str) -> None:
        """Send a message to the lead, which reads it at its next turn."""
        self.count_update()
        on_cli = self.state.graph and self._graph.lead.profile.harness != LOOP_HARNESS
        self.state.unread.append(
            WorkerMessage(text=text, by="user").for_agent() if on_cli else text
        )

    @steer.validator
    def _may_steer(self, text: str) -> None:
        _require_message(text)
        if self.state.graph and self._graph.is_flow:
            raise ApplicationError("a flow has no lead; name a worker to steer", type="BadInput")
        ending = self.scope.reasons or (self._team and self._grant is None)
        if ending or len(self.state.unread) >= MAX_UNREAD:
            why = "the run is ending" if ending else f"{MAX_UNREAD} messages are unread"
            raise ApplicationError(f"the lead would not read it: {why}", type="BadInput")

    @workflow.update(name="steer_worker")
    async def steer_worker(self, asked: SteerWorker) -> None:
        """Say something to one worker, which reads it before it finishes."""
        self.count_update()
        assert self._team is not None
        message = WorkerMessage(text=asked.text, by="user", interrupt=asked.interrupt)
        if not await self._team.send(worker := self._worker_for(asked), message):
            raise ApplicationError(f"the worker {worker.worker_id} has ended", type="BadInput")

    @steer_worker.validator
    def _may_steer_worker(self, asked: SteerWorker) -> None:
        _require_message(asked.text)
        self._worker_for(asked)

    def _worker_for(self, asked: SteerWorker) -> WorkerHandle:
        if self._team and (worker := self._team.find(ids.in_full(self._id, asked.worker_id))):
            return worker
        running = self._team.running.values() if self._team else ()
        names = ", ".join(f"{w.worker_id.rpartition(':')[2]} ({w.node})" for w in running)
        message = f"no worker {quoted(asked.worker_id)} is running; running: {names or 'none'}"
        raise ApplicationError(one_line(message, 1000), type="BadInput")


def _require_message(text: str) -> None:
    if not text.strip() or len(text) > MAX_MESSAGE:
        raise ApplicationError(f"a message is 1 to {MAX_MESSAGE} characters", type="BadInput")
