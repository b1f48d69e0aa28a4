import asyncio
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from starlette.requests import Request
from starlette.responses import Response

from retinue.core.budget.account import Account, Allowance, Hold
from retinue.core.payloads.tools import Grant
from retinue.core.records.spend import Spend, Tokens
from retinue.host.bridge.gateway import Gateway
from retinue.models.connections import new_http_client
from retinue.models.endpoints import resolve_endpoint
from retinue.serving import listen, serving
from retinue.testing import Call, Reply, ScriptedModel
from tests.models.samples import (
    ASK,
    BODIES,
    CHAT,
    MESSAGES,
    MODEL,
    QUICK,
    RESPONSES,
    delta,
    dripping,
    events_in,
    in_turn,
    sse,
)
from tests.needs import until

KEY = "sk-gateway-canary-0123456789"
GRANT = Grant(run_id="r", worker_id="r:s0", model=MODEL, tools=(), deadline=None)


class Meter:
    """Lets one hold be open at a time."""

    def __init__(self, room=None, refusal=None):
        self.allowance = Allowance(max_output=room, refusal=refusal)
        self.asked, self.open, self.charges, self.holds = 0, set(), [], []

    async def hold(self, hold):
        self.asked += 1
        self.holds.append(hold)
        await asyncio.sleep(0)
        if self.open:
            return Allowance(refusal="other calls hold the budget", blocked_by_holds=True)
        if not self.allowance.refusal:
            self.open.add(hold.id)
        return self.allowance

    async def charge(self, charge):
        self.open.remove(charge.id)
        self.charges.append(charge.spend)

    async def waits(self, wait):
        raise AssertionError("no call was to wait")


@asynccontextmanager
async def gateway_to(endpoint, meter=None):
    meter, tasks = meter or Meter(), []
    endpoint = resolve_endpoint("test", {"test": endpoint}, {})

    async def app(scope, receive, send):
        tasks.append(asyncio.current_task())
        request = Request(scope, receive)
        try:
            body = await request.body()
            response = await gateway.forward(request, scope["path"], body, GRANT, meter)
            await response(scope, receive, send)
        except PermissionError:
            await Response(status_code=401)(scope, receive, send)

    def request(path, headers=None, **fields):
        body = BODIES.get(path, {}) | {"stream": True} | fields
        return http.build_request("POST", url + path, json=body, headers=headers)

    listener = listen()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    async with new_http_client() as http, serving(app, listener, grace=1):
        gateway = Gateway(http, lambda _: endpoint, retry_config=QUICK)
        yield SimpleNamespace(
            post=lambda *a, **k: http.send(request(*a, **k)),
            open=lambda *a, **k: http.send(request(*a, **k), stream=True),
            drained=lambda: gateway.drained(GRANT.worker_id),
            meter=meter,
            tasks=tasks,
        )
        await gateway.drained(GRANT.worker_id)


async def call(script, path, meter=None, **fields):
    async with (
        ScriptedModel(script, api_key=KEY) as model,
        gateway_to(model.endpoint, meter) as way,
    ):
        response = await way.post(path, **fields)
    assert not way.meter.open
    return response, model, way.meter.charges


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("path", BODIES)
async def test_a_call_is_charged_what_the_server_billed(path, stream):
    response, model, charges = await call(
        lambda _: Reply("hi", [Call("look")]), path, stream=stream
    )
    assert (response.status_code, "look" in response.text) == (200, True)
    assert ("event-stream" in response.headers["content-type"]) == stream
    assert [(spend.tokens, spend.estimated) for spend in charges] == [(model.billed, False)]


async def test_anthropics_cached_tokens_count_as_input():
    usage = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}
    body = sse(
        {"type": "message_start", "message": {"usage": usage | {"output_tokens": 1}}},
        {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 7}},
        {"type": "message_stop"},
    )
    _, _, (spend,) = await call(lambda _: Reply(body=body), MESSAGES)
    assert (spend.tokens, spend.estimated) == (Tokens(input=321, output=7), False)


@pytest.mark.parametrize("fault", [{"usage": False}, {"cut": True}])
@pytest.mark.parametrize("path", BODIES)
async def test_a_reply_with_no_usage_or_no_end_is_estimated(path, fault):
    response, model, (spend,) = await call(lambda _: Reply("word " * 4000, **fault), path)
    assert (spend.estimated, spend.tokens.output > 1000, len(model.requests)) == (True, True, 1)
    ends_in_error = "error" in json.dumps(events_in(response.text)[-1])
    assert ends_in_error == ("cut" in fault)


