"""The model gateway: it forwards an agent CLI's calls with the real key, and meters each one."""

import asyncio
import hashlib
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import httpx
import structlog
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from retinue.core.budget.account import Allowance, Charge, Hold
from retinue.core.errors import BadInput
from retinue.core.payloads.tools import Grant
from retinue.core.records.text import MAX_REASON_BYTES, cut
from retinue.host.bridge.gateway.conversations import CacheEstimates, conversation_key, has_replies
from retinue.host.bridge.gateway.downstream import refusal
from retinue.host.bridge.gateway.request_filter import filter_request
from retinue.host.bridge.gateway.upstream import UpstreamCall
from retinue.host.bridge.session import Meter
from retinue.models.access import AccessWait, record_of
from retinue.models.call import ApiRequest, ModelCall
from retinue.models.endpoints import API_AT, Endpoint
from retinue.models.limits import LARGEST_OUTPUT
from retinue.models.retries import DEFAULT_RETRIES, RetryConfig
from retinue.models.usage import estimate_input

COUNT_TOKENS = "/v1/messages/count_tokens"
# CLIs quickly retry even a 400 a few times. That must not restart all of our retries.
GIVEN_UP_SECONDS = 2

log = structlog.get_logger()


@dataclass
class _Traffic:
    """One worker's calls in this process."""

    calls: set[asyncio.Task[None]] = field(default_factory=set)
    holds: int = 0  # asked for or open
    charges: int = 0
    waiting: str = ""  # on what, if a call is being retried
    changed: asyncio.Condition = field(default_factory=asyncio.Condition)

    def wait_on(self, reason: str) -> None:
        self.waiting = reason

    async def release(self, *, charged: bool) -> None:
        self.holds -= 1
        self.charges += charged
        async with self.changed:
            self.changed.notify_all()

    async def charged_since(self, charges: int) -> bool:
        """Wait for a charge beyond the first `charges`. False when none can come."""
        async with self.changed:
            await self.changed.wait_for(lambda: self.charges > charges or not self.holds)
        return self.charges > charges


