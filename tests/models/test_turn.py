import asyncio
import json
import time
from dataclasses import replace

import httpx
import pytest

from retinue.core.records.spend import Spend
from retinue.core.retry_after import retry_after
from retinue.models import wire
from retinue.models.connections import new_http_client, proxy_for
from retinue.models.endpoints import resolve_endpoint
from retinue.models.prompt import ModelPrompt
from retinue.models.turn import ModelError, complete
from retinue.testing import Call, Reply, ScriptedModel
from tests.models.samples import ASK, MODEL, QUICK, delta, dripping, in_turn, sse


async def ask(endpoint, model=MODEL, **options):
    options = {"max_output": None, "deadline": None, "retry_config": QUICK} | options
    async with new_http_client() as http:
        return await complete(http, endpoint, model, ModelPrompt(ASK), **options)


def error_json(**fields):
    return json.dumps({"error": fields})


async def failure_of(*replies, **options):
    async with ScriptedModel(in_turn(*replies)) as server:
        with pytest.raises(ModelError) as raised:
            await ask(server.endpoint, **options)
    return raised.value, len(server.requests)


async def test_a_turn_spends_what_the_server_billed():
    async with ScriptedModel(lambda _: Reply("hi", [Call("f", {"a": 1})]), api_key="k") as server:
        turn = await ask(server.endpoint)
    assert (turn.text, turn.calls[0].name, turn.calls[0].arguments) == ("hi", "f", '{"a": 1}')
    assert (turn.spend.tokens, turn.spend.estimated) == (server.billed, False)
    assert turn.spend.usd == (server.billed.input + 10 * server.billed.output) / 1e6


async def test_a_plain_json_reply_is_accepted():
    usage = {"prompt_tokens": 5, "completion_tokens": 2}
    body = json.dumps({"choices": [{"message": {"content": "hi"}}], "usage": usage}, indent=1)
    async with ScriptedModel(lambda _: Reply(body="\n\n" + body)) as server:
        turn = await ask(server.endpoint)
    assert (turn.text, turn.spend.tokens.total, turn.spend.estimated) == ("hi", 7, False)


@pytest.mark.parametrize(
    ("fault", "paid"),
    [
        (Reply(status=429), False),
        (Reply(status=502, body="<html><title>Bad gateway</title></html>"), False),
        (Reply(reset=True), False),
        (Reply(body=sse({"error": {"message": "busy", "code": 503}})), False),
        (Reply("long " * 500, cut=True), True),
        (Reply(body=sse(delta(content="ends early"))), True),
        (Reply(body=sse(delta(content="a"), "{garbled", delta("stop"))), True),
        (Reply(body=sse(delta(content="a"), {"error": "busy"}, "[DONE]")), True),
        (Reply(body=""), True),
        (Reply(body=sse(delta(content="half"), delta("insufficient_system_resource"))), True),
        (Reply(body=sse(delta("function_call_filter: MALFORMED_FUNCTION_CALL"))), True),
        (Reply(body=error_json(type="invalid_request_error", code="tool_use_failed")), False),
    ],
)
async def test_a_passing_fault_is_retried_and_a_cut_attempt_is_not_free(fault, paid):
    async with ScriptedModel(lambda _: "ok") as server:
        clean = await ask(server.endpoint)
    async with ScriptedModel(in_turn(fault, "ok")) as server:
        turn = await ask(server.endpoint)
    assert turn.text == "ok"
    assert turn.spend.estimated == paid
    assert (turn.spend.usd > clean.spend.usd) == paid


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        (Reply("bad key", status=401), "401: bad key; check the provider's key"),
        (Reply("no credit", status=402), "402: no credit"),
        (Reply("no such model", status=404), "404: no such model"),
        (Reply(status=429, body='{"error": {"code": "insufficient_quota"}}'), "insufficient_quota"),
        (Reply(status=429, body=error_json(code="1113", message="Recharge")), "account's credit"),
        (
            Reply(
                status=429, body=error_json(details={"error_code": "enforced_spend_limit_reached"})
            ),
            "account's credit",
        ),
        (Reply("Request too large for m on tokens per min (TPM)", status=429), "too large"),
        (Reply("prompt is too long: 9 tokens > 8", status=400), "context overflow"),
        (Reply(body=sse({"error": {"code": "context_length_exceeded"}})), "context overflow"),
        (Reply(body="<title>Log in</title>", headers={"content-type": "text/html"}), '"Log in"'),
        (Reply(status=308, headers={"location": "/elsewhere"}), "base URL"),
    ],
)
async def test_a_lasting_fault_fails_at_once_with_its_reason(fault, says):
    error, attempts = await failure_of(fault)
    assert says in str(error)
    assert (attempts, error.spend) == (1, Spend())


