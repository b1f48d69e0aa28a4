"""One turn of the agent loop, in the model's API."""

from collections.abc import Callable, Mapping
from typing import Protocol

import httpx

from retinue.core.errors import RetinueError
from retinue.core.records.spend import Api, PricedModel, Spend
from retinue.models import chat, messages, responses
from retinue.models.access import AccessWait
from retinue.models.call import ApiRequest, ModelCall
from retinue.models.endpoints import Endpoint
from retinue.models.failures import LENGTH_REASONS, WINDOW_FULL, CallFailure, overflow
from retinue.models.prompt import ModelPrompt
from retinue.models.replies import RepairedReply, ReplyBuilder, repair
from retinue.models.retries import DEFAULT_RETRIES, RetryConfig
from retinue.models.stream import StreamEvent, StreamParser
from retinue.models.usage import Usage


class _ApiModule(Protocol):
    def request(self, model: PricedModel, prompt: ModelPrompt) -> ApiRequest: ...

    @property
    def ReplyBuilder(self) -> Callable[[], ReplyBuilder]: ...


_APIS: Mapping[Api, _ApiModule] = {"chat": chat, "responses": responses, "messages": messages}


class Completion(RepairedReply):
    """A model's reply, and what it cost."""

    cut_off: bool = False  # by the output limit
    interim: bool = False  # the API says that the model is not done
    spend: Spend  # of all attempts
    usage: Usage | None = None  # of the last attempt, if the server reported it
    window: int | None = None  # if the server has named it in a refusal


class ModelError(RetinueError):
    """A turn failed, and no retry is left. `spend` is what its attempts cost."""

    def __init__(self, call: ModelCall, failure: CallFailure) -> None:
        super().__init__(f"{call.model.provider}/{call.model.name}: {failure}")
        self.failure = failure
        self.spend = call.spend
        self.window = call.stated_window


async def complete(
    http: httpx.AsyncClient,
    endpoint: Endpoint,
    model: PricedModel,
    prompt: ModelPrompt,
    *,
    max_output: int | None,
    deadline: float | None,
    retry_config: RetryConfig = DEFAULT_RETRIES,
    on_wait: Callable[[str], None] = lambda reason: None,
    access: AccessWait | None = None,
) -> Completion:
    """Ask for the next reply. `max_output` is the budget's room, `deadline` in epoch seconds."""
    api = _APIS[model.api or "chat"]
    replies = [message for message in prompt.messages if message["role"] == "assistant"]
    call = ModelCall(http, endpoint, model, deadline, retry_config, on_wait, bool(replies), access)
    receiver = _Receiver(api.ReplyBuilder)
    try:
        await call.run(api.request(model, prompt), receiver, max_output)
    except CallFailure as failure:
        raise ModelError(call, failure) from None
    if receiver.stop_reason == WINDOW_FULL:
        raise ModelError(call, overflow("the reply reached the end of the window"))
    draft, cut_off = receiver.builder.draft(), receiver.stop_reason in LENGTH_REASONS
    if cut_off and call.usage and not (call.usage.output or draft.text or draft.calls):
        # OpenRouter reports an overflow in this way on the Responses API.
        raise ModelError(call, overflow("the reply ended at its length before it began"))
    taken_ids = {each["id"] for message in replies for each in message.get("tool_calls") or ()}
    return Completion(
        **dict(repair(draft, taken_ids, cut_off=cut_off)),
        cut_off=cut_off,
        interim=draft.interim or receiver.stop_reason in ("pause_turn", "tool_calls", "tool_use"),
        spend=call.spend,
        usage=call.usage,
        window=call.stated_window,
    )


class _Receiver:
    committed = False  # the reply goes nowhere until it is complete

    def __init__(self, new_builder: Callable[[], ReplyBuilder]) -> None:
        self._new_builder = new_builder
        self.builder, self.stop_reason = new_builder(), ""

    def begin(self, endpoint: Endpoint) -> None:
        self.builder, self.stop_reason = self._new_builder(), ""

    def take(self, event: StreamEvent, parser: StreamParser) -> None:
        self.builder.add(event.data)
        self.stop_reason = parser.stop_reason
