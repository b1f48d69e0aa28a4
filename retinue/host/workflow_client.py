"""The bridge's client of a workflow, whose history records each hold, charge and tool call."""

import asyncio
import time
import uuid
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import structlog
from temporalio.client import (
    Client,
    RPCTimeoutOrCancelledError,
    WorkflowHandle,
    WorkflowQueryRejectedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateStage,
)
from temporalio.common import QueryRejectCondition
from temporalio.service import RPCError, RPCStatusCode

from retinue.core.budget.account import Allowance, Charge, Hold
from retinue.core.payloads.agent import TokenClaims
from retinue.core.payloads.deployment import BUSY
from retinue.core.payloads.tools import Grant, Image, ToolCall, ToolResult
from retinue.core.records.spend import Spend
from retinue.core.records.text import MAX_INLINE_BYTES, json_size
from retinue.core.records.waits import ModelWait
from retinue.core.redaction import redact
from retinue.host.bridge.session import SessionClosed
from retinue.host.executions import open_execution
from retinue.host.server_errors import update_failure_type, update_was_dropped
from retinue.storage.blobs.store import BlobStore

T = TypeVar("T")
Handle = WorkflowHandle[Any, Any]

# Of the ten updates that a workflow may have in flight, this many may be waiting for acceptance.
_UPDATES = 4
_QUIET_SECONDS = 5  # a request that keeps failing is logged after this long
_LASTING = (
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.UNIMPLEMENTED,
)

log = structlog.get_logger()


class _RequestLimits:
    """What all of this host's requests to one workflow share."""

    def __init__(self, execution: str) -> None:
        self.execution = execution  # the run id of the latest execution that is known
        self.updating = asyncio.Semaphore(_UPDATES)
        self.querying = asyncio.Lock()  # a busy workflow buffers one query, and refuses more
        self.waiting = asyncio.Lock()
        self.calls_ended = 0
        self.news = asyncio.Event()
        self.results: dict[str, ToolResult | None] = {}  # of the calls that are waited for


_request_limits: weakref.WeakValueDictionary[str, _RequestLimits] = weakref.WeakValueDictionary()


