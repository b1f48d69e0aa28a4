"""Reading a run's history and its delegations' into one journal, once or as they grow."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.client import Client, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from retinue.core.payloads.agent import AgentProgress
from retinue.core.records.waits import describe_wait
from retinue.host.server_errors import workflow_not_found
from retinue.journal import entries as e
from retinue.journal.agents import MODEL_CALLS, WATCHING, AgentReader, Stamp
from retinue.journal.chain import executions, next_execution
from retinue.journal.decoding import Decoder, attributes_of
from retinue.journal.team import RunReader, delegation_result_in, message_in

Handle = WorkflowHandle[Any, Any]

PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.INTERNAL,
    RPCStatusCode.RESOURCE_EXHAUSTED,
)
_RPC_TIMEOUT = timedelta(seconds=30)
_AT_ONCE = 16  # histories that are fetched at a time
_NO_HOST_SECONDS = 10
_LOOKS = 10  # heartbeats that are looked up in a second, however many agents run


async def read(client: Client, run_id: str, *, only: str | None = None) -> list[e.Entry]:
    """The journal so far, in order of time. Of the delegations, `only` may name one to read."""
    async with aclosing(_Reading(client, only, live=False).batches(run_id)) as batches:
        return _in_order([entry async for batch in batches for entry in batch])


def follow(
    client: Client, run_id: str, *, only: str | None = None
) -> AsyncGenerator[list[e.Entry], None]:
    """The journal from its start, in batches, until the run and its delegations have closed."""
    return _Reading(client, only, live=True).batches(run_id)


class _Reading:
    def __init__(self, client: Client, only: str | None, *, live: bool) -> None:
        self._client, self._only, self._live = client, only, live
        self._new: list[e.Entry] = []
        self._news = asyncio.Event()
        self._children: dict[str, asyncio.Task[bool]] = {}
        self._agents: dict[str, AgentReader] = {}  # by workflow id
        self._latest: dict[str, Handle] = {}  # the execution that is being read, by workflow id
        self._progress: dict[tuple[str, str], AgentProgress] = {}
        self._turn = asyncio.Semaphore(_AT_ONCE)

    async def batches(self, run_id: str) -> AsyncGenerator[list[e.Entry], None]:
        reading = asyncio.create_task(self._read_run(run_id))
        reading.add_done_callback(lambda _: self._news.set())
        tasks = [reading, *([asyncio.create_task(self._keep_looking())] if self._live else [])]
        try:
            while self._new or not reading.done():
                await self._news.wait()
                batch, self._new = self._new, []
                if not reading.done():
                    self._news.clear()
                if batch:
                    yield _in_order(batch)
            reading.result()
        finally:
            everything = [*tasks, *self._children.values()]
            for task in everything:
                task.cancel()
            await asyncio.gather(*everything, return_exceptions=True)

    def _add(self, entry: e.Entry | None) -> None:
        if entry:
            self._new.append(entry)
            self._news.set()

    async def _read_run(self, run_id: str) -> None:
        decoder = Decoder(self._client.data_converter, run_id)
        team, lead = RunReader(decoder), AgentReader(decoder)
        self._agents[run_id] = lead
        async for event in self._chain(run_id, None):
            kind, said = attributes_of(event)
            if kind in ("workflow_execution_completed", "workflow_execution_canceled"):
                await asyncio.gather(*self._children.values())  # their entries come first
            self._add(await team.read(event))
            async for entry in lead.read(event):
                self._add(entry)
            if kind == "child_workflow_execution_started":
                self._begin(said.workflow_execution.workflow_id, said.workflow_execution.run_id)
            elif settled := await team.worker_end(event):
                # The worker's own entries come first, unless its history has expired.
                child = self._children.pop(settled.worker_id, None)
                if not (child and await child):
                    self._add(settled)
        if lead.has_pending_activities:
            await self._look_at(self._latest[run_id])
        await asyncio.gather(*self._children.values())

    def _begin(self, worker_id: str, execution: str) -> None:
        if self._only in (None, worker_id):
            reading = self._read_delegation(worker_id, execution)
            self._children[worker_id] = asyncio.create_task(reading)

    async def _read_delegation(self, worker_id: str, execution: str) -> bool:
        """Whether it was read to its result."""
        decoder = Decoder(self._client.data_converter, worker_id)
        agent = self._agents[worker_id] = AgentReader(decoder)
        settled = None
        try:
            async for event in self._chain(worker_id, execution):
                async for entry in agent.read(event):
                    self._add(entry)
                self._add(await message_in(event, decoder))
                settled = await delegation_result_in(event, decoder)
            if agent.has_pending_activities:  # still, or when its delegation was terminated
                await self._look_at(self._latest[worker_id])
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
        finally:
            del self._agents[worker_id]
        self._add(settled)
        return settled is not None

    async def _chain(self, workflow_id: str, first: str | None) -> AsyncIterator[HistoryEvent]:
        """The events of a workflow's executions, from `first` or else the oldest that is kept."""
        run_ids = deque([first] if first else await self._executions(workflow_id))
        while run_ids:
            handle = self._client.get_workflow_handle(workflow_id, run_id=run_ids.popleft())
            self._latest[workflow_id] = handle
            try:
                async for event in self._events(handle):
                    yield event
                    if not run_ids and next_execution(event):
                        run_ids.append(next_execution(event))
            except RPCError as error:
                if handle.run_id != first or not workflow_not_found(error):
                    raise
                run_ids.extend(await self._executions(workflow_id))

    async def _executions(self, workflow_id: str) -> list[str]:
        while True:
            try:
                return await executions(self._client, workflow_id)
            except RPCError as error:
                if not self._live or error.status not in PASSING:
                    raise
            await asyncio.sleep(0.25)

    async def _events(self, handle: Handle) -> AsyncIterator[HistoryEvent]:
        if not self._live:
            async with self._turn:
                history = await handle.fetch_history(rpc_timeout=_RPC_TIMEOUT)
            for event in history.events:
                yield event
            return
        seen = 0
        while True:
            try:
                async for event in handle.fetch_history_events(wait_new_event=True):
                    # A workflow task may be shown before it is stored, and its id then be reused.
                    if event.event_id > seen and not attributes_of(event)[0].startswith(
                        "workflow_task"
                    ):
                        seen = event.event_id
                        yield event
                return
            except RPCError as error:
                if error.status not in PASSING:
                    raise
            await asyncio.sleep(0.25)

    async def _keep_looking(self) -> None:
        while True:
            await asyncio.sleep(0.5)
            for workflow_id, agent in list(self._agents.items()):
                if agent.has_pending_activities:
                    with suppress(RPCError):
                        await self._look_at(self._latest[workflow_id])
                    await asyncio.sleep(1 / _LOOKS)

    async def _look_at(self, handle: Handle) -> None:
        """What a pending activity is doing, or waiting for, is not in history."""
        described = (await handle.describe(rpc_timeout=_RPC_TIMEOUT)).raw_description
        decoder = Decoder(self._client.data_converter, handle.id)
        is_open = not described.workflow_execution_info.HasField("close_time")
        for pending in described.pending_activities:
            agent, step = self._agents.get(handle.id), pending.activity_id
            if agent is None:
                return
            if (name := pending.activity_type.name) == WATCHING:
                continue
            now, before = AgentProgress(), self._progress.get((handle.id, step), AgentProgress())
            if pending.heartbeat_details.payloads:
                now = await decoder.value(pending.heartbeat_details.payloads, AgentProgress)
            if is_open:
                now = _waiting_for_a_host(pending, now) or now
            if now == before:
                continue
            self._progress[handle.id, step] = now
            times = (pending.last_heartbeat_time, pending.scheduled_time)
            stamp: Stamp = {
                "at": max(time.ToDatetime(UTC) for time in times),
                "worker_id": decoder.agent,
                "doing": now.doing or ("working" if before.waiting_since else ""),
            }
            if agent.runs_a_cli if name == "run_agent" else name in MODEL_CALLS:
                self._add(e.Progress(**stamp, log=now.log))
            elif step in agent.printing:
                self._add(e.Printed(**stamp, log=now.log, step=agent.step(step)))
            elif now.waiting_since or before.waiting_since:
                self._add(e.Step(**stamp))


def _waiting_for_a_host(pending: PendingActivityInfo, last: AgentProgress) -> AgentProgress | None:
    """No host can report this wait, so it is read from how long the activity has been due."""
    due = max(pending.scheduled_time.seconds, pending.next_attempt_schedule_time.seconds)
    scheduled = pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
    if not scheduled or datetime.now(UTC).timestamp() - due < _NO_HOST_SECONDS:
        return None
    queue = pending.activity_options.task_queue.name
    reason = f"none is polling the task queue {queue}" if queue else "none has taken the next step"
    doing = describe_wait("a host", due, reason)
    return AgentProgress(doing=doing, log=last.log, waiting_since=due)


def _in_order(entries: list[e.Entry]) -> list[e.Entry]:
    return sorted(entries, key=lambda entry: entry.at)
