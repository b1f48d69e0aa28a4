import json

import pytest
from genai_prices import Usage, calc_price

from retinue.core.graph.models.model import Model
from retinue.core.records.spend import Tokens
from retinue.models.prices import UsageTracker, priced
from retinue.models.stream import StreamParser
from retinue.models.usage import IMAGE_TOKENS, estimate_input
from tests.models.samples import MODEL

USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}


def spend(report, model=MODEL, api="chat", **fields):
    return UsageTracker(model, api, b"x" * 400, report=report, **fields).spend()


def test_a_stated_price_beats_the_list_and_the_providers_report():
    price = {"inputPerMTok": 2, "outputPerMTok": 20}
    model = priced(Model(provider="openai", default="gpt-4o", price=price))
    assert spend(USAGE | {"cost": 5}, model).usd == 0.004


@pytest.mark.parametrize(
    ("headers", "fields", "usd"),
    [
        ({"x-tangle-cost-usd": "3"}, {"billed_cost": 2, "cost": 1}, 3),
        ({"x-tangle-cost-usd": "nan"}, {"billed_cost": 2, "cost": 1}, 2),
        ({}, {"cost": 1}, 1),
        ({}, {"cost": 1, "is_byok": True, "cost_details": {"upstream_inference_cost": 19}}, 20),
        ({}, {"cost": -1}, 0.002),
        ({}, {}, 0.002),
    ],
)
def test_a_reported_cost_beats_listed_rates(headers, fields, usd):
    assert spend(USAGE | fields, headers=headers).usd == usd


@pytest.mark.parametrize("fresh", [1000, 300_000])
def test_listed_rates_agree_with_the_list_on_caching_and_long_input(fresh):
    name = "claude-sonnet-4-5"
    report = {"input_tokens": fresh, "output_tokens": 50}
    report |= {"cache_read_input_tokens": 7000, "cache_creation_input_tokens": 2000}
    spent = spend(report, priced(Model(provider="anthropic", default=name)), "messages")
    cached = {"cache_read_tokens": 7000, "cache_write_tokens": 2000}
    listed = calc_price(Usage(input_tokens=fresh + 9000, output_tokens=50, **cached), name)
    assert spent.tokens == Tokens(input=fresh + 9000, output=50)
    assert spent.usd == pytest.approx(float(listed.total_price))


@pytest.mark.parametrize(("tier", "factor"), [("default", 1), ("priority", 2), ("unheard-of", 1)])
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_reply_is_charged_at_the_tier_that_it_names(api, tier, factor):
    model = priced(Model(provider="openai", default="gpt-6.1-terra"))
    reply = {"service_tier": tier, "usage": USAGE | {"input_tokens": 1000, "output_tokens": 100}}
    event = reply if api == "chat" else {"type": "response.completed", "response": reply}
    parser = StreamParser(UsageTracker(model, api, b""))

    parser.take(f"data: {json.dumps(event)}\n\n".encode())

    assert parser.usage.spend().usd == pytest.approx(factor * spend(USAGE, model).usd)


@pytest.mark.parametrize("name", ["gpt-4o", "openai/gpt-4o"])
def test_a_router_with_no_list_of_its_own_is_priced_as_the_models_maker(name):
    direct = priced(Model(provider="openai", default="gpt-4o")).rates
    assert direct is not None
    assert priced(Model(provider="tangle-router", default=name)).rates == direct


@pytest.mark.parametrize(
    ("provider", "name"), [("mine", "unheard-of"), ("ollama", "mistral-large")]
)
def test_an_unlisted_models_cost_is_unknown(provider, name):
    assert spend(USAGE, priced(Model(provider=provider, default=name))).usd is None


@pytest.mark.parametrize(
    "report",
    [
        {},
        {"prompt_tokens": 0, "completion_tokens": 0, "cost": 0},
        {"prompt_tokens": 100, "completion_tokens": 0},
        {"prompt_tokens": -5, "completion_tokens": 3},
        {"prompt_tokens": "9", "completion_tokens": "3"},
        {"prompt_tokens": float("inf"), "completion_tokens": True},
    ],
)
def test_missing_or_senseless_usage_is_estimated_and_never_free(report):
    assert spend(report, written=40) == MODEL.estimate(100, 10)


def test_reasoning_that_only_the_total_counts_is_output():
    assert spend(USAGE | {"total_tokens": 1500}).tokens.output == 500


@pytest.mark.parametrize(
    "part",
    [
        '{"type": "image_url", "image_url": {"url": "data:image/png;base64,%s"}}',
        '{"type": "input_image", "image_url": "data:image/png;base64,%s"}',
        '{"type": "image", "source": {"type": "base64", "data": "%s"}}',
    ],
)
def test_an_inline_image_is_not_estimated_by_its_size(part):
    body = '{"messages": [{"content": [' + part % ("A" * 10**6) + "]}]}"
    assert IMAGE_TOKENS < estimate_input(body.encode()) < IMAGE_TOKENS + 50


def test_text_that_looks_like_an_image_is_estimated_as_text():
    body = json.dumps({"messages": [{"content": "data:image/png;base64," + "A" * 10**6}]})
    assert estimate_input(body.encode()) > 250_000


CACHE_PRICE = {
    "inputPerMTok": 10,
    "outputPerMTok": 0,
    "cachedInputPerMTok": 1,
    "cacheWritePerMTok": 12,
}


@pytest.mark.parametrize(
    ("api", "report", "microdollars"),
    [
        ("chat", USAGE | {"prompt_tokens_details": {"cached_tokens": 900}}, 1900),
        ("chat", USAGE | {"prompt_tokens_details": {}, "cached_tokens": 900}, 1900),
        (
            "messages",
            {
                "input_tokens": 0,
                "output_tokens": 1,
                "cache_read_input_tokens": 900,
                "cache_creation_input_tokens": 100,
                "cache_creation": {"ephemeral_1h_input_tokens": 40},
            },
            900 + 60 * 12 + 40 * 20,
        ),
    ],
)
def test_a_stated_price_has_rates_for_the_cache(api, report, microdollars):
    spent = spend(report, priced(Model(provider="p", default="m", price=CACHE_PRICE)), api)
    assert (spent.usd, spent.cached_input) == (microdollars / 1e6, 900)
