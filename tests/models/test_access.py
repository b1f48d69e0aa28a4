"""Which failures are waited out: a lack of credit or a refused key, once the key has worked."""

import asyncio
import json
import time

import pytest

from retinue.models import access
from retinue.models.access import AccessWait, HostStopping
from retinue.models.call import stop_waiting
from retinue.models.connections import new_http_client
from retinue.models.failures import refused
from retinue.models.prompt import ModelPrompt
from retinue.models.turn import ModelError, complete
from retinue.testing import Reply, ScriptedModel
from tests.models.samples import ASK, MODEL, QUICK, delta, in_turn, sse
from tests.needs import until

NO_CREDIT = Reply("Top up your account", status=402)


def error(status, beside=None, headers=None, **fields):
    body = json.dumps({"error": {"message": "no"} | fields} | (beside or {}))
    return Reply(status=status, body=body, headers=headers or {})


def in_stream(**fields):
    return Reply(body=sse({"error": {"message": "no"} | fields}))


def failed_response(error_type):
    error = {"code": "server_error", "message": "no"}
    response = {"status": "failed", "error": error, "error_type": error_type}
    return Reply(body=sse({"type": "response.failed", "response": response}))


class Caller:
    """One host's calls to a scripted model."""

    def __init__(self, http):
        self.http, self.told, self.record = http, [], None

    async def ask(self, server, deadline=None):
        async def tell(wait):
            self.told.append(wait)

        options = {"max_output": None, "deadline": deadline, "retry_config": QUICK}
        wait = AccessWait("test", tell, self.record)
        prompt = ModelPrompt(ASK)
        return await complete(self.http, server.endpoint, MODEL, prompt, **options, access=wait)


@pytest.fixture
async def caller(monkeypatch):
    monkeypatch.setattr(access, "FIRST_PAUSE", 0.001)
    async with new_http_client() as http:
        yield Caller(http)


@pytest.mark.parametrize(
    ("refusal", "needs"),
    [
        (NO_CREDIT, "credit"),
        (error(429, code="insufficient_quota"), "credit"),
        (error(400, message="Your credit balance is too low to access the API"), "credit"),
        (in_stream(code=402), "credit"),
        (failed_response("payment_required"), "credit"),
        (Reply("revoked", status=401), "key"),
        (in_stream(code=500, metadata={"error_type": "authentication"}), "key"),
        (failed_response("authentication"), "key"),
    ],
)
async def test_a_refused_key_fails_at_once_unless_it_has_worked(caller, refusal, needs):
    async with ScriptedModel(in_turn(refusal, "first", *[refusal] * 3, "second")) as server:
        with pytest.raises(ModelError) as raised:
            await caller.ask(server)
        assert (raised.value.failure.no_access, len(server.requests), caller.told) == (True, 1, [])

        first, second = await caller.ask(server), await caller.ask(server)

    assert (second.text, second.spend.tokens.input) == ("second", first.spend.tokens.input)
    assert [wait.needs for wait in caller.told] == [needs]


async def test_a_new_host_knows_that_the_work_has_had_an_answer(caller, tmp_path):
    async with ScriptedModel(in_turn("ok", NO_CREDIT, "ok")) as server, new_http_client() as http:
        later = Caller(http)
        caller.record = later.record = tmp_path / "record"
        await caller.ask(server)

        assert (await later.ask(server)).text == "ok"


async def test_a_refusal_that_overtakes_the_first_answer_is_waited_out(caller):
    async def script(request):
        number = len(server.requests)
        if number == 1:
            await until(lambda: len(server.requests) > 1)
            await asyncio.sleep(0.1)
        return NO_CREDIT if number == 2 else "ok"

    async with ScriptedModel(script) as server:
        turns = await asyncio.gather(caller.ask(server), caller.ask(server))

    assert [turn.text for turn in turns] == ["ok", "ok"]


async def test_the_last_credit_does_not_buy_a_reply_that_is_cut_short(caller):
    little = Reply("Use fewer max_tokens. You can only afford 300", status=402)
    model = MODEL.model_copy(update={"max_output": 32_000})
    async with ScriptedModel(in_turn(little, "ok")) as server:
        wait = AccessWait("test", lambda _: asyncio.sleep(0), had_answer=True)
        options = {"max_output": None, "deadline": None, "access": wait}
        await complete(caller.http, server.endpoint, model, ModelPrompt(ASK), **options)

    assert [request.max_output for request in server.requests] == [32_000, 32_000]


async def test_a_wait_ends_before_the_deadline_and_when_its_host_stops(caller, monkeypatch):
    monkeypatch.setattr(access, "FIRST_PAUSE", 600)
    async with ScriptedModel(in_turn("ok", NO_CREDIT, NO_CREDIT)) as server:
        await caller.ask(server)
        with pytest.raises(ModelError, match="Top up"):
            await caller.ask(server, deadline=time.time() + 300)

        waiting = asyncio.create_task(caller.ask(server))
        await until(lambda: caller.told)
        stop_waiting(caller.http)
        with pytest.raises(HostStopping):
            await waiting


@pytest.mark.parametrize(
    "busy",
    [
        error(402, metadata={"reason": "in_flight_budget_exhausted"}),
        error(402, headers={"Retry-After": "0.001"}),
    ],
)
async def test_credit_that_is_only_reserved_is_an_overload(caller, busy):
    async with ScriptedModel(in_turn(*[busy] * 10, "ok")) as server:
        assert ((await caller.ask(server)).text, caller.told) == ("ok", [])


@pytest.mark.parametrize(
    ("code", "attempts"),
    [("invalid_image", 1), ("data_residency_mismatch", 1), ("new_code", 8), ("server_error", 11)],
)
async def test_only_a_fault_of_the_server_is_retried_for_long(caller, code, attempts):
    replies = ("ok", *[in_stream(code=code)] * 10, Reply(status=404))
    async with ScriptedModel(in_turn(*replies)) as server:
        await caller.ask(server)
        with pytest.raises(ModelError) as raised:
            await caller.ask(server)

    assert len(server.requests) - 1 == attempts
    assert raised.value.failure.refuses_an_image == (code == "invalid_image")


@pytest.mark.parametrize(
    "reply",
    [
        failed_response("context_length_exceeded"),
        error(400, {"error_type": "context_length_exceeded"}, code="invalid_prompt"),
        Reply(body=sse(delta("length") | {"usage": {"prompt_tokens": 9, "completion_tokens": 0}})),
    ],
)
async def test_an_overflow_is_known_in_each_of_its_forms(caller, reply):
    async with ScriptedModel(in_turn(reply)) as server:
        with pytest.raises(ModelError) as raised:
            await caller.ask(server)

    assert raised.value.failure.overflow


async def test_a_refusal_says_why(caller):
    details = {"type": "refusal", "category": "cyber", "explanation": "It looks like an exploit."}
    end = {"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": details}}
    async with ScriptedModel(in_turn(Reply(body=sse(end)))) as server:
        with pytest.raises(ModelError, match=r"cyber: It looks like an exploit.*another model"):
            await caller.ask(server)


@pytest.mark.parametrize(
    ("status", "message", "no_access"),
    [
        (400, "API key not valid. Please pass a valid API key.", True),
        (400, "a/b is not a valid model ID", True),
        (400, "Model Not Exist", True),
        (400, "This model does not support images", False),
        (429, "Rate limit reached for this API key", False),
        (500, "model not found", False),
    ],
)
def test_only_an_error_about_the_key_or_the_model_is_a_lack_of_access(status, message, no_access):
    assert refused(status, {}, message.encode()).no_access == no_access
