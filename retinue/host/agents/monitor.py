"""Following an agent CLI: its transcript, its progress, and whether it is done or hung."""

import json
import time
from collections.abc import Callable, Iterator

from retinue.core.payloads.agent import AgentProgress, AgentResult
from retinue.core.records.agent import AgentEvent
from retinue.core.records.text import MAX_REASON_BYTES, cut, one_line
from retinue.core.redaction import redact
from retinue.harnesses.protocol import Reader
from retinue.host.context import current_host
from retinue.host.heartbeats import set_heartbeat_details
from retinue.host.workflow_client import WorkflowSession
from retinue.storage.agent_log import AgentLog

_LINE = 64 << 20
_AWAY = 30  # a gap of this many seconds between polls means that the host or Temporal was down
_LINGER = 5  # seconds that an agent which has finished gets to exit


class JsonLinesReader:
    """Parses a CLI's output into transcript entries as it arrives."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._partial = bytearray()

    def feed(self, data: bytes) -> Iterator[AgentEvent]:
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._partial = self._partial + end, bytearray()
            yield from self._read(line)
        if len(self._partial) <= _LINE:
            self._partial += rest

    def _read(self, line: bytearray) -> Iterator[AgentEvent]:
        if len(line) > _LINE:
            yield AgentEvent(kind="note", text="An event of over 64 MiB is left out.")
            return
        text = line.decode(errors="replace")
        try:
            event = json.loads(text)
        except (ValueError, RecursionError):
            event = None
        if isinstance(event, dict):
            yield from self._reader.read(event)
        elif text.strip():
            yield AgentEvent(kind="note", text=text)


class AgentMonitor:
    """Follows one agent CLI. `model_call` is `Gateway.status` for its worker."""

    def __init__(
        self,
        session: WorkflowSession,
        log: AgentLog,
        model_call: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._model_call = model_call
        self._host, self._session = current_host(), session
        self._log = log
        self._doing = "starting"
        self._heard = self._looked = time.time()
        self._final_event: AgentEvent | None = None
        self._final_event_at = 0.0

    def note(self, entry: AgentEvent) -> None:
        tool = entry.tool and one_line(redact(entry.tool))
        entry = AgentEvent(kind=entry.kind, text=redact(entry.text), tool=tool)
        self._log.add(entry)
        self._heard = time.time()
        if entry.kind in ("end", "error"):
            self._final_event, self._final_event_at = entry, self._heard
        elif entry.kind in ("say", "call"):
            self._doing = one_line(f"{tool}: {entry.text[:400]}" if tool else entry.text)
            if self.finished:
                self._final_event = None  # it went on after all

    @property
    def finished(self) -> bool:
        return self._final_event is not None and self._final_event.kind == "end"

    @property
    def is_over(self) -> bool:
        """Whether a CLI that has not exited should be ended: it failed, or finished a while ago."""
        if self.finished:
            return time.time() - self._final_event_at > _LINGER
        return self._final_event is not None

    async def publish(self) -> None:
        await self._log.save()
        doing = self._model_call() or self._doing
        set_heartbeat_details(AgentProgress(doing=doing, log=self._log.last_page))

    async def hangs(self) -> bool:
        if self._model_call() is not None:  # an open model call counts as work
            self._heard = time.time()
        elif time.time() - self._heard > self._host.agent_idle:
            since = await self._session.quiet_since()
            self._heard = time.time() if since is None else max(self._heard, since)
        now = time.time()
        if now - self._looked > _AWAY:  # the agent may have been waiting for us all that time
            self._heard = min(self._heard + now - self._looked, now)
        self._looked = now
        return now - self._heard > self._host.agent_idle

    async def end(self, trouble: str, *, overrule: bool = False) -> AgentResult:
        """The result from the agent's final event or, if it sent none, from `trouble`."""
        word = None if overrule else self._final_event
        if word is None:
            word = AgentEvent(kind="error", text=redact(trouble))
            self._log.add(word)
        await self._log.save(now=True)
        if word.kind == "end":
            return AgentResult(
                reply=await self._host.store_text(word.text), log=self._log.last_page
            )
        return AgentResult(error=cut(word.text, MAX_REASON_BYTES), log=self._log.last_page)