async def test_retries_are_bounded_and_paid_ones_more_tightly():
    error, attempts = await failure_of(Reply("down", status=500))
    assert (attempts, "down; gave up after 8 attempts" in str(error)) == (8, True)
    error, attempts = await failure_of(Reply("text", cut=True))
    assert (attempts, error.spend.estimated, error.spend.usd > 0) == (4, True, True)


@pytest.mark.parametrize("seconds", [60, None])
@pytest.mark.parametrize(
    "outage",
    [
        Reply(status=429),
        Reply(status=503),
        Reply(body=sse({"error": {"type": "overloaded_error"}})),
    ],
)
async def test_an_outage_is_waited_out_for_free_and_each_wait_is_reported(outage, seconds):
    waits, deadline = [], seconds and time.time() + seconds
    async with ScriptedModel(in_turn(*[outage] * 12, "ok")) as server:
        turn = await ask(server.endpoint, deadline=deadline, on_wait=waits.append)
    assert (turn.text, turn.spend.estimated, len(waits)) == ("ok", False, 12)
    assert len(set(waits)) == 1
    assert waits[0].startswith("waiting for the model since ")


async def test_without_a_deadline_an_outage_has_a_limit_of_its_own():
    config = replace(QUICK, longest_outage=0.2)
    error, _ = await failure_of(Reply(status=503), retry_config=config)
    assert "for a run with no deadline" in str(error)


async def test_broken_connections_are_an_outage_once_the_server_has_worked():
    script = in_turn("ok", *[Reply(reset=True)] * 12, "again")
    options = {"max_output": None, "deadline": None, "retry_config": QUICK}
    async with ScriptedModel(script) as server, new_http_client() as http:
        for text in ("ok", "again"):
            turn = await complete(http, server.endpoint, MODEL, ModelPrompt(ASK), **options)
            assert turn.text == text


@pytest.mark.parametrize(("seconds", "says"), [(100, "pass the deadline"), (None, "no deadline")])
async def test_a_wait_that_cannot_fit_fails_at_once(seconds, says):
    deadline = seconds and time.time() + seconds
    error, attempts = await failure_of(
        Reply(status=429, headers={"Retry-After": "99999"}), deadline=deadline
    )
    assert (attempts, says in str(error), "99999" in str(error)) == (1, True, True)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("120", 120),
        ("1.5", 1.5),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 37),
        ("Sunday, 06-Nov-94 08:49:37 GMT", 37),
        ("Sun Nov  6 08:49:37 1994", 37),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
        ("-1", 0),
        ("nan", 0),
    ],
)
def test_retry_after_is_read_in_every_form(value, seconds):
    assert retry_after({"retry-after": value, "date": "Sun, 06 Nov 1994 08:49:00 GMT"}) == seconds


async def test_a_reason_is_bounded_and_holds_no_key_or_control_character():
    key = "sk-chat-canary-0123456789"
    async with ScriptedModel(lambda _: Reply(f"\x1b[2J{key} " * 2000, status=401)) as server:
        given = {"baseUrl": server.url, "apiKey": key}
        with pytest.raises(ModelError, match="redacted") as raised:
            await ask(resolve_endpoint("mine", {"mine": given}, {}))
    text = str(raised.value)
    assert ("sk-" in text, text.isprintable(), len(text) < 800) == (False, True, True)


@pytest.mark.parametrize("stalls", [True, False])
async def test_a_silent_stream_ends_at_the_stall_limit_or_the_deadline(stalls):
    async def pieces():
        yield sse(delta(content="a"))
        await asyncio.Event().wait()

    async with dripping(pieces) as endpoint:
        retry_config = replace(QUICK, stall=0.05, attempts=2)
        options = {"retry_config": retry_config} if stalls else {"deadline": time.time() + 0.3}
        with pytest.raises(ModelError, match="stalled" if stalls else "deadline passed") as raised:
            await ask(endpoint, **options)
    assert raised.value.spend.estimated


async def test_a_reply_of_ten_megabytes_completes_and_a_boundless_one_is_refused(monkeypatch):
    async with ScriptedModel(lambda _: "x" * 10**7) as server:
        assert len((await ask(server.endpoint, max_output=10**9)).text) == 10**7
        monkeypatch.setattr(wire, "MAX_REPLY", 2**20)
        with pytest.raises(ModelError, match="limit of 1 MiB"):
            await ask(server.endpoint)


