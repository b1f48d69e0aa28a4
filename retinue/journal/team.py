"""The entries about a run as a whole: its start, its workers, what people said, and its end."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from pydantic import ValidationError
from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent, WorkflowExecutionStartedEventAttributes

from retinue.core.errors import BadInput
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.outline import outline_of
from retinue.core.graph.rules import stored_graph
from retinue.core.graph.tokens import tokens_in
from retinue.core.payloads.agent import WorkerMessage
from retinue.core.payloads.delegation import DelegationInput, DelegationResult
from retinue.core.payloads.gates import WaitingGate
from retinue.core.payloads.jobs import (
    AgentJob,
    SandboxJob,
    only_checks,
)
from retinue.core.payloads.origin import checks_in_words, origin_in
from retinue.core.payloads.status import Approval, Decision, name_of
from retinue.core.payloads.waiting import WorkerEnd
from retinue.core.payloads.workspace import Base
from retinue.core.records.hidden_text import without_invisible
from retinue.core.records.outcome import LedgerRow, Outcome
from retinue.core.redaction import protect_graph_value
from retinue.journal import entries as e
from retinue.journal.decoding import Decoder, Unreadable, attributes_of

Stamp = dict[str, Any]

_ENDINGS = ("completed", "failed", "canceled", "terminated", "timed_out")


class RunReader:
    """Turns the history events of a `GraphRun`, fed in order, into journal entries."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._waiting: dict[str, Approval] = {}
        self._began = False
        self._waits: set[int] = set()  # the events that scheduled a `wait_for_worker`
        self._pin = 0  # the event that scheduled `pin_workspace`
        self._kept: Outcome | None = None  # a cancelled run's, from its memo
        self._start = WorkflowExecutionStartedEventAttributes()  # of the latest execution
        self._deadline_ms: float | None = None

    async def read(self, event: HistoryEvent) -> e.Entry | None:
        (kind, said), stamp = attributes_of(event), self._decoder.stamp(event)
        match kind:
            case "workflow_execution_started":
                again, self._began = self._began, True
                self._start = said
                self._waits.clear()
                self._pin = 0
                return None if again else await self._started(said.input.payloads, stamp)
            case "activity_task_scheduled" if said.activity_type.name == "pin_workspace":
                self._pin = event.event_id
            case "activity_task_completed" if said.scheduled_event_id == self._pin:
                return e.Pinned(**stamp, base=await self._decoder.value(said.result.payloads, Base))
            case "start_child_workflow_execution_initiated":
                delegation = await self._decoder.value(said.input.payloads, DelegationInput)
                stamp["worker_id"] = delegation.worker_id
                job, sharing = delegation.job, delegation.sharing
                owned = delegation.node if isinstance(job, SandboxJob) else None
                return e.Spawned(
                    **stamp,
                    node=delegation.node,
                    harness=job.harness if isinstance(job, AgentJob) else "",
                    task=job.task.message,
                    row=delegation.row,
                    checks_only=only_checks(job),
                    read_only=job.read_only,
                    shared_sandbox=sharing.name if sharing else owned,
                )
            case "start_child_workflow_execution_failed":
                stamp["worker_id"] = said.workflow_id
                return e.Settled(**stamp, status="down", reason="another workflow has its id")
            case "workflow_execution_signaled" if said.signal_name == "approval_wanted":
                with suppress(Unreadable):
                    return await self._asked(said.input.payloads, stamp)
            case "workflow_properties_modified":
                return await self._noted(said.upserted_memo.fields, stamp)
            case "workflow_execution_update_accepted":
                update = said.accepted_request.input
                return await self._heard(update.name, update.args.payloads, stamp)
            case "workflow_execution_cancel_requested":
                return e.Cancelling(**stamp)
        return await self._ended(kind, said, stamp)

    async def worker_end(self, event: HistoryEvent) -> e.Settled | None:
        """How a delegation ended, if this event of the run's history says so."""
        kind, said = attributes_of(event)
        if kind == "activity_task_scheduled" and said.activity_type.name == "wait_for_worker":
            self._waits.add(event.event_id)
        elif kind == "activity_task_completed" and said.scheduled_event_id in self._waits:
            end = await self._decoder.value(said.result.payloads, WorkerEnd)
            stamp = self._decoder.stamp(event) | {"worker_id": end.worker_id}
            if end.result:
                return e.Settled(**stamp, **dict(end.result))
            reason = f"its Delegation ended without a result: {end.reason}"
            return e.Settled(**stamp, status="down", reason=reason)
        return await delegation_result_in(event, self._decoder, "child_")

    async def _started(self, payloads: Sequence[Payload], stamp: Stamp) -> e.Started:
        try:
            inputs = [await self._decoder.value([each], dict) for each in payloads]
            graph, origin = graph_in(inputs), origin_in(inputs[0])
            lead, outline = None if graph.is_flow else graph.lead, outline_of(graph)
        except (BadInput, Unreadable, ValidationError, LookupError, StopIteration):
            return e.Started(**stamp)
        for token in tokens_in(graph.sandbox.env).values():
            protect_graph_value(token)  # for whatever this process goes on to print
        self._deadline_ms = graph.budget.deadline_ms
        return e.Started(
            **stamp,
            graph=name_of(graph),
            node=lead.id if lead else "",
            harness=lead.profile.harness if lead else "",
            task=without_invisible(graph.deliverable.describe),
            ticket=origin.ticket,
            budget=graph.budget,
            is_flow=graph.is_flow,
            repo=graph.workspace.repo if graph.workspace else None,
            checks=checks_in_words(graph, origin.checks),
            follows=origin.follows,
            spent_before=origin.spent,
            outline=outline,
            inherited=origin.inherited,
        )

    async def _asked(self, payloads: Sequence[Payload], stamp: Stamp) -> e.Waiting:
        approval = await self._decoder.value(payloads, Approval)
        self._waiting[approval.call_id] = approval
        return e.Waiting(at=stamp["at"], worker_id=approval.worker_id, approval=approval)

    async def _noted(self, memo: Mapping[str, Payload], stamp: Stamp) -> e.Entry | None:
        noted = {
            name: [payload]
            for name, payload in memo.items()
            if payload.data and await self._decoder.value([payload], object) is not None
        }
        if "outcome" in noted:
            self._kept = await self._decoder.value(noted["outcome"], Outcome)
        if "route" in noted:
            return e.Routed(**stamp, row=await self._decoder.value(noted["route"], LedgerRow))
        if "gate" in noted:
            return e.GateOpened(**stamp, gate=await self._decoder.value(noted["gate"], WaitingGate))
        if "refusal" in noted:
            return e.Refused(**stamp, row=await self._decoder.value(noted["refusal"], LedgerRow))
        return await self._asked(noted["approval"], stamp) if "approval" in noted else None

    async def _heard(self, name: str, payloads: Sequence[Payload], stamp: Stamp) -> e.Entry | None:
        if name == "steer":
            return e.Steered(**stamp, text=await self._decoder.value(payloads, str))
        if name in ("approve", "deny"):
            decision = await self._decoder.value(payloads, Decision)
            if approval := self._waiting.pop(decision.call_id, None):  # the first decision stands
                stamp["worker_id"] = approval.worker_id
                approved = name == "approve"
                return e.Ruled(**stamp, **dict(decision), tool=approval.tool, approved=approved)
        return None

    async def _ended(self, kind: str, said: Any, stamp: Stamp) -> e.Ended | None:
        match kind:
            case "workflow_execution_completed":
                outcome = await self._decoder.value(said.result.payloads, Outcome)
                return e.Ended(**stamp, state="completed", outcome=outcome)
            case "workflow_execution_canceled":
                detail = "" if self._kept else "the run was cancelled"
                return e.Ended(**stamp, state="cancelled", outcome=self._kept, detail=detail)
            case "workflow_execution_failed":
                detail = await self._decoder.reason(said.failure)
                return e.Ended(**stamp, state="failed", detail=detail)
            case "workflow_execution_terminated":
                detail = "the run was terminated" + (said.reason and f": {said.reason}")
                return e.Ended(**stamp, state="terminated", detail=detail)
            case "workflow_execution_timed_out":
                detail = _why_timed_out(self._start, self._deadline_ms)
                return e.Ended(**stamp, state="timed-out", detail=detail)
        return None


