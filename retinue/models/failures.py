"""Why a call to a model server failed, and whether another attempt can succeed."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from retinue.core.redaction import redact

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
    r"|exceeded_current_quota|usage_limit_reached|credit balance is too low|\bcode=1113\b",
    re.IGNORECASE,
)
_INVALID = re.compile(
    r"invalid_request|authentication|permission|not_found|billing|invalid_prompt"
    r"|content_filter|policy|\b4(0[0-4]|13|22)\b"
)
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


class Failure(Exception):
    """One attempt failed. The text is redacted, and `error` is the server's own error object."""

    def __init__(
        self,
        reason: str,
        *,
        retryable: bool = False,
        overloaded: bool = False,
        overflow: bool = False,
        status: int | None = None,
        retry_after: float = 0,
        billed: bool = False,
        error: Any = None,
    ) -> None:
        super().__init__(redact(reason))
        self.retryable = retryable
        self.overloaded = overloaded  # the server says that it is busy or down for now
        self.overflow = overflow  # a shorter conversation may succeed
        self.status = status
        self.retry_after = retry_after
        self.billed = billed  # the server may have done paid work
        self.error = error

    @property
    def code(self) -> str | None:
        """The server's error code. CLIs use it to decide when to compact a conversation."""
        if self.overflow:
            return OVERFLOW_CODE
        code = self.error.get("code") if isinstance(self.error, dict) else None
        return redact(code)[:100] if isinstance(code, str) else None


class GivenUp(Failure):
    """The failure is temporary, but no attempt or time is left."""


def refused(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    """Build the `Failure` for an HTTP error response."""
    error = _error_in(body)
    reason = _reason(error) or "no reason given"
    said, text = reason + _codes(error), f"the model server answered {status}: {reason}"
    if status in _HINTS:
        text += f"; {_HINTS[status]}"
    elif 300 <= status < 400:
        text += "; redirects are not followed, so correct the provider's base URL"
    elif _NO_CREDIT.search(said):
        return Failure(f"{text}; {_HINTS[402]}", status=status, error=error)
    elif _OVER_RATE_LIMIT.search(said):
        return Failure(text, overflow=True, status=status, error=error)
    elif status == 413 or (status != 429 and _OVERFLOW.search(said)):
        return overflow(reason, status, error)
    return Failure(
        text,
        retryable=(status in (408, 409, 429) or status >= 500) and status != 501,
        overloaded=status in _OVERLOAD_STATUSES,
        status=status,
        retry_after=retry_after(headers),
        error=error,
    )


def reported(error: Any) -> Failure:
    """Build the `Failure` for an error inside a reply whose status was 200."""
    reason, codes = _reason(error), _codes(error)
    said, text = reason + codes, f"the model server reported an error: {reason}"
    if _OVERFLOW.search(said):
        return overflow(reason, error=error)
    if _NO_CREDIT.search(said) or _OVER_RATE_LIMIT.search(said):
        return Failure(text, overflow=not _NO_CREDIT.search(said), error=error)
    overloaded = bool(_OVERLOADED.search(codes))
    # Groq reports a malformed tool call as an invalid request. The model may do better next time.
    retryable = overloaded or "tool_use_failed" in codes or not _INVALID.search(codes)
    wait = re.search(r"try again in (\d+(?:\.\d+)?) ?s", reason)
    return Failure(
        text,
        retryable=retryable,
        overloaded=retryable and bool(_OVERLOADED.search(said)),
        retry_after=float(wait[1]) if wait else 0,
        error=error,
    )


def abnormal_end(stop_reason: str) -> Failure | None:
    """The failure for a reply that stopped for this reason, unless the reason is a normal one."""
    if stop_reason in _NORMAL_REASONS:
        return None
    if _FILTERED.search(stop_reason):
        return Failure(f"the provider blocked the model's reply ({_reason(stop_reason)})")
    return Failure(f"the model's reply ended abnormally ({_reason(stop_reason)})", retryable=True)


def overflow(reason: str, status: int | None = None, error: Any = None) -> Failure:
    text = f"context overflow: the conversation no longer fits the model's window ({reason})"
    return Failure(text, overflow=True, status=status, error=error)


def key_function_failed(error: Exception) -> Failure:
    reason = _reason(f"{type(error).__name__}: {error}")
    return Failure(f"the provider's apiKeyFunction failed: {reason}", retryable=True)


def broken(error: httpx.HTTPError, url: str) -> Failure:
    """Build the `Failure` for a connection that could not be made, broke or went silent."""
    detail = str(error) or type(error).__name__
    if isinstance(error, httpx.ReadTimeout):
        return Failure(f"the model server at {url} stalled", retryable=True, billed=True)
    if isinstance(error, httpx.UnsupportedProtocol) or "CERTIFICATE_VERIFY_FAILED" in detail:
        return Failure(f"cannot connect to the model server at {url}: {detail}")
    return Failure(f"the connection to the model server at {url} failed: {detail}", retryable=True)


def unfinished() -> Failure:
    return Failure("the model server ended its reply before it was complete", retryable=True)


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that a server asks for: a number, or a date in any of HTTP's three forms."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    if (due := _date(headers.get("retry-after", ""))) is None:
        return 0
    # Compare with the server's own clock, which may differ from ours.
    return max(0, due - (_date(headers.get("date", "")) or time.time()))


def _date(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def _error_in(body: bytes) -> Any:
    text = body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        match json.loads(text):
            case {"error": error} | [{"error": error}, *_] if error:
                return error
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
    details = error.get("details")
    detail = details.get("error_code") if isinstance(details, dict) else None
    return f" type={error.get('type')} code={error.get('code')} detail={detail}"
