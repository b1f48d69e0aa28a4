"""Requests and raw replies that the tests of the client and the gateway share."""

import json
from contextlib import asynccontextmanager

from starlette.requests import Request
from starlette.responses import StreamingResponse

from retinue.core.records.spend import PricedModel, Rates
from retinue.models.endpoints import Endpoint
from retinue.models.retries import RetryConfig
from retinue.serving import listen, serving

MODEL = PricedModel(provider="test", name="m", rates=Rates(input=1, output=10))
QUICK = RetryConfig(first_pause=0.001, longest_pause=0.002)
ASK = [{"role": "user", "content": "go"}]
BODIES = {
    "/v1/chat/completions": {"model": "m", "messages": ASK},
    "/v1/responses": {"model": "m", "input": ASK},
    "/v1/messages": {"model": "m", "messages": ASK, "max_tokens": 4000},
}
CHAT, RESPONSES, MESSAGES = BODIES


def sse(*events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events)


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def events_in(text):
    return [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data: {")]


def in_turn(*replies):
    """A script that gives these replies one after another, and then repeats the last."""
    left = list(replies)
    return lambda request: left.pop(0) if len(left) > 1 else left[0]


@asynccontextmanager
async def dripping(pieces, **fields):
    """An endpoint that sends what the async generator function `pieces` yields, as it yields it."""

    async def app(scope, receive, send):
        await Request(scope, receive).body()
        await StreamingResponse(pieces(), media_type="text/event-stream")(scope, receive, send)

    listener = listen()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    async with serving(app, listener, grace=1):
        yield Endpoint(base_url=url, **fields)
