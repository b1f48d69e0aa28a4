"""How long an HTTP server asks its client to wait."""

import re
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime


def retry_after(headers: Mapping[str, str], default: float = 0) -> float:
    """The seconds that a server asks for: a number, or a date in any of HTTP's three forms."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    if (due := _date(headers.get("retry-after", ""))) is None:
        return default
    # Compare with the server's own clock, which may differ from ours.
    return max(0, due - (_date(headers.get("date", "")) or time.time()))


def _date(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
