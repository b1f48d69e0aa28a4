"""Why a call to a model server failed, and whether another attempt can succeed."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpx

from retinue.core.json_values import object_at
from retinue.core.records.waits import Need
from retinue.core.redaction import redact
from retinue.core.retry_after import retry_after

LONGEST_REASON = 600
OVERFLOW_CODE = "context_length_exceeded"

# The reasons that servers give for the end of a reply. Any other one is abnormal.
LENGTH_REASONS = {"length", "max_tokens", "max_output_tokens", "model_length"}
WINDOW_FULL = "model_context_window_exceeded"
_NORMAL_REASONS = {
    *("", "stop", "stop_sequence", "end", "end_turn", "eos", "eos_token", "complete", "completed"),
    *("tool_call", "tool_calls", "tool_use", "function_call", "pause_turn", WINDOW_FULL),
    *LENGTH_REASONS,
}
_FILTERED = re.compile(r"content_filter|refusal|safety|sensitive|prohibited|blocklist|guardrail")

_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|maximum context|(prompt|input) is too long"
    r"|exceeds the maximum number of tokens|maximum prompt length|exceeded model token limit"
    r"|reduce the length of the messages|request_too_large",
    re.IGNORECASE,
)
# One request is larger than a minute's whole quota. Waiting cannot help, but compaction can.
_OVER_RATE_LIMIT = re.compile(r"request too large", re.IGNORECASE)
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|balance|credit)|spend_limit|hard_limit|billing_(error|not_active)"
    r"|exceeded_current_quota|usage_limit_reached|credit balance is too low|\bcode=1113\b"
    r"|payment_required|key limit exceeded|specified API usage limits",
    re.IGNORECASE,
)
# OpenRouter sets credit aside for open requests, and refuses more until those have ended.
_CREDIT_IN_USE = "in_flight_budget_exhausted"
_BAD_KEY = re.compile(r"authentication|invalid_api_key|\bcode=401\b")
# Some providers answer 400 to these.
_REFUSED_KEY = re.compile(r"api.key", re.IGNORECASE)
_UNKNOWN_MODEL = re.compile(
    r"valid model|invalid model|model.{0,80}\bnot (exist|found)", re.IGNORECASE
)
_INVALID = re.compile(
    r"invalid_request|authentication|permission|not_found|billing|invalid_prompt"
    r"|content_filter|policy|refusal|image|data_residency|too_long|too_large|unprocessable"
    r"|precondition|(tokens|token_limit)_exceeded|\b4(0[0-4]|13|22)\b"
)
_SERVER_FAULT = re.compile(r"server|api_error|internal|timeout|tool_use_failed|\b5\d\d\b", re.I)
_OVERLOADED = re.compile(
    r"overload|rate.?limit|too.many.requests|slow_down|unavailable|capacity|\b(429|50[234]|529)\b",
    re.IGNORECASE,
)
_OVERLOAD_STATUSES = (429, 502, 503, 504, 529)
_HINTS = {
    200: "check the provider's base URL",
    401: "check the provider's key",
    402: "check the account's credit",
    404: "check the model's name and the provider's base URL",
}


class CallFailure(Exception):
    """One attempt failed. The text is redacted, and `error` is the server's own error object."""

    def __init__(
        self,
        reason: str,
        *,
        retryable: bool = False,
        overloaded: bool = False,
        overflow: bool = False,
        needs: Need | None = None,
        unknown: bool = False,
        status: int | None = None,
        retry_after: float = 0,
        billed: bool = False,
        error: Any = None,
    ) -> None:
        super().__init__(redact(reason))
        self.retryable = retryable
        self.overloaded = overloaded  # the server says that it is busy or down for now
        self.overflow = overflow  # a shorter conversation may succeed
        self.needs = needs  # the account lacks this, so only its owner can help
        self.unknown = unknown  # its code may mean a lasting fault, so it gets only a few attempts
        self.status = status
        self.retry_after = retry_after
        self.billed = billed  # the server may have done paid work
        self.error = error

    @property
    def no_access(self) -> bool:
        """Whether the key, the account or the model's name is at fault, whatever is asked."""
        unknown_model = self.status == 400 and _UNKNOWN_MODEL.search(str(self))
        return bool(self.needs or self.status in (403, 404) or unknown_model)

    @property
    def refuses_an_image(self) -> bool:
        in_words = self.status in (400, 422) and "image" in str(self).lower()
        return in_words or "image" in _codes(self.error)

    @property
    def code(self) -> str | None:
        """The server's error code. CLIs use it to decide when to compact a conversation."""
        if self.overflow:
            return OVERFLOW_CODE
        code = self.error.get("code") if isinstance(self.error, dict) else None
        return redact(code)[:100] if isinstance(code, str) else None


class GivenUp(CallFailure):
    """The failure is temporary, but no attempt or time is left."""


def refused(status: int, headers: Mapping[str, str], body: bytes) -> CallFailure:
    """Build the `CallFailure` for an HTTP error response."""
    error = _error_in(body)
    reason = _reason(error) or "no reason given"
    said, text = reason + _codes(error), f"the model server answered {status}: {reason}"
    if status == 402 and ((wait := retry_after(headers)) or _CREDIT_IN_USE in said):
        return CallFailure(text, retryable=True, overloaded=True, retry_after=wait, error=error)
    if status == 402 or _NO_CREDIT.search(said):
        return CallFailure(f"{text}; {_HINTS[402]}", needs="credit", status=status, error=error)
    if status == 401 or (status == 400 and _REFUSED_KEY.search(reason)):
        return CallFailure(f"{text}; {_HINTS[401]}", needs="key", status=status, error=error)
    if status in _HINTS:
        text += f"; {_HINTS[status]}"
    elif 300 <= status < 400:
        text += "; redirects are not followed, so correct the provider's base URL"
    elif _OVER_RATE_LIMIT.search(said):
        return CallFailure(text, overflow=True, status=status, error=error)
    elif status == 413 or (status != 429 and _OVERFLOW.search(said)):
        return overflow(reason, status, error)
    return CallFailure(
        text,
        retryable=(status in (408, 409, 429) or status >= 500) and status != 501,
        overloaded=status in _OVERLOAD_STATUSES,
        status=status,
        retry_after=retry_after(headers),
        error=error,
    )


