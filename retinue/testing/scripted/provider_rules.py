"""The requests that each provider refuses, with errors worded as its own are."""

import json
from collections.abc import Sequence
from itertools import pairwise

from retinue.testing.scripted.cache import breakpoints
from retinue.testing.scripted.exchange import Refusal, Request
from retinue.testing.scripted.known_models import ModelRules
from retinue.testing.scripted.prompt import Block
from retinue.testing.scripted.reasoning import check_reasoning, reasons

_CLAUDE_EFFORTS = ("low", "medium", "high", "xhigh", "max")


def check_request(request: Request, blocks: Sequence[Block], rules: ModelRules) -> None:
    if rules.maker == "openai" and not rules.routed:
        _check_openai(request, rules)
    if rules.maker == "anthropic" and request.api == "messages":
        _check_claude_settings(request, rules)
        _check_claude_messages(request, blocks, rules)
    if rules.maker == "anthropic":
        if request.api == "responses" and not rules.routed:
            raise Refusal("Not found", 404)
        breakpoints(request, blocks)
    if rules.maker == "google":
        tools = json.dumps(request.body.get("tools"))
        for keyword in ("exclusiveMinimum", "exclusiveMaximum"):
            if f'"{keyword}":' in tools:
                raise Refusal(f'Invalid JSON payload received. Unknown name "{keyword}".')
    check_reasoning(request, blocks, rules)
    _check_output_limit(request, rules)
    _check_window(request, sum(block.tokens for block in blocks), rules)


def _check_openai(request: Request, rules: ModelRules) -> None:
    body, effort = request.body, request.effort
    if request.api == "messages":
        raise Refusal("Invalid URL (POST /v1/messages)", 404)
    field = "reasoning_effort" if request.api == "chat" else "reasoning.effort"
    foreign = ("max_tokens", "reasoning_effort") if request.api == "responses" else ("reasoning",)
    for name in ("cache_control", "thinking", "session_id", "provider", *foreign):
        if name in body:
            raise Refusal(f"Unknown parameter: '{name}'.", code="unknown_parameter", param=name)
    if body.get("service_tier") not in (None, "auto", "default", "flex", "scale", "priority"):
        raise Refusal("Invalid service_tier argument", code="invalid_value", param="service_tier")
    if rules.version < (5, 0):
        if effort:
            raise _unsupported(field)
        return
    efforts = [
        *(() if rules.always_reasons else ("none",)),
        *("low", "medium", "high"),
        *(("xhigh",) if rules.version >= (5, 2) else ()),
        *(("max",) if rules.version >= (6, 0) else ()),
    ]
    if effort not in (None, *efforts):
        raise Refusal(
            f"Unsupported value: '{field}' does not support '{effort}' with this model. "
            f"Supported values are: {', '.join(map(repr, efforts))}.",
            code="unsupported_value",
            param=field,
        )
    if "max_tokens" in body:
        raise _unsupported("max_tokens", " Use 'max_completion_tokens' instead.")
    if reasons(request, rules) and body.get("temperature") not in (None, 1):
        raise _unsupported("temperature")
    if request.api == "chat" and request.tools and rules.version >= (5, 4):
        allowed = ("none", None) if rules.version < (5, 6) else ("none",)
        if effort not in allowed or rules.version >= (6, 1):
            raise Refusal(
                f"Function tools with reasoning_effort are not supported for {request.model} in "
                "/v1/chat/completions. To use function tools, use /v1/responses.",
                param="reasoning_effort",
            )


def _unsupported(name: str, advice: str = "") -> Refusal:
    message = f"Unsupported parameter: '{name}' is not supported with this model.{advice}"
    return Refusal(message, code="unsupported_parameter", param=name)


