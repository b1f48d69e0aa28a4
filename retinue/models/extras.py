"""Fields that a request should have, but that a proxy or a look-alike server may refuse."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import httpx

from retinue.models.endpoints import Api, Endpoint
from retinue.models.failures import CallFailure


@dataclass(frozen=True)
class Extra:
    """Fields and headers that a request is repeated without, if the server's refusal names them."""

    names: str  # a regular expression
    body: Mapping[str, Any]
    headers: Mapping[str, str] = field(default_factory=dict)


def provider_extras(
    provider: str, endpoint: Endpoint, api: Api, conversation: str | None
) -> list[Extra]:
    host = httpx.URL(endpoint.base_url).host
    is_openai = provider == "openai" or host.endswith(("api.openai.com", ".openai.azure.com"))
    if is_openai and api != "messages":
        # Otherwise the project's setting applies, and its priority tier has double the price.
        return [Extra("service_tier", {"service_tier": "default"})]
    if conversation and (provider == "openrouter" or host.endswith("openrouter.ai")):
        # This keeps a conversation with the upstream that has cached it, from the first call.
        return [Extra("session_id", {"session_id": conversation})]
    return []


def refused_by(failure: CallFailure, extras: Iterable[Extra]) -> set[str]:
    """The `names` of the extras that the server has objected to."""
    if failure.status not in (400, 422):
        return set()
    return {each.names for each in extras if re.search(each.names, f"{failure} {failure.error}")}
