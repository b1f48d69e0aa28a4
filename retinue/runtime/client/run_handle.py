"""The client for one run: start it, query it and send updates to it."""

import asyncio
import getpass
import socket
import time
import uuid
from collections.abc import AsyncIterator, Awaitable
from contextlib import aclosing, suppress
from datetime import timedelta
from typing import Any, TypeVar

import structlog
from pydantic import ValidationError
from temporalio.client import (
    RPCTimeoutOrCancelledError,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowUpdateFailedError,
)
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from retinue.core.errors import BadInput, Unavailable
from retinue.core.graph.errors import nearest
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.agent import SteerWorker
from retinue.core.payloads.batch import BatchState
from retinue.core.payloads.gates import GateDecision, WaitingGate
from retinue.core.payloads.origin import RunOrigin, origin_in, run_input
from retinue.core.payloads.state import RunState
from retinue.core.payloads.status import Approval, Decision, Status
from retinue.core.records.ids import lead_id, run_of
from retinue.core.records.outcome import Outcome
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.waits import describe_wait
from retinue.core.redaction import holds_host_secret, redact
from retinue.host.config.home import Home
from retinue.host.config.logs import library_settings
from retinue.host.server_errors import update_was_dropped
from retinue.journal import reading
from retinue.journal.chain import executions, start_of
from retinue.journal.entries import Entry
from retinue.journal.team import graph_in
from retinue.journal.view import View
from retinue.runtime.client.connection import Temporal, connect
from retinue.runtime.client.handle import RPC_TIMEOUT, Handle, describe_workflow
from retinue.storage.blobs.store import BlobStore
from retinue.workflows.common import ui
from retinue.workflows.common.activity_runner import TASK_TIMEOUT

T = TypeVar("T")
R = TypeVar("R", bound=Record)

WORKFLOW = "GraphRun"

log = structlog.get_logger()


