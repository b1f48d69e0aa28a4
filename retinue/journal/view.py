"""A run's current state, computed from its journal."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from retinue.core.errors import BadInput
from retinue.core.graph.errors import nearest, quoted
from retinue.core.payloads.gates import WaitingGate
from retinue.core.payloads.model import thinking
from retinue.core.payloads.status import Approval
from retinue.core.payloads.workspace import Base
from retinue.core.records.ids import is_base_id, is_shared_id, lead_id
from retinue.core.records.outcome import LedgerRow, NoWinner, Outcome
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend
from retinue.core.records.text import MAX_REASON_BYTES, cut, gist, one_line
from retinue.journal import entries as e


@dataclass
class Agent:
    """The current state of the lead or of one worker."""

    worker_id: str
    node: str = ""
    harness: str = ""
    task: str = ""
    doing: str = "starting"
    spent: Spend = field(default_factory=Spend)
    log: BlobRef | None = None
    settled: e.Settled | None = None
    row: LedgerRow | None = None  # in a flow or a map: the edge that started it
    read_only: bool = False
    shared_sandbox: str | None = None
    began: datetime | None = None
    last_message: str = ""  # cut if it is long


class View:
    """The current state of a run and its agents, built from journal entries."""

    def __init__(self, run_id: str, entries: Iterable[e.Entry] = ()) -> None:
        self.run_id = run_id
        self.lead = Agent(lead_id(run_id))
        self.workers: dict[str, Agent] = {}
        self.base_checks: dict[str, Agent] = {}  # they have no agent, but show and log like one
        self.shared_sandboxes: dict[str, Agent] = {}  # their owners, likewise
        self.started: e.Started | None = None
        self.pinned: Base | None = None
        self.ended: e.Ended | None = None
        self.approval_results: list[e.Ruled] = []
        self.cancelling = self.scripted = False
        self._waiting: dict[str, Approval] = {}
        self._gates: list[WaitingGate] = []
        self._spawns: list[Agent | LedgerRow] = []
        self.take(entries)

    def take(self, entries: Iterable[e.Entry]) -> None:
        for entry in entries:
            self._take_news(entry)
            groups = (self.workers, self.base_checks, self.shared_sandboxes)
            agent = next((it[entry.worker_id] for it in groups if entry.worker_id in it), self.lead)
            if isinstance(entry, e.Spawned):
                agent.shared_sandbox = entry.shared_sandbox
            agent.doing = _doing(entry) or agent.doing
            agent.began = agent.began or entry.at
            agent.last_message = _message(entry) or agent.last_message
            if isinstance(entry, e.Progress | e.Settled):
                agent.log = entry.log or agent.log
            if isinstance(entry, e.Spent):
                agent.spent = entry.total + Spend(iterations=agent.spent.iterations)
            elif isinstance(entry, e.Settled) and agent is not self.lead:
                agent.settled = entry
                agent.spent = entry.spent or agent.spent + Spend(estimated=True)

    def _take_news(self, entry: e.Entry) -> None:
        match entry:
            case e.Started():
                self.started = entry
                self.lead = Agent(entry.worker_id, entry.node, entry.harness, entry.task)
            case e.Spawned() if is_base_id(entry.worker_id):
                self.base_checks[entry.worker_id] = Agent(entry.worker_id, entry.node)
            case e.Spawned() if is_shared_id(entry.worker_id):
                self.shared_sandboxes[entry.worker_id] = Agent(entry.worker_id, entry.node)
            case e.Spawned() if entry.worker_id != self.lead.worker_id:
                worker = Agent(entry.worker_id, entry.node, entry.harness, entry.task)
                self.workers[entry.worker_id], worker.read_only = worker, entry.read_only
                if not entry.checks_only:
                    worker.spent, worker.row = Spend(iterations=1), entry.row
                    self._spawns.append(worker)
            case e.GateOpened():
                self._gates.append(entry.gate)
            case e.Routed(row=row):
                self._spawns.append(row)
                self._gates = [gate for gate in self._gates if not _closes(row, gate)]
            case e.Pinned():
                self.pinned = entry.base
            case e.Scripted():
                self.scripted = True
            case e.Refused():
                self._spawns.append(entry.row)
            case e.Waiting():
                self._waiting[entry.approval.call_id] = entry.approval
            case e.Ruled():
                self._waiting.pop(entry.call_id, None)
                self.approval_results.append(entry)
            case e.Cancelling():
                self.cancelling = True
            case e.Ended():
                self.ended = entry

    @property
    def state(self) -> str:
        return self.ended.state if self.ended else "running"

    @property
    def at_work(self) -> list[Agent]:
        return [worker for worker in self.workers.values() if not worker.settled]

    @property
    def approvals(self) -> tuple[Approval, ...]:
        if self.ended or self.cancelling:
            return ()
        listening = {agent.worker_id for agent in (self.lead, *self.at_work)}
        return tuple(each for each in self._waiting.values() if each.worker_id in listening)

    @property
    def gates(self) -> tuple[WaitingGate, ...]:
        return () if self.ended or self.cancelling else tuple(self._gates)

    @property
    def is_flow(self) -> bool:
        return self.started is not None and self.started.is_flow

    @property
    def inherited(self) -> BlobRef | None:
        return self.started.inherited if self.started else None

    @property
    def spent(self) -> Spend:
        if self.ended and self.ended.outcome:
            return self.ended.outcome.result.spent_total
        before = self.started.spent_before if self.started else Spend()
        return sum((worker.spent for worker in self.workers.values()), before + self.lead.spent)

    @property
    def ledger(self) -> tuple[LedgerRow, ...]:
        if self.ended and self.ended.outcome:
            return self.ended.outcome.ledger
        rows, asked = [], Counter[str]()
        for spawn in self._spawns:
            node = spawn.node if isinstance(spawn, Agent) else spawn.to
            asked[node] += 1
            if isinstance(spawn, LedgerRow):
                rows.append(spawn)
            elif spawn.settled or self.ended:
                rows.append(self._row(spawn, asked[node]))
        return tuple(rows)

    @property
    def outcome(self) -> Outcome | None:
        """None while it runs, and if it failed. One that was ended from outside left none."""
        if self.ended is None or self.ended.state == "failed":
            return None
        if self.ended.outcome:
            return self.ended.outcome
        result = NoWinner(
            reason="deadline" if self.ended.state == "timed-out" else "cancelled",
            detail=self.ended.detail,
            spent_total=self.spent + Spend(estimated=True),  # a call may have been under way
        )
        capped = [r.edge for r in self.ledger if r.failure_kind == "edge-cap"]
        return Outcome(
            run_id=self.run_id,
            result=result,
            ledger=self.ledger,
            exhausted_edges=tuple(dict.fromkeys(capped)),
        )

    def seconds(self, now: datetime) -> float:
        end = self.ended.at if self.ended else now
        return max((end - self.started.at).total_seconds(), 0) if self.started else 0

    def seconds_of(self, agent: Agent, now: datetime) -> float:
        """How long an agent took or has taken, with its sandbox and its check."""
        last = agent.settled or self.ended
        end = last.at if last else now
        return max((end - (agent.began or end)).total_seconds(), 0)

    def short(self, worker_id: str) -> str:
        return worker_id.removeprefix(f"{self.run_id}:")

    def agent(self, name: str) -> Agent:
        """Find an agent by `s0`, `lead` or its full id."""
        others = (*self.base_checks.values(), *self.shared_sandboxes.values())
        everyone = (self.lead, *self.workers.values(), *others)
        agents = {self.short(each.worker_id): each for each in everyone}
        if agent := agents.get(self.short(name)):
            return agent
        names = [f"{short} ({each.node})" for short, each in agents.items()]
        raise BadInput(
            f"the run {quoted(self.run_id)} has no worker {quoted(name)}."
            f"{nearest(self.short(name), agents)} It has: {one_line(', '.join(names), 400)}"
        )

    def _row(self, worker: Agent, traversal: int) -> LedgerRow:
        settled = worker.settled
        reason = settled.reason if settled else self.ended and self.ended.detail
        row = {
            "edge": f"delegates:{self.lead.node}->{worker.node}",
            "from": self.lead.node,
            "to": worker.node,
            "traversal": traversal,
            "worker_id": worker.worker_id,
            "outcome": "delivered",
            "status": "cancelled",
            "valid": False,
            "reason": reason and cut(reason, MAX_REASON_BYTES),
            "failure": settled and settled.failure and settled.failure.shortened(),
            "spent": worker.spent,
        }
        if worker.row:
            row |= worker.row.model_dump(include={"edge", "from_", "traversal", "map"})
        told = (
            settled.model_dump(include={"status", "valid", "patch", "warnings"}) if settled else {}
        )
        return LedgerRow.model_validate(row | told)


def _closes(row: LedgerRow, gate: WaitingGate) -> bool:
    """Whether the row records the gate's decision, or that the flow ended without one."""
    decided = row.decision is not None and row.traversal == gate.visit
    abandoned = row.outcome == "unpropagated" and row.failure_kind != "edge-cap"
    return row.to == gate.gate and (decided or abandoned)


def _message(entry: e.Entry) -> str | None:
    if isinstance(entry, e.Turn):
        return entry.text
    return entry.output.content if isinstance(entry, e.Settled) and entry.output else None


def _doing(entry: e.Entry) -> str | None:
    match entry:
        case e.Step() | e.Progress() | e.Printed():
            return entry.doing
        case e.Told():
            return thinking(entry.number - 1)
        case e.Call():
            return f"{entry.tool}: {gist(entry.arguments)}"
        case e.Turn(calls=calls):
            return "calling " + one_line(", ".join(c.tool for c in calls)) if calls else "finishing"
    return None
