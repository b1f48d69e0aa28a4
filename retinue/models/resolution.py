"""Resolve a node's `model` to the API, limits and prices that a run records at its start."""

import asyncio
import re
from collections.abc import Sequence

import httpx

from retinue.core.graph.models.model import Model
from retinue.core.records.spend import Api, PricedModel
from retinue.models import ollama
from retinue.models.connections import new_http_client
from retinue.models.endpoints import (
    PATHS,
    Endpoint,
    OverriddenEndpoint,
    ScriptedEndpoint,
    request_headers,
)
from retinue.models.families import Family, family_of
from retinue.models.limits import STEADY_OUTPUT
from retinue.models.messages import VERSION_HEADER
from retinue.models.prices import listed_window, priced

_LONG_WINDOW_SUFFIX = "[1m]"  # Claude Code's way to ask for a window of a million tokens
_REQUIRED_FIELD = {"responses": r"\binput\b", "messages": r"\b(max_tokens|messages)\b"}


async def resolve_model(
    model: Model, endpoint: Endpoint | None, apis: Sequence[Api] = tuple(PATHS)
) -> PricedModel:
    """`apis` are those of the node's harness. `endpoint` is None if the host makes no calls."""
    name = model.default.removesuffix(_LONG_WINDOW_SUFFIX)
    family = family_of(name)
    # In a thread, since the first look-up loads the whole list of prices.
    resolved = await asyncio.to_thread(priced, model.model_copy(update={"default": name}))
    window = await _window(model, name, endpoint)
    if window and resolved.rates and name == model.default and not model.context_window:
        # A longer conversation costs more for each token, so it is compacted before that.
        window = min([window, *(tier.above for tier in resolved.rates.tiers)])
    return resolved.model_copy(
        update={
            "api": model.api or await _choose_api(name, family, endpoint, apis),
            "reasoning_effort": family.effort_for(model.reasoning_effort),
            "temperature": model.temperature,
            "context_window": window,
            "max_output": _max_output(model, family, endpoint, window),
            "images": family.images,
            "scripted": isinstance(endpoint, ScriptedEndpoint),
            "reasoning": family.reasoning or model.reasoning_effort not in (None, "none"),
        }
    )


def temperature_problem(model: Model) -> str | None:
    """Why the provider would refuse the model's `temperature`."""
    family, effort = family_of(model.default), model.reasoning_effort
    if model.temperature is None:
        return None
    if (family.claude and family.claude >= (4, 7)) or "none" in family.refused_efforts:
        return f'is not accepted by "{model.default}"; remove it'
    if family.claude and effort not in (None, "none"):
        return "cannot be combined with a reasoningEffort on Claude; remove one of them"
    if family.claude and model.temperature > 1:
        return "must be at most 1 on Claude"
    if family.api == "responses" and effort != "none":
        return f'is accepted by "{model.default}" only with reasoningEffort: none; remove it'
    return None


async def _window(model: Model, name: str, endpoint: Endpoint | None) -> int | None:
    if model.provider == "ollama" and endpoint:
        served = await ollama.served_window(endpoint, name)
        return min(filter(None, (served, model.context_window)), default=None)
    if model.context_window:
        return model.context_window
    if name != model.default:
        return 1_000_000
    return await asyncio.to_thread(listed_window, model.provider, name)


def _max_output(
    model: Model, family: Family, endpoint: Endpoint | None, window: int | None
) -> int | None:
    wanted = endpoint.max_output if endpoint else None
    if not wanted and (family.max_output or window or model.provider == "openrouter"):
        # With no limit, OpenRouter checks the account's credit against the model's maximum.
        wanted = STEADY_OUTPUT * (2 if model.reasoning_effort in ("xhigh", "max") else 1)
    return wanted and min(wanted, family.max_output or wanted, window // 4 if window else wanted)


async def _choose_api(
    name: str, family: Family, endpoint: Endpoint | None, apis: Sequence[Api]
) -> Api:
    usable = [api for api in apis if endpoint is None or api in endpoint.apis] or apis
    fallback = "chat" if "chat" in usable else usable[0]
    if family.api == fallback or family.api not in usable:
        return fallback
    if isinstance(endpoint, OverriddenEndpoint):
        served = await _serves(endpoint, family.api, name)
        if not (family.needs_responses if served is None else served):
            return fallback
    return family.api


async def _serves(endpoint: Endpoint, api: Api, name: str) -> bool | None:
    """Whether the server has this API, or None if its answer does not tell.

    The request has no input, so it costs nothing. A server with the API names the missing field.
    """
    try:
        async with new_http_client() as http:
            response = await http.post(
                endpoint.base_url + PATHS[api],
                json={"model": name},
                headers=VERSION_HEADER | request_headers(endpoint, api),
                timeout=10,
            )
    except httpx.HTTPError:
        return None
    status = response.status_code
    if status in (400, 422, 500) and re.search(_REQUIRED_FIELD[api], response.text):
        return True
    return None if status in (401, 408, 429, 502, 503, 504, 529) else False