async def test_the_empty_turn_that_a_cli_keeps_for_a_broken_stream_is_dropped():
    messages = [*BODIES[CHAT]["messages"], {"role": "assistant", "content": ""}]
    response, _, _ = await call(lambda _: "ok", CHAT, messages=messages)
    assert response.status_code == 200


@pytest.mark.parametrize("path", BODIES)
async def test_only_the_grants_model_and_meterable_fields_are_forwarded(path):
    dear = {"n": 9, "background": True, "models": ["dear"], "service_tier": "priority"}
    dear |= {"web_search_options": {}, "mcp_servers": [{}], "plugins": [{"id": "web"}]}
    own = {"type": "custom", "name": "f", "function": {"name": "f"}}
    headers = {"x-api-key": "token", "authorization": "Bearer token", "x-tangle-routing": "token"}
    fields = {"model": "dear", "tools": [{"type": "web_search"}, own], **dear}
    _, model, _ = await call(
        lambda _: "ok", path, headers=headers | {"anthropic-beta": "b"}, **fields
    )
    (seen,) = model.requests
    assert (seen.model, seen.body["tools"], dear.keys() & seen.body) == ("m", [own], set())
    assert (seen.headers["anthropic-beta"], "token" in str(seen.headers)) == ("b", False)


IMAGE = "https://example.org/a.png"


@pytest.mark.parametrize(
    ("path", "fields", "status"),
    [
        ("/v1/files", {}, 404),
        (RESPONSES, {"previous_response_id": "resp_1"}, 400),
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, 400),
        (MESSAGES, {"messages": [{"content": [{"source": {"type": "url", "url": IMAGE}}]}]}, 400),
        (CHAT, {"messages": [{"content": [{"image_url": {"url": IMAGE}}]}]}, 400),
        (CHAT, {"max_tokens": -1}, 400),
        ("/v1/messages/count_tokens", BODIES[MESSAGES], 200),
    ],
)
async def test_some_requests_are_answered_with_no_hold_and_no_call(path, fields, status):
    meter = Meter()
    response, model, _ = await call(lambda _: "ok", path, meter, **fields)
    assert (response.status_code, meter.asked, model.requests) == (status, 0, [])


@pytest.mark.parametrize(
    ("path", "fields", "room", "limit"),
    [
        (CHAT, {"max_completion_tokens": 32_000}, 50, 50),
        (CHAT, {"max_tokens": 10}, 50, 10),
        (CHAT, {}, 50, 50),
        (CHAT, {}, 10**9, None),
        (RESPONSES, {}, 3, 16),
        (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 3000}}, 2000, 2000),
        (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 3000}}, 500, 500),
    ],
)
async def test_output_is_clamped_to_the_allowance_in_a_form_the_api_takes(
    path, fields, room, limit
):
    response, model, _ = await call(lambda _: "ok", path, Meter(room), **fields)
    assert (response.status_code, model.requests[0].max_output) == (200, limit)


@pytest.mark.parametrize("path", BODIES)
async def test_a_refused_hold_is_an_error_in_the_apis_shape(path):
    response, model, charges = await call(lambda _: "ok", path, Meter(refusal="no tokens are left"))
    assert (response.status_code, model.requests, charges) == (400, [], [])
    assert response.json()["error"]["message"] == "no tokens are left"
    assert (response.json().get("type") == "error") == (path == MESSAGES)


class RealMeter(Meter):
    def __init__(self, tokens):
        self.account = Account({"tokens": tokens}, "perWorker")

    async def hold(self, hold):
        await asyncio.sleep(0)
        return self.account.hold(hold, MODEL)

    async def charge(self, charge):
        self.account.charge(charge)


async def test_calls_at_once_may_together_spend_no_more_than_the_cap_and_none_is_cut_short():
    at_once, most = [], []

    async def script(request):
        at_once.append(request.max_output)
        await until(lambda: most or len(at_once) == 3)
        await asyncio.sleep(0.05)
        most.append(sum(at_once))
        at_once.pop()
        return "ok"

    async with (
        ScriptedModel(script) as model,
        gateway_to(model.endpoint, RealMeter(100_000)) as way,
    ):
        responses = await asyncio.gather(*(way.post(CHAT, max_tokens=30_000) for _ in range(5)))

    assert [response.status_code for response in responses] == [200] * 5
    assert ({request.max_output for request in model.requests}, max(most)) == ({30_000}, 90_000)