def _check_claude_settings(request: Request, rules: ModelRules) -> None:
    body = request.body
    if "anthropic-version" not in request.headers and not rules.routed:
        raise Refusal("anthropic-version: header is required")
    bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
    if bearer and request.headers.get("x-api-key", bearer) != bearer:
        raise Refusal("Send either x-api-key or Authorization, and not two credentials.", 401)
    mode, betas = (body.get("thinking") or {}).get("type"), request.headers.get("anthropic-beta")
    if "block_binding" in (body.get("thinking") or {}) and "thinking-binding" not in (betas or ""):
        raise Refusal(f"thinking.{mode}.block_binding: Extra inputs are not permitted")
    refused_modes = {
        "adaptive": rules.version < (4, 6),
        "enabled": rules.version >= (4, 7),
        "disabled": rules.always_reasons,
    }
    if refused_modes.get(mode or ""):
        raise Refusal(f'"thinking.type.{mode}" is not supported for this model.')
    if request.effort and "haiku-4" in request.model:
        raise Refusal("This model does not support the effort parameter.")
    if request.effort not in (None, *_CLAUDE_EFFORTS):
        raise Refusal(f"output_config.effort: Input should be one of {', '.join(_CLAUDE_EFFORTS)}")
    if body.get("temperature") not in (None, 1):
        if rules.version >= (4, 7):
            raise Refusal("`temperature` is deprecated for this model.")
        if reasons(request, rules):
            raise Refusal("`temperature` may only be set to 1 when thinking is enabled.")
    forced = (body.get("tool_choice") or {}).get("type") in ("any", "tool")
    if forced and (mode == "enabled" or (rules.always_reasons and rules.version >= (5, 1))):
        raise Refusal("Thinking may not be enabled when tool_choice forces tool use.")


def _check_claude_messages(request: Request, blocks: Sequence[Block], rules: ModelRules) -> None:
    if rules.version >= (4, 6) and blocks[-1].role == "assistant":
        raise Refusal(
            "This model does not support assistant message prefill. "
            "The conversation must end with a user message."
        )
    for block in blocks:
        if block.in_messages and not block.content.get("text", "-").strip():
            raise Refusal("messages: text content blocks must contain non-whitespace text")
    for before, block in pairwise(blocks):
        is_late = before.role == "user" and before.content.get("type") != "tool_result"
        if block.content.get("type") == "tool_result" and is_late:
            raise Refusal("`tool_result` blocks must come first in a user message")


def _check_output_limit(request: Request, rules: ModelRules) -> None:
    asked, most = request.max_output, rules.max_output
    if asked is None or most is None or asked <= most:
        return
    if rules.maker == "anthropic":
        raise Refusal(
            f"max_tokens: {asked} > {most}, which is the maximum allowed number of output tokens "
            f"for {request.model}"
        )
    raise Refusal(
        f"max_tokens is too large: {asked}. This model supports at most {most} completion tokens, "
        f"whereas you provided {asked}.",
        code="invalid_value",
        param="max_tokens",
    )


def _check_window(request: Request, tokens: int, rules: ModelRules) -> None:
    window, output = rules.max_input, request.max_output or 0
    if window is None:
        return
    if rules.maker in ("other", "deepseek"):  # as on vLLM, the output limit must fit too
        if tokens + output > window:
            raise Refusal(
                f"This model's maximum context length is {window} tokens. However, you requested "
                f"{output} output tokens and your prompt contains {tokens} input tokens, for a "
                f"total of {tokens + output} tokens. Please reduce the length of the input prompt "
                "or the number of requested output tokens."
            )
    elif tokens > window:
        if rules.maker == "anthropic":
            raise Refusal(f"prompt is too long: {tokens} tokens > {window} maximum")
        if rules.maker == "google":
            raise Refusal(
                f"The input token count ({tokens}) exceeds the maximum number of tokens allowed "
                f"({window})."
            )
        raise Refusal(
            "Your input exceeds the context window of this model. "
            "Please adjust your input and try again.",
            code="context_length_exceeded",
            param="input",
        )
