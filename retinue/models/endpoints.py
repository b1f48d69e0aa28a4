"""Model endpoints: each provider's URL, key and supported APIs."""

import asyncio
import difflib
import inspect
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

import httpx
from pydantic import ConfigDict, Field, ImportString, SecretStr

from retinue.core.errors import BadInput
from retinue.core.records.record import Record
from retinue.core.records.spend import Api as Api
from retinue.core.redaction import protect

PATHS: Mapping[Api, str] = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "messages": "/messages",
}
API_AT = {f"/v1{path}": api for api, path in PATHS.items()}

_BEARER_HOSTS = ("api.anthropic.com", "openrouter.ai")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")


class Endpoint(Record):
    """A model server. `base_url` is what comes before `/chat/completions`.

    The key is `api_key`, the value of the variable `api_key_env`, or what `api_key_function`
    returns before each request; a server may need none. `max_output` is the output limit to ask
    for, and `output_limit_field` is what the chat API calls that limit.
    """

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    base_url: str
    api_key: SecretStr | None = None
    api_key_env: str | None = None
    api_key_function: ImportString[Callable[[], Any]] | None = None
    apis: tuple[Api, ...] = ("chat",)
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    query: dict[str, str] = Field(default_factory=dict)
    max_output: int | None = Field(None, gt=0)
    output_limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"


class OverriddenEndpoint(Endpoint):
    """A built-in provider at a URL from its variable. That server may lack some of `apis`."""


class ScriptedEndpoint(Endpoint):
    """The endpoint of a `ScriptedModel`. A report of its runs says that nothing was paid."""


# Each has the variable that overrides its URL.
_BUILT_IN: Mapping[str, tuple[str, Mapping[str, object]]] = {
    "tangle-router": (
        "TANGLE_ROUTER_BASE_URL",
        {
            "base_url": "https://router.tangle.tools/v1",
            "api_key_env": "TANGLE_API_KEY",
            "max_output": 32_768,  # the router's own default is 4,096
            "output_limit_field": "max_completion_tokens",  # max_tokens leaves reasoning unbounded
        },
    ),
    "openai": (
        "OPENAI_BASE_URL",
        {
            "base_url": "https://api.openai.com/v1",
            "api_key_env": "OPENAI_API_KEY",
            "apis": ("chat", "responses"),
            "output_limit_field": "max_completion_tokens",
        },
    ),
    "anthropic": (
        "ANTHROPIC_BASE_URL",
        {
            "base_url": "https://api.anthropic.com/v1",
            "api_key_env": "ANTHROPIC_API_KEY",
            "apis": ("chat", "messages"),
        },
    ),
    "openrouter": (
        "OPENROUTER_BASE_URL",
        {
            "base_url": "https://openrouter.ai/api/v1",
            "api_key_env": "OPENROUTER_API_KEY",
            "apis": tuple(PATHS),
        },
    ),
    "ollama": ("OLLAMA_BASE_URL", {"base_url": "http://127.0.0.1:11434/v1", "apis": tuple(PATHS)}),
}
BUILT_IN = tuple(_BUILT_IN)


def resolve_endpoint(
    name: str, configured: Mapping[str, Endpoint], environ: Mapping[str, str] = os.environ
) -> Endpoint:
    """The endpoint called `name`, with its key filled in and its secrets known to `redact`."""
    if name in configured:
        endpoint = Endpoint.model_validate(configured[name])
        url = _checked_url(endpoint.base_url, f'the baseUrl of provider "{name}"')
    elif name in _BUILT_IN:
        variable, fields = _BUILT_IN[name]
        if name == "anthropic":
            fields = {**fields, "headers": _custom_headers(environ)}
        endpoint = Endpoint.model_validate(fields)
        url = _checked_url(environ.get(variable) or endpoint.base_url, variable)
        if name == "anthropic" and not url.endswith("/v1"):
            url += "/v1"  # Anthropic's own clients take the variable without it
        elif not httpx.URL(url).path.strip("/"):
            url += "/v1"
        if url != endpoint.base_url:
            endpoint = OverriddenEndpoint.model_validate(fields)
    else:
        known = sorted({*configured, *BUILT_IN})
        near = difflib.get_close_matches(name.lower(), known, n=1)
        guess = f' (did you mean "{near[0]}"?)' if near else ""
        raise BadInput(
            f'the model provider "{name}" is unknown{guess}; '
            f"use one of {', '.join(known)}, or add it to the providers in your settings"
        )
    _check_headers(name, endpoint.headers)
    key = _key(name, endpoint, environ)
    endpoint = endpoint.model_copy(update={"base_url": url, "api_key": key})
    for secret in secrets_of(endpoint):
        protect(secret)
    return endpoint