@pytest.mark.parametrize(("cap", "status"), [(20_000, 200), (4_000, 400)])
async def test_a_call_that_was_lost_with_its_host_counts_only_as_its_estimate(cap, status):
    meter = RealMeter(cap)
    meter.account.hold(Hold(id="left by a crash", input_tokens=10, most_output=30_000), MODEL)

    async with ScriptedModel(lambda _: "ok") as model, gateway_to(model.endpoint, meter) as way:
        responses = await asyncio.gather(*(way.post(CHAT) for _ in range(3)))

    assert [response.status_code for response in responses] == [status] * 3


async def test_a_meter_that_fails_lets_no_call_through():
    class Closed(Meter):
        async def hold(self, hold):
            await super().hold(hold)
            raise PermissionError

    response, model, charges = await call(lambda _: "ok", CHAT, Closed())
    assert (response.status_code, model.requests, charges) == (401, [], [Spend()])


OPENINGS = {
    CHAT: [delta(role="assistant", content="")],
    RESPONSES: [{"type": "response.created", "response": {}}, {"type": "response.in_progress"}],
    MESSAGES: [
        {"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}}
    ],
}
TEXTS = {
    CHAT: delta(content="half"),
    RESPONSES: {"type": "response.output_text.delta", "delta": "half"},
    MESSAGES: {"type": "content_block_delta", "delta": {"text": "half"}},
}
OVERLOADS = {
    CHAT: {"error": {"code": "server_is_overloaded"}},
    RESPONSES: {"type": "response.failed", "response": {"error": {"code": "server_is_overloaded"}}},
    MESSAGES: {"type": "error", "error": {"type": "overloaded_error"}},
}
FILTERED = {
    CHAT: delta("content_filter"),
    RESPONSES: {
        "type": "response.incomplete",
        "response": {"incomplete_details": {"reason": "content_filter"}},
    },
    MESSAGES: {"type": "message_delta", "delta": {"stop_reason": "refusal"}},
}


@pytest.mark.parametrize("path", BODIES)
async def test_an_overload_after_some_output_ends_the_stream_so_that_the_cli_retries(path):
    body = sse(*OPENINGS[path], TEXTS[path], OVERLOADS[path])
    response, _, _ = await call(lambda _: Reply(body=body), path)
    *passed, last = events_in(response.text)
    assert passed[0] == OPENINGS[path][0]
    assert ('"api_error"' if path == MESSAGES else '"server_error"') in json.dumps(last)


@pytest.mark.parametrize("path", BODIES)
async def test_a_filtered_reply_reaches_the_cli_as_an_error(path):
    body = sse(*OPENINGS[path], TEXTS[path], FILTERED[path])
    response, _, _ = await call(lambda _: Reply(body=body), path)
    assert FILTERED[path] not in events_in(response.text)
    assert "blocked the model's reply" in json.dumps(events_in(response.text)[-1])


async def test_a_hold_expects_the_cache_only_for_a_conversation_that_has_used_it():
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 50, "output_tokens": 1}
    body = sse({"type": "message_delta", "usage": usage}, {"type": "message_stop"})
    more = [{"role": "assistant", "content": "ok"}, {"role": "user", "content": "more"}]
    server = ScriptedModel(lambda _: Reply(body=body))
    async with server as model, gateway_to(model.endpoint) as way:
        for messages in (ASK, ASK + more, more[1:]):
            await way.post(MESSAGES, messages=messages)
            await way.drained()
    first, second, other = way.meter.holds
    assert (first.cached_tokens, other.cached_tokens) == (0, 0)
    assert second.cached_tokens == first.input_tokens


async def test_a_shrinking_budget_changes_the_thinking_budget_only_twice():
    thinking, sent = {"type": "enabled", "budget_tokens": 31_999}, set()
    for room in (30_000, 20_000, 9000, 8000, 3000):
        fields = {"thinking": thinking, "max_tokens": 32_000}
        _, model, _ = await call(lambda _: "ok", MESSAGES, Meter(room), **fields)
        sent.add(model.requests[0].body["thinking"]["budget_tokens"])
    assert sent == {4096, 1024}