def reported(error: Any) -> CallFailure:
    """Build the `CallFailure` for an error inside a reply whose status was 200."""
    reason, codes = _reason(error), _codes(error)
    said, text = reason + codes, f"the model server reported an error: {reason}"
    if _OVERFLOW.search(said):
        return overflow(reason, error=error)
    overloaded = bool(_OVERLOADED.search(codes)) or _CREDIT_IN_USE in codes
    if _CREDIT_IN_USE not in codes and (_NO_CREDIT.search(said) or " code=402 " in codes):
        return CallFailure(f"{text}; {_HINTS[402]}", needs="credit", error=error)
    if _BAD_KEY.search(codes):
        return CallFailure(f"{text}; {_HINTS[401]}", needs="key", error=error)
    if _OVER_RATE_LIMIT.search(said):
        return CallFailure(text, overflow=True, error=error)
    # Groq reports a malformed tool call as an invalid request. The model may do better next time.
    retryable = overloaded or "tool_use_failed" in codes or not _INVALID.search(codes)
    overloaded = overloaded or (retryable and bool(_OVERLOADED.search(reason)))
    wait = re.search(r"try again in (\d+(?:\.\d+)?) ?s", reason)
    return CallFailure(
        text,
        retryable=retryable,
        overloaded=overloaded,
        unknown=bool(codes) and not (overloaded or _SERVER_FAULT.search(codes)),
        retry_after=float(wait[1]) if wait else 0,
        error=error,
    )


def abnormal_end(stop_reason: str, details: Mapping[str, Any]) -> CallFailure | None:
    """The failure for a reply that stopped for this reason, unless the reason is a normal one."""
    if stop_reason in _NORMAL_REASONS:
        return None
    if _FILTERED.search(stop_reason):
        parts = (stop_reason, details.get("category"), details.get("explanation"))
        why = _reason(": ".join(part for part in parts if part and isinstance(part, str)))
        return CallFailure(f"the provider blocked the model's reply ({why}); try another model")
    return CallFailure(
        f"the model's reply ended abnormally ({_reason(stop_reason)})", retryable=True
    )


def overflow(reason: str, status: int | None = None, error: Any = None) -> CallFailure:
    text = f"context overflow: the conversation no longer fits the model's window ({reason})"
    return CallFailure(text, overflow=True, status=status, error=error)


def key_function_failed(error: Exception) -> CallFailure:
    reason = _reason(f"{type(error).__name__}: {error}")
    return CallFailure(f"the provider's apiKeyFunction failed: {reason}", retryable=True)


def broken(error: httpx.HTTPError, url: str) -> CallFailure:
    """Build the `CallFailure` for a connection that could not be made, broke or went silent."""
    detail = str(error) or type(error).__name__
    if isinstance(error, httpx.ReadTimeout):
        return CallFailure(f"the model server at {url} stalled", retryable=True, billed=True)
    if isinstance(error, httpx.UnsupportedProtocol) or "CERTIFICATE_VERIFY_FAILED" in detail:
        return CallFailure(f"cannot connect to the model server at {url}: {detail}")
    return CallFailure(
        f"the connection to the model server at {url} failed: {detail}", retryable=True
    )


def unfinished() -> CallFailure:
    return CallFailure("the model server ended its reply before it was complete", retryable=True)


def with_error_type(error: Any, response: Any) -> Any:
    """On the Responses API, OpenRouter puts its `error_type` beside the error."""
    match error, response:
        case dict(), {"error_type": str(kind)}:
            return error | {"error_type": kind}
    return error


def _error_in(body: bytes) -> Any:
    text = body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        match parsed := json.loads(text):
            case {"error": error} | [{"error": error}, *_] if error:
                return with_error_type(error, parsed)
            case dict(error):
                return error
    if text.lstrip().startswith("<"):
        title = re.search(r"<title>([^<]*)", text, re.IGNORECASE)
        return f'an HTML page titled "{title[1].strip()}"' if title else "an HTML page"
    return text


def _reason(error: Any) -> str:
    match error:
        case {"message": str(text), "metadata": {"raw": str(raw)}}:  # a router, quoting its source
            text = f"{text}: {raw}"
        case {"message": str(text)} | {"detail": str(text)} | str(text):
            pass
        case _:
            text = json.dumps(error)
    # Redacted before it is cut, or the start of a key could survive.
    text = " ".join(redact(text)[: 4 * LONGEST_REASON].split())
    text = "".join(filter(str.isprintable, text))
    return text if len(text) <= LONGEST_REASON else text[:LONGEST_REASON] + "..."


def _codes(error: Any) -> str:
    if not isinstance(error, dict):
        return ""
    metadata, details = object_at(error, "metadata"), object_at(error, "details")
    # OpenRouter's `type` and `code` may be only the nearest that the API has.
    if (kind := error.get("error_type") or metadata.get("error_type")) not in (None, "unmapped"):
        codes = {"type": kind, "reason": metadata.get("reason")}
    else:
        codes = {key: error.get(key) for key in ("type", "code")}
        codes |= {"detail": details.get("error_code"), "reason": metadata.get("reason")}
    return "".join(f" {name}={value} " for name, value in codes.items() if value is not None)