class Run(Handle[Outcome]):
    """A handle on a run, which may be hosted anywhere. Get one from `open_run` or `Host.start`."""

    def __init__(self, run_id: str, temporal: Temporal, blobs: BlobStore) -> None:
        super().__init__(run_id, temporal, blobs)
        self._workflow = temporal.client.get_workflow_handle(run_id, result_type=Outcome)

    async def outcome(self) -> Outcome:
        """Wait for the run to end, even through outages. A finished run needs no host."""
        warned = False
        while True:
            try:
                return await self._outcome()
            except RPCError as error:
                if error.status not in reading.PASSING:
                    raise Unavailable(f"Temporal refused to look up {self.id}: {error}") from None
                if not warned:
                    log.warning(describe_wait("Temporal", time.time(), str(error)), run=self.id)
                warned = True
                await asyncio.sleep(0.25)

    async def status(self) -> Status:
        """The budget, the ledger and the running workers. Needs a live host."""
        asking = self._workflow.query("status", result_type=Status, rpc_timeout=RPC_TIMEOUT)
        status: Status = await self._answer(asking)
        return status

    async def approvals(self) -> tuple[Approval, ...]:
        """The calls that wait for a person. Needs no host."""
        return View(self.id, await self._read(only=lead_id(self.id))).approvals

    async def gates(self) -> tuple[WaitingGate, ...]:
        """The gates of a flow that wait for a person. Needs no host."""
        return View(self.id, await self._read(only=lead_id(self.id))).gates

    async def journal(self) -> tuple[Entry, ...]:
        """All that the run and its workers have done so far, in order of time. Needs no host."""
        return tuple(await self._read())

    async def follow(self) -> AsyncIterator[Entry]:
        """The journal from its start and as it grows, until the run and its workers have ended."""
        async with aclosing(reading.follow(self.temporal.client, self.id)) as batches:
            async for batch in batches:
                for entry in batch:
                    yield entry

    async def approve(self, call_id: str, *, by: str | None = None) -> None:
        await self._update("approve", _decision(call_id, by, ""))

    async def deny(self, call_id: str, reason: str = "", *, by: str | None = None) -> None:
        """The agent is told the `reason`."""
        await self._update("deny", _decision(call_id, by, reason))

    async def decide(
        self,
        gate: str,
        choice: str,
        *,
        comment: str = "",
        by: str | None = None,
        visit: int | None = None,
    ) -> None:
        """Answer a gate. The next node reads the `comment`.

        Pass the `visit` of the gate that you looked at, so that a later one cannot get the answer.
        """
        fields = {"gate": gate, "choice": choice, "comment": redact(comment), "visit": visit}
        await self._update("decide", _validated(GateDecision, by=by or _me(), **fields))

    async def steer(self, text: str, *, worker: str | None = None, interrupt: bool = False) -> None:
        """Say something to the lead, or to a running `worker` such as "s0".

        With `interrupt`, a worker's agent CLI is stopped and resumed, so that it reads it at once.
        """
        if worker is not None:
            message = SteerWorker(worker_id=worker, text=redact(text), interrupt=interrupt)
            await self._update("steer_worker", message)
        elif interrupt:
            raise BadInput("only a worker can be interrupted; name one")
        else:
            await self._update("steer", redact(text))

    async def blob(self, ref: BlobRef) -> bytes:
        """The content of a patch, or of anything else that an outcome refers to."""
        return await self.blobs.get(ref)

    async def _read(self, only: str | None = None) -> list[Entry]:
        try:
            return await reading.read(self.temporal.client, self.id, only=only)
        except RPCError as error:
            raise Unavailable(f"Temporal could not look up {self.id}: {error}") from None

    async def _outcome(self) -> Outcome:
        try:
            outcome: Outcome = await self._workflow.result()
        except WorkflowFailureError as error:
            if isinstance(cause := error.cause, ApplicationError):
                kind = BadInput if cause.type == "InvalidGraph" else Unavailable
                raise kind(cause.message) from None
            described = await self._workflow.describe()
            kept: Outcome | None = await described.memo_value("outcome", None, type_hint=Outcome)
            return kept or await self._cut_short()
        return outcome

    async def _cut_short(self) -> Outcome:
        """The outcome for a run that was terminated or timed out, and so recorded none."""
        view = View(self.id, await reading.read(self.temporal.client, self.id))
        if view.outcome is None:
            raise Unavailable(view.ended.detail if view.ended else f"{self.id} left no outcome")
        return view.outcome

    async def _update(self, name: str, argument: object) -> None:
        await self._answer(self._deliver(name, argument))

    async def _deliver(self, name: str, argument: object) -> None:
        while True:
            try:
                await self._workflow.execute_update(name, argument, rpc_timeout=RPC_TIMEOUT)
                return
            except WorkflowUpdateFailedError as error:
                if not update_was_dropped(error):
                    raise
            await asyncio.sleep(0.1)

    async def _answer(self, asking: Awaitable[T]) -> T:
        try:
            return await asyncio.wait_for(asking, RPC_TIMEOUT.total_seconds() + 1)
        except WorkflowUpdateFailedError as error:
            raise BadInput(getattr(error.cause, "message", str(error.cause))) from None
        except (RPCError, RPCTimeoutOrCancelledError, TimeoutError) as error:
            if isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND:
                raise BadInput(f'the run "{self.id}" has ended') from None
            raise Unavailable(
                f'no host answers for the run "{self.id}". Start one with `retinue resume`, or '
                "`retinue worker` for a remote run. What you sent may still reach it then, so "
                "look at `retinue show` before you send it again"
            ) from None


async def open_run(run_id: str) -> Run:
    """A handle on a run that any process started."""
    home = Home(library_settings())
    return await find_run(run_id, await connect(home), home.blobs())


async def find_run(run_id: str, temporal: Temporal, blobs: BlobStore) -> Run:
    if await describe_run(run_id, temporal) is None:
        recent: list[str] = []
        with suppress(RPCError):
            listed = temporal.client.list_workflows(f"WorkflowType = '{WORKFLOW}'", limit=1000)
            recent = [execution.id async for execution in listed]
        expiry = f" {temporal.expiry_note}." if temporal.expiry_note else ""
        raise BadInput(f'there is no run "{run_id}".{nearest(run_id, recent)}{expiry}')
    return Run(run_id, temporal, blobs)


async def describe_run(run_id: str, temporal: Temporal) -> WorkflowExecutionDescription | None:
    described = await describe_workflow(run_id, temporal)
    if described and described.workflow_type != WORKFLOW:
        hint = f'. Its run is "{run_of(run_id)}"' if run_of(run_id) != run_id else ""
        raise BadInput(f'"{run_id}" is a {described.workflow_type} workflow, and not a run{hint}')
    return described