@pytest.mark.parametrize("path", BODIES)
async def test_faults_before_the_first_output_are_retried_under_one_hold(path):
    overloaded = ": wait\n\n" + sse({"type": "error", "error": {"type": "overloaded_error"}})
    faults = [Reply(status=429), Reply(status=503), Reply(reset=True), Reply(body=overloaded)]
    faults.append(Reply(body=sse(*OPENINGS[path], {"type": "ping"}, OVERLOADS[path])))
    response, model, (spend,) = await call(in_turn(*faults, "ok"), path)
    assert (response.status_code, "overloaded" in response.text) == (200, False)
    assert (spend.tokens, spend.estimated) == (model.billed, False)


@pytest.mark.parametrize(("status", "attempts"), [(401, 2), (500, 8)])
async def test_a_final_failure_is_free_holds_no_key_and_does_not_restart_the_retries(
    status, attempts
):
    fault = Reply(f"no good: {KEY}", status=status)
    async with (
        ScriptedModel(lambda _: fault, api_key=KEY) as model,
        gateway_to(model.endpoint) as way,
    ):
        first, again = await way.post(CHAT), await way.post(CHAT)
    assert (first.status_code, first.text) == (400, again.text)
    assert f"{status}: no good: [redacted]" in first.text
    assert (len(model.requests), set(way.meter.charges)) == (attempts, {Spend()})


@pytest.mark.parametrize("size", [1, 3, 11, 1000])
async def test_a_key_spread_over_chunks_or_events_does_not_get_through(size):
    text = f"a sk-gate, {KEY}, and {KEY} sk-gate"
    slices = [delta(content=text[start : start + size]) for start in range(0, len(text), size)]
    stream = ": ping\n\n".join(sse(event) for event in [*slices, delta("stop"), "[DONE]"])

    async def pieces():
        for start in range(0, len(stream), 50):
            yield stream[start : start + 50]

    async with dripping(pieces, api_key=KEY) as endpoint, gateway_to(endpoint) as way:
        events = events_in((await way.post(CHAT)).text)
    shown = "".join(event["choices"][0]["delta"].get("content", "") for event in events)
    assert shown.replace("sk-[", "[") == text.replace(KEY, "[redacted]")


@pytest.mark.parametrize("end", ["finish", "hang up", "cancel"])
async def test_a_stream_is_passed_on_as_it_comes_and_charged_once_however_it_ends(end):
    raise_if_stopped, stopped = asyncio.Event(), asyncio.Event()

    async def pieces():
        try:
            yield sse(delta(content="first"))
            await raise_if_stopped.wait()
            yield sse(delta("stop") | {"usage": {"prompt_tokens": 5, "completion_tokens": 2}})
        finally:
            stopped.set()

    async with dripping(pieces) as endpoint, gateway_to(endpoint) as way:
        response = await way.open(CHAT)
        chunks = response.aiter_text()
        assert "first" in await anext(chunks)
        drained = asyncio.create_task(way.drained())
        await asyncio.sleep(0)
        assert not drained.done()
        if end == "finish":
            raise_if_stopped.set()
            assert "stop" in "".join([chunk async for chunk in chunks])
            assert way.meter.charges
        elif end == "cancel":
            way.tasks[0].cancel()
        else:
            await response.aclose()
        await drained
        await stopped.wait()
    (spend,) = way.meter.charges
    assert (spend.estimated, spend.tokens.output) == (end != "finish", 2)


async def test_a_client_that_leaves_before_the_first_byte_stops_the_call_and_pays_for_its_input():
    async def never(_):
        await asyncio.Event().wait()

    async with ScriptedModel(never) as model, gateway_to(model.endpoint) as way:
        waiting = asyncio.create_task(way.post(CHAT))
        await until(lambda: model.requests)
        waiting.cancel()
    (spend,) = way.meter.charges
    assert (spend.estimated, spend.tokens.input > 0) == (True, True)


async def test_a_new_host_waits_out_errors_in_a_conversation_that_has_had_a_reply():
    messages = [*ASK, {"role": "assistant", "content": "ok"}, *ASK]
    response, _, _ = await call(in_turn(*[Reply(status=500)] * 12, "ok"), CHAT, messages=messages)
    assert response.status_code == 200