def _why_timed_out(
    start: WorkflowExecutionStartedEventAttributes, deadline_ms: float | None
) -> str:
    whole = start.workflow_execution_timeout.ToTimedelta()
    one = start.workflow_run_timeout.ToTimedelta()
    kind, limit = ("run", one) if one and (not whole or one < whole) else ("execution", whole)
    # This is the timeout that Retinue's own client sets.
    if deadline_ms and limit == timedelta(days=1, milliseconds=deadline_ms):
        return "no host served the run for a day past its deadline"
    return f"Temporal ended the run at the workflow {kind} timeout that its client set ({limit})"


def graph_in(inputs: Sequence[Any]) -> Graph:
    """The graph in a `GraphRun`'s input. After continue-as-new it is resolved, and has a state."""
    if len(inputs) == 2:
        with suppress(ValidationError):
            return Graph.model_validate(inputs[0])
    return stored_graph(next(iter(inputs), None))


async def message_in(event: HistoryEvent, decoder: Decoder) -> e.Steered | None:
    """What a person or the lead said to a worker, by the worker's history."""
    kind, said = attributes_of(event)
    if kind == "workflow_execution_signaled" and said.signal_name == "steer":
        with suppress(Unreadable):
            message = await decoder.value(said.input.payloads, WorkerMessage)
            return e.Steered(**decoder.stamp(event), text=message.text, by=message.by)
    return None


async def delegation_result_in(
    event: HistoryEvent, decoder: Decoder, prefix: str = ""
) -> e.Settled | None:
    """How a delegation ended, by its own history or, with the prefix `child_`, by the run's."""
    kind, said = attributes_of(event)
    ending, stamp = kind.removeprefix(f"{prefix}workflow_execution_"), decoder.stamp(event)
    if ending not in _ENDINGS:
        return None
    if prefix:
        stamp["worker_id"] = said.workflow_execution.workflow_id
    if ending == "completed":
        return e.Settled(
            **stamp, **dict(await decoder.value(said.result.payloads, DelegationResult))
        )
    reason = f"its Delegation ended without a result ({ending.replace('_', ' ')})"
    return e.Settled(**stamp, status="cancelled" if ending == "canceled" else "down", reason=reason)
