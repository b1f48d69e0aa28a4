"""Logs go to stderr, with secrets redacted: as JSON lines, or plainly on a terminal."""

import json
import logging
import sys
from contextlib import suppress
from datetime import datetime
from typing import Any

import structlog
from structlog.typing import EventDict

from retinue.core.records.text import printable
from retinue.core.redaction import redact
from retinue.host.config.settings import Settings, load_settings


class _Stderr:
    """Looks the stream up at each write, since a live display replaces it."""

    def __init__(self, *_: object) -> None:
        """structlog passes on the arguments of `get_logger`."""

    def msg(self, line: str) -> None:
        with suppress(OSError, ValueError):  # a closed stderr must not end a run
            print(line, file=sys.stderr, flush=True)

    debug = info = warning = error = critical = exception = msg


class _Libraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Our interceptor already logged this failure, with the run's context.
        if record.name == "temporalio.activity" and record.levelno < logging.ERROR:
            return
        extra = {"exc_info": record.exc_info} if record.exc_info else {}
        level = min(record.levelno // 10 * 10, logging.CRITICAL)
        structlog.get_logger().log(level, record.getMessage(), logger=record.name, **extra)


def as_json(settings: Settings) -> bool:
    return settings.log_format == "json" or (
        settings.log_format == "auto" and not sys.stderr.isatty()
    )


def library_settings() -> Settings:
    """The settings, with logs configured, for a function that a user's program calls."""
    settings = load_settings()
    configure_logs(settings, own_process=False)
    return settings


def configure_logs(settings: Settings, *, own_process: bool, level: str | None = None) -> None:
    """Keeps any structlog or `logging` configuration of the user's program, and adds redaction."""
    if own_process:
        logging.basicConfig(handlers=[_Libraries()], level=logging.WARNING)
        logging.captureWarnings(True)
    ours = structlog.get_config()["logger_factory"] is _Stderr
    if structlog.is_configured() and not (ours and own_process):
        processors = structlog.get_config()["processors"]
        if not ours and _without_secrets not in processors:
            structlog.configure(processors=[_without_secrets, *processors])
        return
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            _json if as_json(settings) else _plain,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level or settings.log_level),
        logger_factory=_Stderr,
    )


def _without_secrets(logger: Any, method: str, event: EventDict) -> EventDict:
    """Goes before a program's own processors. An event that holds no secret is unchanged."""
    if event.get("exc_info"):
        formatted = structlog.processors.format_exc_info(logger, method, dict(event))
        if redact(trace := formatted.get("exception", "")) != trace:
            event = formatted
    return {name: redact(each) if isinstance(each, str) else each for name, each in event.items()}


def _json(_: Any, __: str, event: EventDict) -> str:
    return redact(json.dumps(event, default=str))


def _plain(_: Any, __: str, event: EventDict) -> str:
    time = datetime.fromisoformat(event.pop("timestamp")).astimezone().strftime("%H:%M:%S")
    level, message, trace = event.pop("level"), event.pop("event"), event.pop("exception", None)
    run = event.pop("run", None)
    who = event.pop("worker", run)
    facts = [f"{name}={value}" for name, value in event.items() if value not in (None, "")]
    words = [
        time,
        f"[{who}]" if who else "",
        "" if level == "info" else f"{level}:",
        message,
        *facts,
    ]
    line = " ".join(filter(None, map(str, words))) + (f"\n{trace}" if trace else "")
    return printable(redact(line))
