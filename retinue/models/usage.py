"""Read a call's usage from what a server reports, in any of the three APIs, or estimate it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from retinue.core.json_values import object_at
from retinue.core.records.spend import IMAGE_TOKENS, tokens_in
from retinue.models.endpoints import Api

_ABSURD = 10**9


@dataclass(frozen=True)
class Usage:
    """`input` includes `cache_read` and `cache_write`."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    hour_cache_write: int = 0  # the part of `cache_write` that is kept for an hour


def read_usage(api: Api, report: Mapping[str, Any]) -> Usage | None:
    """The usage in a `usage` object, or None if it is missing or makes no sense."""
    names = ("prompt", "completion") if api == "chat" else ("input", "output")
    sent, written = (_count(report.get(f"{name}_tokens")) for name in names)
    if sent is None or written is None:
        return None
    for_an_hour = _count(object_at(report, "cache_creation").get("ephemeral_1h_input_tokens")) or 0
    if api == "messages":
        read = _count(report.get("cache_read_input_tokens")) or 0
        write = _count(report.get("cache_creation_input_tokens")) or 0
        sent += read + write
    else:
        details = object_at(report, f"{names[0]}_tokens_details")
        cached = (
            details.get("cached_tokens")
            or report.get("prompt_cache_hit_tokens")  # DeepSeek
            or report.get("cached_tokens")  # Kimi
        )
        read = min(_count(cached) or 0, sent)
        stored = details.get("cache_write_tokens") or report.get("cache_creation_input_tokens")
        write = min(_count(stored) or 0, sent - read)
        # Some servers count reasoning in the total alone.
        written = max(written, (_count(report.get("total_tokens")) or 0) - sent)
    return Usage(sent, written, read, write, min(for_an_hour, write)) if sent else None


def reported_cost(headers: Mapping[str, str], report: Mapping[str, Any]) -> float | None:
    """The dollars that the provider says a call cost."""
    for value in (headers.get("x-tangle-cost-usd"), report.get("billed_cost"), report.get("cost")):
        if (cost := _dollars(value)) is not None:
            if report.get("is_byok") is True:  # OpenRouter's `cost` is then only its fee
                upstream = object_at(report, "cost_details").get("upstream_inference_cost")
                cost += _dollars(upstream) or 0
            return cost
    return None


def estimate_input(body: bytes) -> int:
    """The tokens in a request. An inline image counts as an image, and not by its size."""
    size, images = len(body), 0
    pending: list[Any] = [json.loads(body)] if b"base64" in body else []
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            if data := _image_data(value):
                size, images = size - len(data), images + 1
            else:
                pending += value.values()
    return tokens_in(size) + images * IMAGE_TOKENS


def _image_data(part: Mapping[str, Any]) -> str | None:
    match part:
        case (
            {"type": "image_url", "image_url": {"url": str(data)}}
            | {"type": "input_image", "image_url": str(data)}
            | {"type": "image", "source": {"data": str(data)}}
        ):
            return data
    return None


def _count(value: object) -> int | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return int(value) if 0 <= value < _ABSURD else None


def _dollars(value: Any) -> float | None:
    try:
        dollars = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return dollars if 0 <= dollars < _ABSURD and not isinstance(value, bool) else None
