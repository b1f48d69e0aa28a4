"""Fields that only some servers take: the agent loop's and the gateway's."""

import json

import pytest

from retinue.core.records.spend import PricedModel
from retinue.models.connections import new_http_client
from retinue.models.prompt import ModelPrompt
from retinue.models.turn import ModelError, complete
from retinue.testing import Reply, ScriptedModel
from tests.host.bridge import test_gateway
from tests.models.samples import ASK, CHAT, MESSAGES, QUICK, RESPONSES

LATER = [*ASK, {"role": "assistant", "content": "ok"}, {"role": "user", "content": "more"}]
START = [{"role": "system", "content": "Work."}]


async def bodies(script, provider, name, api, *prompts):
    model = PricedModel(provider=provider, name=name, api=api, max_output=1000)
    async with ScriptedModel(script, strict=True) as server, new_http_client() as http:
        for prompt in prompts:
            options = {"max_output": None, "deadline": None, "retry_config": QUICK}
            await complete(http, server.endpoint, model, prompt, **options)
    return [request.body for request in server.requests]


def refusal(message):
    return Reply(status=400, body=json.dumps({"error": {"message": message}}))


def use_model(monkeypatch, provider, name):
    model = PricedModel(provider=provider, name=name)
    monkeypatch.setattr(
        test_gateway, "GRANT", test_gateway.GRANT.model_copy(update={"model": model})
    )


@pytest.mark.parametrize(("api", "path"), [("chat", CHAT), ("responses", RESPONSES)])
async def test_openai_is_asked_for_the_tier_that_has_the_listed_price(api, path, monkeypatch):
    (own,) = await bodies(lambda _: "ok", "openai", "gpt-5.2", api, ModelPrompt(ASK))
    (other,) = await bodies(lambda _: "ok", "mine", "gpt-5.2", api, ModelPrompt(ASK))
    use_model(monkeypatch, "openai", "gpt-5.2")
    _, server, _ = await test_gateway.call(lambda _: "ok", path, service_tier="priority")

    assert own["service_tier"] == server.requests[0].body["service_tier"] == "default"
    assert "service_tier" not in other


async def test_a_refused_field_is_left_out_from_then_on():
    def script(request):
        return refusal("Unknown field service_tier") if "service_tier" in request.body else "ok"

    sent = await bodies(script, "openai", "m", "chat", ModelPrompt(ASK), ModelPrompt(LATER))
    assert ["service_tier" in body for body in sent] == [True, False, False]


async def test_a_refusal_that_only_quotes_the_request_changes_nothing_for_later_calls():
    model = PricedModel(provider="openai", name="m", api="chat")
    options = {"max_output": None, "deadline": None, "retry_config": QUICK}

    def script(request):
        return "ok" if request.turn else refusal(f"Bad message in {list(request.body)}")

    async with ScriptedModel(script) as server, new_http_client() as http:
        with pytest.raises(ModelError, match="Bad message"):
            await complete(http, server.endpoint, model, ModelPrompt(ASK), **options)
        await complete(http, server.endpoint, model, ModelPrompt(LATER), **options)
    assert server.requests[-1].body["service_tier"] == "default"


async def test_openrouter_keeps_a_conversation_and_a_lead_with_one_upstream():
    first, second, lead = await bodies(
        lambda _: "ok",
        *("openrouter", "anthropic/claude-sonnet-5.5", "messages"),
        ModelPrompt(START + ASK),
        ModelPrompt(START + LATER),
        ModelPrompt([*START, {"role": "user", "content": "Lead."}], cache_seconds=3600),
    )
    assert first["session_id"] == second["session_id"] != lead["session_id"]
    assert (first.get("provider"), lead["provider"]) == (None, {"order": ["anthropic"]})


@pytest.mark.parametrize("drops_header", [False, True])
async def test_a_cli_works_through_a_proxy_that_drops_the_beta_header(drops_header, monkeypatch):
    use_model(monkeypatch, "test", "claude-sonnet-5-5")
    async with ScriptedModel(lambda _: "ok", strict=True) as server:
        headers = {"anthropic-beta": "another"} if drops_header else {}
        endpoint = server.endpoint.model_copy(update={"headers": headers})
        async with test_gateway.gateway_to(endpoint) as gateway:
            assert [(await gateway.post(MESSAGES)).status_code for _ in range(2)] == [200, 200]

    bound = ["block_binding" in each.body.get("thinking", ()) for each in server.requests]
    assert bound == ([True, False, False] if drops_header else [True, True])
