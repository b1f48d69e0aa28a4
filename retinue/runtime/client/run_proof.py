"""Where the embedded server cannot be hidden, any user of the machine can start a workflow on it.

So Retinue signs each start with the home's secret, and a host runs activities only for a signed
workflow, its children and their continuations.
"""

import hmac
import json
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from temporalio import activity, client, worker
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadConverter
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from retinue.host.config.home import Home
from retinue.runtime.client.embedded_server import EmbeddedServer

_HEADER = "retinue-proof"
_REMEMBERED = 10_000
_REFUSAL = (
    "this run carries no proof of the host's secret. Other users of this machine can reach the "
    "embedded Temporal server, so its hosts serve only runs that Retinue started with the same "
    "RETINUE_HOME and RETINUE_SECRET. Use `retinue run --remote`, or see `retinue doctor`"
)


class SignStarts(client.Interceptor):
    """Adds the proof to each workflow that a client starts."""

    def __init__(self, home: Home, converter: PayloadConverter) -> None:
        self._home, self._converter = home, converter

    def intercept_client(self, next: client.OutboundInterceptor) -> client.OutboundInterceptor:
        home, converter = self._home, self._converter

        class Signing(client.OutboundInterceptor):
            async def start_workflow(
                self, input: client.StartWorkflowInput
            ) -> client.WorkflowHandle[Any, Any]:
                proof = _proof(home, input.id, input.workflow, converter.to_payloads(input.args))
                input.headers = {**input.headers, _HEADER: converter.to_payload(proof)}
                return await super().start_workflow(input)

        return Signing(next)


class RequireProof(worker.Interceptor):
    """Fails the activities of a workflow that another user may have started."""

    def __init__(self, home: Home, temporal: client.Client) -> None:
        self._home, self._client, self._server = home, temporal, EmbeddedServer(home)
        self._accepted: set[str] = set()  # Temporal's run ids

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return _Checking(next, self._accepts)

    async def _accepts(self, workflow_id: str, run_id: str) -> bool:
        if run_id in self._accepted:
            return True
        since = self._server.exposed_since()
        if since and not (run_id and await self._has_proof(workflow_id, run_id, since)):
            return False
        if len(self._accepted) >= _REMEMBERED:
            self._accepted.clear()
        if run_id:  # an activity can also be started with no workflow
            self._accepted.add(run_id)
        return True

    async def _has_proof(self, workflow_id: str, run_id: str, since: datetime) -> bool:
        handle = self._client.get_workflow_handle(workflow_id, run_id=run_id)
        event = await anext(handle.fetch_history_events(page_size=1))
        started = event.workflow_execution_started_event_attributes
        if event.event_time.ToDatetime(UTC) < since:  # as the runs of an earlier release are
            return True
        if (parent := started.parent_workflow_execution).run_id:
            return await self._accepts(parent.workflow_id, parent.run_id)
        if started.continued_execution_run_id:
            return await self._accepts(workflow_id, started.first_execution_run_id)
        if _HEADER not in started.header.fields:
            return False
        inputs: Sequence[Payload] = started.input.payloads
        if codec := self._client.data_converter.payload_codec:
            inputs = await codec.decode(inputs)
        proof = _proof(self._home, workflow_id, started.workflow_type.name, inputs)
        return hmac.compare_digest(started.header.fields[_HEADER].data, json.dumps(proof).encode())


class _Checking(worker.ActivityInboundInterceptor):
    def __init__(
        self,
        next: worker.ActivityInboundInterceptor,
        accepts: Callable[[str, str], Awaitable[bool]],
    ) -> None:
        super().__init__(next)
        self._accepts = accepts

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        info = activity.info()
        if not await self._accepts(info.workflow_id or "", info.workflow_run_id or ""):
            benign = ApplicationErrorCategory.BENIGN
            raise ApplicationError(_REFUSAL, type="BadInput", non_retryable=True, category=benign)
        return await super().execute_activity(input)


def _proof(home: Home, workflow_id: str, workflow: str, inputs: Sequence[Payload]) -> str:
    """Others can read it, so it holds for this id and this input alone."""
    signed = json.dumps([_HEADER, workflow_id, workflow, *(each.data.hex() for each in inputs)])
    return hmac.new(home.secret(), signed.encode(), "sha256").hexdigest()
