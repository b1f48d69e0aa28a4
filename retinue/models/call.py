"""One model call with its attempts, retries and metering, for the agent loop and the gateway."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import httpx

from retinue.core.budget.account import HELD_OUTPUT, LEAST_OUTPUT
from retinue.core.records.spend import Api, PricedModel, Spend
from retinue.models import wire
from retinue.models.access import AccessWait, KeyState
from retinue.models.endpoints import Endpoint, with_current_key
from retinue.models.extras import Extra, provider_extras, refused_by
from retinue.models.failures import CallFailure, GivenUp, key_function_failed, unfinished
from retinue.models.families import family_of
from retinue.models.limits import ServerLimits, output_limit, with_limit
from retinue.models.prices import UsageTracker
from retinue.models.retries import DEFAULT_RETRIES, Retries, RetryConfig
from retinue.models.stream import StreamEvent, StreamParser
from retinue.models.usage import Usage

_INCLUSIVE = {"exclusiveMinimum": ("minimum", 1), "exclusiveMaximum": ("maximum", -1)}
_MAX_DEPTH = 100


def with_accepted_schemas(body: dict[str, Any], model: str) -> dict[str, Any]:
    """Gemini refuses exclusive bounds. The tool itself still checks its arguments against them."""
    if "gemini" not in model.lower() or "tools" not in body:
        return body
    return body | {"tools": _inclusive(body["tools"], _MAX_DEPTH)}


def _inclusive(value: Any, depth: int) -> Any:
    if isinstance(value, list) and depth:
        return [_inclusive(item, depth - 1) for item in value]
    if not (isinstance(value, dict) and depth):
        return value
    schema = {key: _inclusive(item, depth - 1) for key, item in value.items()}
    for keyword, (inclusive, step) in _INCLUSIVE.items():
        if isinstance(schema.get(keyword), int | float):  # and so not a property of that name
            bound = schema.pop(keyword)
            schema[inclusive] = bound + step if schema.get("type") == "integer" else bound
    return schema


@dataclass(frozen=True)
class ApiRequest:
    """A request in one API. `body` has no output limit, since each attempt sets its own."""

    api: Api
    body: dict[str, Any]
    headers: Mapping[str, str] = field(default_factory=dict)
    wanted_output: int | None = None  # if not the model's usual limit
    extras: tuple[Extra, ...] = ()
    conversation: str | None = None  # an id that is the same at every turn

    def adding(self, extra: Extra) -> "ApiRequest":
        headers = {**self.headers, **extra.headers}
        return replace(self, body={**self.body, **extra.body}, headers=headers)


class Receiver(Protocol):
    """Takes the events of a reply: the agent loop's builder, or the gateway's client."""

    @property
    def committed(self) -> bool:
        """Whether it has passed on output, so that no other attempt can replace this one."""

    def begin(self, endpoint: Endpoint) -> None:
        """A new attempt starts. Forget the events of any earlier one."""

    def take(self, event: StreamEvent, parser: StreamParser) -> None: ...


@dataclass
class _Server:
    """What a host has seen of one model at one URL."""

    worked: bool = False
    refused_extras: set[str] = field(default_factory=set)
    limits: ServerLimits = field(default_factory=ServerLimits)


# By HTTP client, which lives as long as its host.
_servers: WeakKeyDictionary[httpx.AsyncClient, defaultdict[tuple[str, str], _Server]] = (
    WeakKeyDictionary()
)
_keys: WeakKeyDictionary[httpx.AsyncClient, dict[str, KeyState]] = WeakKeyDictionary()


def stop_waiting(http: httpx.AsyncClient) -> None:
    """Make the calls of a stopping host that wait for credit or a key raise `HostStopping`."""
    for key in _keys.get(http, {}).values():
        key.stopping = True
        key.wake()


@dataclass
class ModelCall:
    """Sends one request until a reply is complete, and adds up what all its attempts cost."""

    http: httpx.AsyncClient
    endpoint: Endpoint
    model: PricedModel
    deadline: float | None  # seconds since the epoch
    retry_config: RetryConfig = DEFAULT_RETRIES
    on_wait: Callable[[str], None] = lambda reason: None
    worked_before: bool = False  # the caller has had a reply from this model, on any host
    access: AccessWait | None = None  # without it, a refused key always fails the call
    spend: Spend = field(default_factory=Spend)  # kept up to date, however `run` ends
    usage: Usage | None = None  # of the successful attempt, if the server reported it

    def __post_init__(self) -> None:
        servers = _servers.setdefault(self.http, defaultdict(_Server))
        self._server = servers[self.endpoint.base_url, self.model.name]
        self._key = _keys.setdefault(self.http, {}).setdefault(self.model.provider, KeyState())
        self._retries = Retries(self.retry_config, self.deadline, self.on_wait)

    @property
    def stated_window(self) -> int | None:
        """The context window, if the server has named it in a refusal."""
        return self._server.limits.window

    def wanted_output(self, request: ApiRequest) -> int | None:
        """The output limit to ask for if the budget has room. None leaves it to the server."""
        return request.wanted_output or self.model.max_output or self.endpoint.max_output

    async def run(self, request: ApiRequest, receiver: Receiver, room: int | None) -> None:
        """`room` is the output that the budget can pay for. Raises `CallFailure`."""
        usual = provider_extras(
            self.model.provider, self.endpoint, request.api, request.conversation
        )
        refused = set(self._server.refused_extras)
        while True:
            extras = [each for each in (*request.extras, *usual) if each.names not in refused]
            try:
                await self._send(reduce(ApiRequest.adding, extras, request), receiver, room)
            except CallFailure as failure:
                if not (named := refused_by(failure, extras)):
                    raise
                refused |= named
            else:  # only now is it known that they were the cause
                self._server.refused_extras |= refused
                return

    async def _send(self, request: ApiRequest, receiver: Receiver, room: int | None) -> None:
        limits = self._server.limits
        wanted = self.wanted_output(request)
        limit = limits.fit(output_limit(wanted, room))
        refusal: CallFailure | None = None  # of the limit, in the attempt just before
        asked = with_accepted_schemas(request.body, self.model.name)
        while True:
            name = self._output_field()
            body = wire.encode(with_limit(request.api, asked, limit, name))
            with self._key.attempt():
                failure = await self._attempt(request, body, receiver)
            if failure is None:
                self._server.worked = self._key.worked = True
                if self.access:
                    self.access.answered(self._key)
                if refusal:
                    limits.accepted(limit, after=refusal)
                return
            if receiver.committed:
                raise failure
            sent_as = name if request.api == "chat" else ""
            lower = limits.learn(failure, limit, sent_as)
            # The last of the credit may pay only for a reply that would be cut short.
            if (lower or 0) < HELD_OUTPUT and await self._waited_for_access(failure):
                left = room and max(room - self.spend.tokens.total, LEAST_OUTPUT)
                limit, refusal = limits.fit(output_limit(wanted, left)), None
                continue
            if lower:
                limit, refusal = lower, failure
                continue
            refusal = None
            if failure.billed and failure.retryable and room is not None:
                if (left := room - self.spend.tokens.total) < LEAST_OUTPUT:
                    raise GivenUp(f"{failure}; the budget has no room for another attempt")
                limit = output_limit(limit, left)
            worked = self.worked_before or self._server.worked
            worked = worked or bool(self.access and self.access.work_had_answer)
            await self._retries.pause_after(failure, worked_before=worked)

    async def _waited_for_access(self, failure: CallFailure) -> bool:
        if not (failure.needs and self.access and await self.access.key_has_worked(self._key)):
            return False
        await self.access.pause_after(failure, self._key, self.deadline, self.on_wait)
        return True

    def _output_field(self) -> str:
        if "output_limit_field" not in self.endpoint.model_fields_set and (
            family_of(self.model.name).api == "responses"
        ):
            return "max_completion_tokens"  # OpenAI's reasoning models refuse the other name
        return self._server.limits.output_field or self.endpoint.output_limit_field

    async def _attempt(
        self, request: ApiRequest, body: bytes, receiver: Receiver
    ) -> CallFailure | None:
        time_left = self._retries.time_left()
        due = time.monotonic() + time_left
        try:
            endpoint = await with_current_key(self.endpoint)
        except Exception as error:
            return key_function_failed(error)
        parser = StreamParser(UsageTracker(self.model, request.api, body))
        receiver.begin(endpoint)
        accepted, billed = False, True  # an attempt that is cancelled may have cost something
        try:
            try:
                async with (
                    asyncio.timeout(time_left) as timeout,
                    wire.post(
                        self.http,
                        endpoint,
                        request.api,
                        body,
                        self.retry_config.stall,
                        request.headers,
                    ) as response,
                ):
                    accepted = True
                    await _read(response, parser, receiver, timeout)
                failure = unfinished()
            except TimeoutError:
                failure = self._retries.timed_out(late=time.monotonic() - due)
            except CallFailure as raised:
                failure = raised
            if parser.finished and not parser.failure:
                self.usage = parser.usage.reported()
                return None  # an error after the end of the reply loses only its usage
            failure = parser.failure or failure
            refused = failure.error is not None and not _produced_output(parser)
            billed = failure.billed = failure.billed or (accepted and not refused)
            return failure
        finally:
            if billed:
                self.spend += parser.usage.spend()


async def _read(
    response: httpx.Response, parser: StreamParser, receiver: Receiver, timeout: asyncio.Timeout
) -> None:
    parser.usage.headers = dict(response.headers.items())
    size, ending = 0, False
    async for raw in wire.events(response.aiter_bytes()):
        wire.check_size(size := size + len(raw))
        event = parser.take(raw)
        if not parser.failure:
            receiver.take(event, parser)
        if (parser.closed or parser.failure) and not ending:
            # Read on for a moment: the usage may follow, and a drained connection can be reused.
            timeout.reschedule(asyncio.get_running_loop().time() + 1)
            ending = True


def _produced_output(parser: StreamParser) -> bool:
    usage = parser.usage.reported()
    return parser.generated or bool(usage and usage.output)