class WorkflowSession:
    """An `AgentSession` on the workflow that a token names, in whichever execution it now is."""

    def __init__(self, client: Client, blobs: BlobStore, claims: TokenClaims) -> None:
        self._client, self._blobs, self._claims = client, blobs, claims
        limits = _RequestLimits(claims.workflow_run_id)
        self._shared = _request_limits.setdefault(claims.workflow_run_id, limits)

    async def grant(self) -> Grant:
        grant: Grant | None = await self._query("grant", (), Grant | None)
        if grant is None:
            raise SessionClosed
        return grant

    async def hold(self, hold: Hold) -> Allowance:
        allowance: Allowance = await self._update("hold", hold, uuid.uuid4().hex, Allowance)
        return allowance

    async def charge(self, charge: Charge) -> None:
        await self._signal("charge", charge)

    async def waits(self, wait: ModelWait) -> None:
        await self._signal("model_waits", wait)

    async def report(self, total: Spend) -> None:
        """The spend so far of an agent whose calls do not pass through the gateway."""
        await self._signal("report", total)

    async def quiet_since(self) -> float | None:
        """When the agent last used the bridge, on any host; None while it waits for a tool."""
        since: float | None = await self._query("quiet_since", (), float | None)
        return since

    async def call(self, call_id: str, name: str, arguments: str) -> ToolResult:
        text = redact(arguments)
        kept = text if json_size(text) <= MAX_INLINE_BYTES else await self._blobs.put(text.encode())
        call = ToolCall(id=call_id, name=name, arguments=kept)
        result: ToolResult | None = await self._update(
            "call_tool", call, f"call-{call_id}", ToolResult | None
        )
        result = result or await self._result_of(call_id)
        if result.whole is None:
            return result
        whole = await self._blobs.get(result.whole)
        return result.model_copy(update={"text": whole.decode(), "whole": None})

    async def image_data(self, image: Image) -> bytes:
        return await self._blobs.get(image.data)

    async def _result_of(self, call_id: str) -> ToolResult:
        """Wait for a call's result.

        One waiting call at a time asks the workflow on behalf of all.
        """
        shared = self._shared
        shared.results.setdefault(call_id, None)
        try:
            await self._fetch_results([call_id])
            while (result := shared.results.setdefault(call_id, None)) is None:
                if shared.waiting.locked():
                    await shared.news.wait()
                else:
                    await self._wait_for_results()
            return result
        finally:
            shared.results.pop(call_id, None)

    async def _wait_for_results(self) -> None:
        shared = self._shared
        try:
            async with shared.waiting:
                await asyncio.sleep(0.1)  # calls that end together are fetched together
                ended = await self._update(
                    "wait_for_call", shared.calls_ended, uuid.uuid4().hex, int
                )
                while await self._fetch_results([c for c, r in shared.results.items() if not r]):
                    pass
                shared.calls_ended = ended
        finally:
            shared.news.set()
            shared.news = asyncio.Event()

    async def _fetch_results(self, call_ids: list[str]) -> bool:
        if not call_ids:
            return False
        found = await self._query("tool_results", (call_ids,), dict[str, ToolResult])
        self._shared.results |= found
        return bool(found)

    async def _update(self, name: str, argument: object, update_id: str, kind: Any) -> Any:
        async def update(handle: Handle) -> Any:
            async with self._shared.updating:
                accepted = await handle.start_update(
                    name,
                    argument,
                    id=update_id,
                    result_type=kind,
                    wait_for_stage=WorkflowUpdateStage.ACCEPTED,
                )
            return await accepted.result()

        # Not to one execution: if continue-as-new cuts an update off, that execution answers
        # every retry with "workflow is closing". Given the chain, Temporal sends it to the next.
        chain = self._client.get_workflow_handle(
            self._claims.workflow_id, first_execution_run_id=self._claims.workflow_run_id
        )
        return await _with_retries(partial(update, chain))

    async def _query(self, name: str, arguments: tuple[object, ...], kind: Any) -> Any:
        async with self._shared.querying:
            return await self._send(
                lambda handle: handle.query(
                    name,
                    args=arguments,
                    result_type=kind,
                    reject_condition=QueryRejectCondition.NOT_OPEN,
                    rpc_timeout=timedelta(seconds=10),
                )
            )

    async def _signal(self, name: str, argument: object) -> None:
        with suppress(SessionClosed):  # it closed with the hold counted as spent
            await self._send(lambda handle: handle.signal(name, argument))

    async def _send(self, request: Callable[[Handle], Awaitable[T]]) -> T:
        """Send a request to the workflow's latest execution."""
        workflow_id, first = self._claims.workflow_id, self._claims.workflow_run_id
        while True:
            handle = self._client.get_workflow_handle(workflow_id, run_id=self._shared.execution)
            with suppress(_ExecutionClosed):
                return await _with_retries(partial(request, handle))
            latest = await _with_retries(partial(open_execution, self._client, workflow_id, first))
            if latest in (None, handle.run_id):
                raise SessionClosed
            self._shared.execution = latest or first


class _ExecutionClosed(SessionClosed):
    """One execution has closed. The workflow may have continued as new."""


async def _with_retries(request: Callable[[], Awaitable[T]]) -> T:
    """Retry a request for as long as Temporal is unavailable. Each is safe to deliver twice."""
    task = asyncio.current_task()
    cancels = task.cancelling() if task else 0
    pause, log_at = 0.1, time.monotonic() + _QUIET_SECONDS
    while True:
        try:
            return await request()
        except WorkflowQueryRejectedError:
            raise _ExecutionClosed from None
        except WorkflowUpdateFailedError as error:
            if not (update_was_dropped(error) or update_failure_type(error) == BUSY):
                raise _ExecutionClosed from None
        except RPCTimeoutOrCancelledError:
            # The SDK turns the cancellation of a task that waits for an update into this error.
            if task and task.cancelling() > cancels:
                raise asyncio.CancelledError from None
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise _ExecutionClosed from None
            if error.status in _LASTING:
                raise
            if time.monotonic() > log_at:
                log.warning("Temporal does not take an agent's request; retrying", why=str(error))
                log_at = time.monotonic() + 60
        await asyncio.sleep(pause := min(pause * 1.5, 1))
