"""Reduce a sandbox's request to what can be metered and stays within its egress policy.

Fields are on an allowlist, because providers and routers keep adding ones that cost more: several
choices, background jobs, fallback models, priority tiers, searches.
"""

from collections.abc import Mapping
from typing import Any

from retinue.core.errors import BadInput
from retinue.core.json_values import json_object, object_at
from retinue.models.call import ApiRequest
from retinue.models.endpoints import Api
from retinue.models.extras import Extra
from retinue.models.families import family_of
from retinue.models.messages import VERSION_HEADER

Json = dict[str, Any]

_SHARED = {"stream", "temperature", "top_p", "tools", "tool_choice"}
_OPENAI = _SHARED | {"parallel_tool_calls", "prompt_cache_key", "reasoning", "user"}
_FIELDS: Mapping[Api, set[str]] = {
    "chat": _OPENAI
    | {"messages", "stop", "seed", "top_k", "frequency_penalty", "presence_penalty"}
    | {"response_format", "reasoning_effort", "verbosity", "thinking", "enable_thinking"},
    "responses": _OPENAI | {"input", "instructions", "text", "include", "truncation"},
    "messages": _SHARED
    | {"messages", "system", "stop_sequences", "top_k", "thinking", "metadata", "cache_control"}
    | {"output_config", "output_format", "context_management"},
}
_HEADERS = ("accept", "anthropic-beta", "anthropic-version", "openai-beta")
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_STORED = ("previous_response_id", "conversation", "prompt")
_OWN_TOOLS = ("function", "custom", "namespace", "local_shell", "apply_patch")
_OWN_TOOL_FAMILIES = ("bash_", "text_editor_", "memory_")  # Anthropic's names end in a date


def filter_request(api: Api, raw: bytes, headers: Mapping[str, str], model: str) -> ApiRequest:
    """Raises BadInput where leaving something out would change what was asked."""
    if (asked := json_object(raw)) is None:
        raise BadInput("the request must be a JSON object")
    if stored := next(filter(asked.get, _STORED), None):
        raise BadInput(f"{stored} cannot be metered; send the whole conversation in each request")
    body = {key: value for key, value in asked.items() if key in _FIELDS[api]} | {"model": model}
    _keep_own_tools(body)
    _filter_content([body.get("messages"), body.get("input"), body.get("system")])
    passed = {n: v for n in _HEADERS if (v := headers.get(n)) and v.isascii() and v.isprintable()}
    extras: tuple[Extra, ...] = ()
    if api == "chat":
        _drop_empty_turns(body)
        if body.get("stream"):
            body["stream_options"] = {"include_usage": True}
    elif api == "responses":
        body["store"] = False
    else:
        passed = VERSION_HEADER | passed
        _keep_free_edits(body)
        if not headers.get("user-agent", "").startswith("claude-cli/"):  # which handles it itself
            extras = _allow_changed_history(body, passed, model)
    return ApiRequest(api, body, passed, _wanted_output(asked), extras)


def _wanted_output(asked: Json) -> int | None:
    limits = [asked[name] for name in _LIMITS if asked.get(name) is not None]
    if not all(type(limit) is int and limit > 0 for limit in limits):
        raise BadInput("the output limit must be a whole number of at least 1")
    return min(limits, default=None)


def _drop_empty_turns(body: Json) -> None:
    """OpenCode keeps one for each stream that broke, and strict servers refuse it."""
    if isinstance(messages := body.get("messages"), list):
        body["messages"] = [m for m in messages if m != {"role": "assistant", "content": ""}]


def _keep_own_tools(holder: Json) -> None:
    """The provider's own tools are billed apart from tokens, and reach the network."""
    if not (tools := holder.get("tools")):
        return
    holder["tools"] = list(filter(_runs_in_sandbox, tools)) if isinstance(tools, list) else []
    if not holder["tools"]:
        raise BadInput("tools that the model's provider runs, such as web search, are not allowed")


def _runs_in_sandbox(tool: Any) -> bool:
    if not isinstance(tool, dict):
        return False
    _keep_own_tools(tool)
    kind = str(tool.get("type") or "custom")
    if kind == "tool_search":
        return tool.get("execution") == "client"
    return kind in _OWN_TOOLS or kind.startswith(_OWN_TOOL_FAMILIES)


def _keep_free_edits(body: Json) -> None:
    """Compaction on the server is a second call, which `usage` leaves out of its totals."""
    edits = object_at(body, "context_management").get("edits")
    body.pop("context_management", None)
    free = [
        edit
        for edit in (edits if isinstance(edits, list) else ())
        if isinstance(edit, dict) and str(edit.get("type")).startswith("clear_")
    ]
    if free:
        body["context_management"] = {"edits": free}


def _allow_changed_history(body: Json, headers: dict[str, str], model: str) -> tuple[Extra, ...]:
    """From Claude 5.1, a thinking block is refused if anything before it has changed.

    A saved conversation changes when it is redacted, so the provider is asked to drop such blocks.
    """
    thinking = object_at(body, "thinking") or {"type": "adaptive"}
    if (family_of(model).claude or (0, 0)) < (5, 1) or thinking.get("type") != "adaptive":
        return ()
    # The CLI may ask for it too. A proxy that drops the beta header makes the field an error.
    object_at(body, "thinking").pop("block_binding", None)
    binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    betas = dict.fromkeys([*headers.get("anthropic-beta", "").split(","), _BINDING_BETA])
    beta = {"anthropic-beta": ",".join(filter(None, betas))}
    names = f"block_binding|{_BINDING_BETA}|invalid beta flag"
    return (Extra(names, {"thinking": thinking | binding}, beta),)


def _filter_content(pending: list[Any]) -> None:
    while pending:
        part = pending.pop()
        if isinstance(part, list):
            pending += part
        elif isinstance(part, dict):
            if _is_fetched(part):
                raise BadInput(
                    "the provider may not fetch an image or file for a sandbox; send it inline"
                )
            _keep_own_tools(part)
            pending += (part.get("content"), part.get("output"), part.get("source"))


def _is_fetched(part: Json) -> bool:
    links = [part.get(key) for key in ("url", "image_url", "file_url", "video_url", "audio_url")]
    urls = [link.get("url") if isinstance(link, dict) else link for link in links]
    inline = str(object_at(part, "file").get("file_data"))
    return "://" in inline[:16] or any(url and not str(url).startswith("data:") for url in urls)