async def with_current_key(endpoint: Endpoint) -> Endpoint:
    """The endpoint for one request. A key function may block, so it runs in a thread."""
    if endpoint.api_key_function is None:
        return endpoint
    key = await asyncio.to_thread(endpoint.api_key_function)
    key = await key if inspect.isawaitable(key) else key
    if not isinstance(key, str) or not _HEADER_VALUE.fullmatch(key := key.strip()):
        raise BadInput("it must return the key as one line of ASCII text")
    protect(key)
    return endpoint.model_copy(update={"api_key": SecretStr(key)})


def secrets_of(endpoint: Endpoint) -> list[str]:
    key = [endpoint.api_key.get_secret_value()] if endpoint.api_key else []
    return key + [re.sub("^(Bearer|Basic) ", "", value) for value in endpoint.headers.values()]


def request_headers(endpoint: Endpoint, api: Api) -> dict[str, str]:
    """The headers of a call, with its key. Names are in lower case."""
    headers = {"content-type": "application/json"}
    if endpoint.api_key:
        key = endpoint.api_key.get_secret_value()
        headers["authorization"] = f"Bearer {key}"
        # Anthropic may refuse two credentials. Other servers of its API read one or the other.
        if api == "messages" and httpx.URL(endpoint.base_url).host not in _BEARER_HOSTS:
            headers["x-api-key"] = key
    return headers | {name.lower(): value for name, value in endpoint.headers.items()}


def _key(name: str, endpoint: Endpoint, environ: Mapping[str, str]) -> SecretStr | None:
    if endpoint.api_key_function:
        return None
    if endpoint.api_key:
        key, source = endpoint.api_key.get_secret_value().strip(), "its apiKey"
    elif endpoint.api_key_env:
        key, source = environ.get(endpoint.api_key_env, "").strip(), endpoint.api_key_env
    else:
        return None
    if not key:
        raise BadInput(f'the model provider "{name}" needs a key; set {source}')
    if not _HEADER_VALUE.fullmatch(key):
        raise BadInput(
            f'the key of provider "{name}" holds a line break or a character outside ASCII, '
            f"which a header cannot carry; set {source} to the key alone"
        )
    return SecretStr(key)


def _custom_headers(environ: Mapping[str, str]) -> dict[str, str]:
    """Anthropic's own clients read this variable, which has one `Name: value` on each line."""
    lines = environ.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines()
    pairs = (line.partition(":") for line in lines if ":" in line)
    return {name.strip(): value.strip() for name, _, value in pairs}


def _check_headers(name: str, headers: Mapping[str, str]) -> None:
    for header, value in headers.items():
        if not _HEADER_NAME.fullmatch(header):
            raise BadInput(
                f'a header of provider "{name}" has an invalid name; use letters, digits and "-"'
            )
        if not _HEADER_VALUE.fullmatch(value):
            raise BadInput(
                f'the header {header} of provider "{name}" has an invalid value; '
                "use printable ASCII on one line, with no space at either end"
            )


def _checked_url(text: str, source: str) -> str:
    """Errors do not repeat the URL, since a key pasted into the wrong variable is a common slip."""
    text = text.strip().rstrip("/")
    try:
        url = httpx.URL(text)
        valid = url.scheme in ("http", "https") and bool(url.host) and (url.port or 0) < 65536
    except (httpx.InvalidURL, ValueError):
        valid = False
    if not valid or " " in text:
        raise BadInput(f"{source} is not a URL; write it like https://example.org/v1")
    if url.userinfo or url.query or url.fragment:
        raise BadInput(
            f'{source} holds a password, "?" or "#"; give the plain URL, '
            "put credentials in the provider's apiKey or headers, and parameters in its query"
        )
    return text