async def input_of(run_id: str, temporal: Temporal) -> tuple[Graph, RunOrigin]:
    first = (await executions(temporal.client, run_id))[0]  # a later one has no origin
    started = await start_of(temporal.client.get_workflow_handle(run_id, run_id=first))
    inputs = await temporal.client.data_converter.decode(started.input.payloads)
    return graph_in(inputs), origin_in(inputs[0])


async def graph_of(run_id: str, temporal: Temporal) -> Graph:
    return (await input_of(run_id, temporal))[0]


async def require_same_graph(run_id: str, graph: Graph, temporal: Temporal) -> None:
    began_with = await graph_of(run_id, temporal)
    differing = [
        field.alias or name
        for name, field in Graph.model_fields.items()
        if name != "name" and getattr(graph, name) != getattr(began_with, name)
    ]
    if differing:
        raise BadInput(
            f'the run "{run_id}" began with another graph (it differs in {", ".join(differing)}). '
            "Choose a new id, or continue that run with `retinue resume`"
        )


def new_run_id() -> str:
    return f"run-{uuid.uuid4().hex[:10]}"


async def start_run(
    run_id: str,
    graph: Graph,
    queue: str,
    temporal: Temporal,
    origin: RunOrigin | None = None,
    *,
    replace: bool = False,
) -> None:
    """Raises `WorkflowAlreadyStartedError` if the id is taken. Only a redo reuses one.

    With `replace`, an open execution is terminated in the same step.
    """
    if holds_host_secret(graph.model_dump_json()):
        raise BadInput(
            "the graph holds one of this host's keys, which would be stored in the run's history. "
            "Remove it: models get their keys from the host, and MCP servers by a secret-ref"
        )
    limit, (summary, job) = graph.budget.deadline_ms, ui.of_start(graph)
    reuse, if_open = WorkflowIDReusePolicy, WorkflowIDConflictPolicy
    try:
        await temporal.client.start_workflow(
            WORKFLOW,
            run_input(graph, origin),
            id=run_id,
            task_queue=queue,
            id_reuse_policy=reuse.ALLOW_DUPLICATE
            if origin and origin.redo
            else reuse.REJECT_DUPLICATE,
            id_conflict_policy=if_open.TERMINATE_EXISTING if replace else if_open.FAIL,
            execution_timeout=timedelta(days=1, milliseconds=limit) if limit else None,
            task_timeout=TASK_TIMEOUT,
            static_summary=summary,
            static_details=job,
            request_eager_start=True,
        )
    except RPCError as error:
        raise Unavailable(f'Temporal did not start the run "{run_id}": {error}') from None


def _decision(call_id: str, by: str | None, reason: str) -> Decision:
    return _validated(Decision, call_id=call_id, by=by or _me(), reason=redact(reason))


def _validated(kind: type[R], **fields: object) -> R:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f'"{problem["loc"][0]}" is not valid: {problem["msg"]}') from None


def _me() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "someone"
    return f"{user}@{socket.gethostname()}"


async def open_children(
    run: WorkflowExecutionDescription, temporal: Temporal
) -> list[WorkflowHandle[Any, Any]]:
    """The children of a closed run or batch that are still cleaning up."""
    client, found = temporal.client, []
    started = await start_of(client.get_workflow_handle(run.id, run_id=run.run_id))
    children = [child.workflow_id for child in run.raw_description.pending_children]
    if started.continued_execution_run_id and len(payloads := started.input.payloads) == 2:
        kind = RunState if run.workflow_type == WORKFLOW else BatchState
        (state,) = await client.data_converter.decode(payloads[1:], [kind])
        children += state.children
    for handle in map(client.get_workflow_handle, children):
        with suppress(RPCError):
            if (await handle.describe()).status == WorkflowExecutionStatus.RUNNING:
                found.append(handle)
    return found


async def children_closed(run_id: str, temporal: Temporal) -> None:
    described = await describe_workflow(run_id, temporal)
    for child in await open_children(described, temporal) if described else ():
        with suppress(WorkflowFailureError, RPCError):
            await child.result()
