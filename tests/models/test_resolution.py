import re
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace
from typing import get_args

import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse

from retinue.core.graph.models.model import Model
from retinue.core.records.spend import ReasoningEffort
from retinue.models.endpoints import Endpoint, resolve_endpoint
from retinue.models.resolution import resolve_model, temperature_problem
from retinue.serving import listen, serving
from retinue.testing.scripted.exchange import Refusal
from retinue.testing.scripted.known_models import _CURRENT
from retinue.testing.scripted.provider_rules import _check_openai

KEYS = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENROUTER_API_KEY"], "k")


async def resolved(provider, name, environ=None, **keys):
    endpoint = resolve_endpoint(provider, {}, KEYS | (environ or {}))
    return await resolve_model(Model(provider=provider, default=name, **keys), endpoint)


@asynccontextmanager
async def server(answer):
    """Its URL. `answer` takes a request's path, and returns a status and a JSON body."""

    async def app(scope, receive, send):
        await Request(scope, receive).body()
        status, body = answer(scope["path"])
        await JSONResponse(body, status)(scope, receive, send)

    listener = listen()
    async with serving(app, listener, grace=1):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.parametrize(
    ("provider", "name", "api", "max_output"),
    [
        ("openai", "gpt-6.1-terra", "responses", 32_000),
        ("openai", "o4-mini", "responses", 32_000),
        ("openai", "gpt-4o", "chat", 16_384),
        ("openai", "unheard-of", "chat", None),
        ("anthropic", "claude-sonnet-5-5", "messages", 32_000),
        ("anthropic", "claude-3-5-haiku-20241022", "messages", 8192),
        ("openrouter", "anthropic/claude-sonnet-5.5", "messages", 32_000),
        ("openrouter", "maker/unheard-of", "chat", 32_000),
    ],
)
async def test_a_model_gets_its_own_api_and_an_output_limit(provider, name, api, max_output):
    model = await resolved(provider, name)
    assert (model.api, model.max_output) == (api, max_output)


@pytest.mark.parametrize("name", [name for name in _CURRENT if re.match("gpt-[5-9]", name)])
async def test_an_effort_changes_only_if_the_model_would_refuse_it(name):
    def accepts(effort):
        request = SimpleNamespace(api="responses", body={}, effort=effort, tools=())
        with suppress(Refusal):
            _check_openai(request, _CURRENT[name])
            return True
        return False

    for asked in get_args(ReasoningEffort):
        effort = (await resolved("openai", name, reasoningEffort=asked)).reasoning_effort
        assert accepts(effort)
        assert (effort == asked) == accepts(asked)


@pytest.mark.parametrize("name", ["claude-sonnet-5-6", "claude-opus-5-6"])
async def test_the_newest_models_have_a_price_and_a_window(name):
    model = await resolved("anthropic", name)
    assert model.rates
    assert model.context_window


async def test_the_graphs_keys_override_what_is_known_of_the_model():
    model = await resolved("openai", "gpt-6.1-terra", api="chat", contextWindow=8000)
    assert (model.api, model.context_window, model.max_output) == ("chat", 8000, 2000)
    model = await resolved("anthropic", "claude-sonnet-4-5[1m]")
    assert (model.name, model.context_window) == ("claude-sonnet-4-5", 1_000_000)


@pytest.mark.parametrize("only", ["chat", "messages"])
async def test_an_endpoint_with_one_api_is_called_on_it(only):
    endpoint = Endpoint(base_url="https://example.org/v1", apis=[only])
    model = await resolve_model(Model(provider="mine", default="gpt-6.1-terra"), endpoint)
    assert model.api == only


@pytest.mark.parametrize(
    ("name", "status", "said", "api"),
    [
        ("gpt-6.1-terra", 404, "Not found", "chat"),
        ("gpt-6.1-terra", 400, "messages is required", "chat"),
        ("gpt-5.1", 400, "Missing required parameter: 'input'", "responses"),
        ("gpt-5.1", 503, "Down", "chat"),
        ("gpt-6.1-terra", 503, "Down", "responses"),
    ],
)
async def test_a_server_at_an_overridden_url_is_asked_for_the_api(name, status, said, api):
    async with server(lambda path: (status, {"error": {"message": said}})) as url:
        assert (await resolved("openai", name, {"OPENAI_BASE_URL": url})).api == api


async def test_ollama_is_asked_for_the_window_that_it_really_uses():
    loaded = []

    def answer(path):
        if path == "/api/generate":
            loaded.append({"name": "smol:latest", "context_length": 4096})
        return 200, {"models": [{"name": "other", "context_length": 99}, *loaded]}

    async with server(answer) as url:
        model = await resolved("ollama", "smol", {"OLLAMA_BASE_URL": url}, contextWindow=64_000)
    assert model.context_window == 4096
    async with server(lambda path: (404, {})) as url:
        assert (await resolved("ollama", "smol", {"OLLAMA_BASE_URL": url})).context_window is None


@pytest.mark.parametrize(
    ("name", "effort", "accepted"),
    [
        ("claude-haiku-4-5", None, True),
        ("claude-haiku-4-5", "low", False),
        ("claude-sonnet-5-5", None, False),
        ("gpt-6.1-terra", None, False),
        ("gpt-6.1-terra", "none", True),
        ("gpt-6.1-sol", "none", False),
        ("local", "high", True),
    ],
)
def test_a_temperature_that_the_provider_would_refuse_is_a_problem(name, effort, accepted):
    model = Model(provider="p", default=name, reasoningEffort=effort, temperature=0)
    assert (temperature_problem(model) is None) == accepted