class Gateway:
    """Serves the model APIs to the agent CLIs of one host."""

    def __init__(
        self,
        http: httpx.AsyncClient,
        endpoint_for: Callable[[str], Endpoint],
        *,
        retry_config: RetryConfig = DEFAULT_RETRIES,
        answered: Path | None = None,
    ) -> None:
        """The folder `answered` records which work has had an answer from which provider."""
        self._answered, self._id = answered, uuid.uuid4().hex[:8]
        self._http = http
        self._endpoint_for = endpoint_for
        self._retry_config = retry_config
        self._traffic: dict[str, _Traffic] = {}
        self._given_up: dict[str, str] = {}  # why, by worker
        self._cached = CacheEstimates()

    async def forward(
        self, request: Request, path: str, body: bytes, grant: Grant, meter: Meter
    ) -> Response:
        """Answer a request whose token is checked and whose body is read.

        If `meter.hold` raises, so does this, and nothing has been forwarded.
        """
        api = API_AT.get(path)
        if request.method != "POST" or (api is None and path != COUNT_TOKENS):
            served = ", ".join(API_AT)
            return refusal(api or "chat", f"the gateway serves only POST to {served}", status=404)
        try:
            asked = filter_request(api or "messages", body, request.headers, grant.model.name)
            if api is None:
                return JSONResponse({"input_tokens": estimate_input(body)})
            if grant.model.temperature is not None:  # most CLIs have no such setting
                asked.body["temperature"] = grant.model.temperature
            endpoint = self._endpoint_for(grant.model.provider)
            if api not in endpoint.apis:
                raise BadInput(f'the provider "{grant.model.provider}" does not serve {path}')
        except BadInput as error:
            return refusal(api or "messages", str(error))
        worker_id = grant.worker_id
        if reason := self._given_up.get(worker_id):
            return refusal(api, reason)
        traffic = self._traffic.setdefault(worker_id, _Traffic())
        provider, work = grant.model.provider, grant.batch_id or grant.run_id
        record = self._answered and record_of(self._answered, work, provider)
        call = ModelCall(
            self._http,
            endpoint,
            grant.model,
            grant.deadline,
            self._retry_config,
            on_wait=traffic.wait_on,
            worked_before=has_replies(asked),
            access=AccessWait(provider, meter.waits, record, had_answer=has_replies(asked)),
        )
        asked = replace(asked, conversation=hashlib.sha256(worker_id.encode()).hexdigest()[:32])
        upstream = UpstreamCall(call, asked, request.headers.get("user-agent", ""))
        self._start(worker_id, upstream, asked, estimate_input(body), meter)
        response = await upstream.client.response(request.receive)
        traffic.waiting = ""
        if upstream.given_up:
            self._given_up[worker_id] = upstream.given_up
            loop = asyncio.get_running_loop()
            loop.call_later(GIVEN_UP_SECONDS, self._given_up.pop, worker_id, None)
        return response

    def status(self, worker_id: str) -> str | None:
        """None if the worker has no open call here. Otherwise what it waits on, if anything."""
        traffic = self._traffic.get(worker_id)
        return traffic.waiting if traffic else None

    async def drained(self, worker_id: str) -> None:
        """Return when the worker has no call in flight in this process, and all are charged."""
        while traffic := self._traffic.get(worker_id):
            await asyncio.wait(traffic.calls)

    def _start(
        self, worker_id: str, upstream: UpstreamCall, asked: ApiRequest, tokens: int, meter: Meter
    ) -> None:
        """Run the call in a task of its own, so that a cancelled request is still charged."""
        traffic, conversation = self._traffic[worker_id], conversation_key(worker_id, asked)
        cached = min(self._cached.tokens(conversation), tokens)

        def finished(task: asyncio.Task[None]) -> None:
            traffic.calls.remove(task)
            if not traffic.calls:
                del self._traffic[worker_id]
            upstream.client.finish(None if task.cancelled() else task.exception())

        async def run(room: int | None) -> None:
            began = time.monotonic()
            await upstream.run(room)
            self._cached.record(conversation, tokens, upstream.call.usage, began)

        async def metered() -> None:
            most, live_prefix = upstream.call.wanted_output(asked) or LARGEST_OUTPUT, ""
            while not upstream.client.gone.done():
                charges = traffic.charges
                hold = Hold(
                    id=self._id + uuid.uuid4().hex,
                    input_tokens=tokens,
                    cached_tokens=cached,
                    most_output=most,
                    live_prefix=live_prefix,
                )
                allowance = await _run_with_hold(run, upstream, hold, meter, traffic)
                if allowance.refusal is None:
                    return
                if allowance.blocked_by_holds and await traffic.charged_since(charges):
                    continue
                if allowance.blocked_by_holds and not live_prefix:
                    live_prefix = self._id  # none of the calls in its way is of this host
                else:
                    upstream.client.refuse(allowance.refusal, "budget_exhausted")
                    return

        task = asyncio.create_task(metered())
        task.add_done_callback(finished)
        traffic.calls.add(task)


async def _run_with_hold(
    run: Callable[[int | None], Awaitable[None]],
    upstream: UpstreamCall,
    hold: Hold,
    meter: Meter,
    traffic: _Traffic,
) -> Allowance:
    """Ask for the hold, and unless it is refused, make the call and charge for it."""
    owed = True  # also if the request fails, since the hold may still have been recorded
    traffic.holds += 1
    try:
        allowance = await meter.hold(hold)
        if owed := allowance.refusal is None:
            await run(allowance.max_output)
        return allowance
    finally:
        if owed:
            # The client need not wait for the charge, but must not see the end before it starts.
            asyncio.get_running_loop().call_soon(upstream.client.end)
            no_access = upstream.no_access and cut(upstream.no_access, MAX_REASON_BYTES)
            await _charge(meter, Charge(id=hold.id, spend=upstream.call.spend, no_access=no_access))
        await traffic.release(charged=owed)


async def _charge(meter: Meter, charge: Charge) -> None:
    try:
        await meter.charge(charge)
    except Exception as error:
        log.warning("a model call's charge failed, so its hold counts as spent", reason=str(error))