async def test_a_reply_is_cut_to_the_budgets_room_and_says_so():
    async with ScriptedModel(lambda _: "x" * 100) as server:
        turn = await ask(server.endpoint, max_output=5)
    assert (turn.cut_off, turn.spend.tokens.output) == (True, 5)


async def limits_sent(script, rooms):
    async with ScriptedModel(script) as server, new_http_client() as http:
        for room in rooms:
            options = {"max_output": room, "deadline": None, "retry_config": QUICK}
            await complete(http, server.endpoint, MODEL, ModelPrompt(ASK), **options)
    return [request.max_output for request in server.requests]


@pytest.mark.parametrize(
    ("status", "refusal", "limits"),
    [
        (400, "max_tokens is too large", [32_000, 16_000, 8000, 8000]),
        (400, "max_tokens is too large: it supports at most 8192 tokens", [32_000, 8192, 8192]),
        (400, "max_tokens: 32000 > 8192, which is the maximum allowed", [32_000, 8192, 8192]),
        (400, "the valid range of max_tokens is [1, 8192]", [32_000, 8192, 8192]),
        (413, "Request too large on tokens per minute (TPM)", [32_000, 8000, 32_000, 8000]),
        (402, "Use fewer max_tokens. You can only afford 5000", [32_000, 5000, 32_000, 5000]),
        (
            400,
            "The maximum context length is 16000 tokens, but you requested 32000 output tokens",
            [32_000, 4000, 4000],
        ),
    ],
)
async def test_a_refused_output_limit_is_lowered_and_never_dropped(status, refusal, limits):
    def script(request):
        return Reply(refusal, status=status) if request.max_output > 8192 else "ok"

    assert await limits_sent(script, [50_000, 40_000]) == limits


async def test_the_limit_moves_to_the_field_that_the_server_asks_for():
    def script(request):
        refusal = "'max_tokens' is not supported. Use 'max_completion_tokens' instead."
        return Reply(refusal, status=400) if "max_tokens" in request.body else "ok"

    assert await limits_sent(script, [100, 900, 10**9]) == [100, 100, 900, None]


async def test_a_filtered_reply_is_paid_for_and_is_no_answer():
    usage = {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 2}}
    body = sse(delta(content="half"), delta("content_filter"), usage, "[DONE]")
    error, attempts = await failure_of(Reply(body=body))
    assert "blocked the model's reply (content_filter)" in str(error)
    assert (attempts, error.spend.tokens.total, error.spend.estimated) == (1, 7, False)


async def test_a_key_function_is_asked_before_each_attempt_and_may_fail_once():
    tokens = [RuntimeError("no token yet"), "token-one-123", "token-two-123"]

    async def next_token():
        if isinstance(token := tokens.pop(0), Exception):
            raise token
        return token

    async with ScriptedModel(in_turn(Reply(status=503), "token-two-123")) as server:
        given = {"baseUrl": server.url, "apiKeyFunction": next_token, "query": {"api-version": "1"}}
        turn = await ask(resolve_endpoint("azure", {"azure": given}, {}))
    sent = [request.headers["authorization"] for request in server.requests]
    assert (sent, turn.text) == (["Bearer token-one-123", "Bearer token-two-123"], "[redacted]")


async def test_an_endpoint_with_a_low_default_is_asked_for_more_in_its_own_field():
    async with ScriptedModel(lambda _: "ok") as server:
        environ = {"TANGLE_API_KEY": "k", "TANGLE_ROUTER_BASE_URL": server.url}
        await ask(resolve_endpoint("tangle-router", {}, environ), max_output=10**9)
    assert server.requests[0].body["max_completion_tokens"] == 32_768


async def test_loopback_skips_the_proxy_and_other_hosts_use_it(monkeypatch):
    async with ScriptedModel(lambda _: "direct") as server, ScriptedModel(lambda _: "") as proxy:
        monkeypatch.setenv("http_proxy", address := proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "inner.example.org")
        assert (await ask(server.endpoint)).text == "direct"
    assert proxy_for(httpx.URL("http://example.org/v1")) == address
    assert proxy_for(httpx.URL("http://inner.example.org/v1")) is None


async def test_over_a_hundred_calls_run_at_once_and_connections_are_reused():
    together = asyncio.Barrier(110)

    async def script(_):
        await together.wait()
        return "ok"

    async with ScriptedModel(script) as server, new_http_client() as http:

        async def local_ports():
            url, body = f"{server.url}/chat/completions", {"model": "m", "messages": ASK}
            replies = await asyncio.gather(*(http.post(url, json=body) for _ in range(110)))
            return {r.extensions["network_stream"].get_extra_info("client_addr") for r in replies}

        assert await local_ports() == await local_ports()
