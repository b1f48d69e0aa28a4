import os

import pytest
from pydantic import ValidationError

from retinue.core.errors import BadInput
from retinue.core.redaction import redact
from retinue.models.endpoints import Endpoint, request_headers, resolve_endpoint

URL = "https://example.org/v1"


def test_a_built_in_provider_takes_its_key_from_its_variable_and_protects_it():
    endpoint = resolve_endpoint("openai", {}, {"OPENAI_API_KEY": " sk-endpoint-one\n"})
    assert request_headers(endpoint, "chat")["authorization"] == "Bearer sk-endpoint-one"
    assert "sk-endpoint-one" not in redact("it was sk-endpoint-one") + repr(endpoint)


@pytest.mark.parametrize(
    ("name", "variable", "given", "url"),
    [
        ("ollama", "OLLAMA_BASE_URL", "https://example.org/", URL),
        ("ollama", "OLLAMA_BASE_URL", "https://example.org/v1/", URL),
        ("anthropic", "ANTHROPIC_BASE_URL", "https://example.org/a", "https://example.org/a/v1"),
        ("anthropic", "ANTHROPIC_BASE_URL", URL, URL),
    ],
)
def test_a_variable_overrides_the_url(name, variable, given, url):
    assert resolve_endpoint(name, {}, {variable: given, "ANTHROPIC_API_KEY": "k"}).base_url == url


def test_a_configured_provider_beats_a_built_in_one_and_may_be_a_dict_in_either_spelling():
    for fields in ({"baseUrl": URL, "apiKeyEnv": "K"}, {"base_url": URL, "api_key_env": "K"}):
        endpoint = resolve_endpoint("openai", {"openai": fields}, {"K": "k"})
        assert (endpoint.base_url, endpoint.api_key.get_secret_value()) == (URL, "k")


def test_header_values_are_protected():
    given = Endpoint(base_url=URL, headers={"X-Auth": "Bearer header-canary"})
    resolve_endpoint("mine", {"mine": given}, {})
    assert redact("header-canary") == "[redacted]"


def test_an_unknown_provider_is_refused_with_the_nearest_name():
    with pytest.raises(BadInput, match='did you mean "openrouter"'):
        resolve_endpoint("OpenRoutr", {}, {})


@pytest.mark.parametrize("environ", [{}, {"TANGLE_API_KEY": "  "}])
def test_a_missing_key_names_its_variable(environ):
    with pytest.raises(BadInput, match="set TANGLE_API_KEY"):
        resolve_endpoint("tangle-router", {}, environ)


@pytest.mark.parametrize(
    "fields",
    [
        {"api_key": "canary\nmore"},
        {"api_key": "canary-é"},
        {"headers": {"x": "canary\r\ny: z"}},
        {"headers": {"x: canary": "y"}},
        {"base_url": "canary"},
        {"base_url": "http://example.org:canary"},
        {"base_url": "https://me:canary@example.org"},
        {"base_url": "https://example.org/v1?key=canary"},
    ],
)
def test_what_cannot_be_sent_is_refused_without_repeating_it(fields):
    with pytest.raises(BadInput, match='provider "mine"') as refusal:
        resolve_endpoint("mine", {"mine": Endpoint(**{"base_url": URL, **fields})}, {})
    assert "canary" not in str(refusal.value)


def test_a_misspelled_field_is_refused_without_repeating_its_value():
    with pytest.raises(ValidationError, match="apikey") as refusal:
        Endpoint.model_validate({"baseUrl": URL, "apikey": "canary"})
    assert "canary" not in str(refusal.value)


def test_anthropic_sends_the_headers_that_its_own_clients_would():
    custom = "Anthropic-Workspace-Id: wrkspc_1\r\n\r\nx-trace: a:b"
    environ = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_CUSTOM_HEADERS": custom}
    headers = request_headers(resolve_endpoint("anthropic", {}, environ), "messages")
    assert (headers["anthropic-workspace-id"], headers["x-trace"]) == ("wrkspc_1", "a:b")


@pytest.mark.parametrize("name", ["anthropic", "openrouter"])
def test_only_an_unknown_server_gets_the_key_in_two_headers(name):
    environ = {f"{name.upper()}_API_KEY": "k"}
    own = request_headers(resolve_endpoint(name, {}, environ), "messages")
    environ[f"{name.upper()}_BASE_URL"] = URL
    other = request_headers(resolve_endpoint(name, {}, environ), "messages")

    assert (own["authorization"], own.get("x-api-key")) == ("Bearer k", None)
    assert (other["authorization"], other["x-api-key"]) == ("Bearer k", "k")


def test_a_key_function_can_be_named_in_settings():
    assert Endpoint(baseUrl=URL, apiKeyFunction="os:getcwd").api_key_function is os.getcwd
    with pytest.raises(ValidationError, match="no_such_module"):
        Endpoint(baseUrl=URL, apiKeyFunction="no_such_module:token")
