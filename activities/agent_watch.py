"""Following an agent CLI: its transcript, its progress, and whether it is done or hung."""

import json
import time
from collections.abc import Iterator

from retinue.activities import pulse, services
from retinue.activities.agent_log import AgentLog
from retinue.activities.desk import WorkflowDesk
from retinue.activities.messages import AgentEnd, Progress
from retinue.graph.agent import Entry
from retinue.graph.text import REASON, cut, one_line
from retinue.harnesses.protocol import Reader
from retinue.redaction import redact

_LINE = 64 << 20
_AWAY = 30  # seconds between two looks which mean that the host, or Temporal, was away
_LINGER = 5  # seconds that an agent which has finished gets to exit


class Lines:
    """Turns a CLI's output, as it comes, into entries."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._partial = bytearray()

    def feed(self, data: bytes) -> Iterator[Entry]:
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._partial = self._partial + end, bytearray()
            yield from self._read(line)
        if len(self._partial) <= _LINE:
            self._partial += rest

    def _read(self, line: bytearray) -> Iterator[Entry]:
        if len(line) > _LINE:
            yield Entry(kind="note", text="An event of over 64 MiB is left out.")
            return
        text = line.decode(errors="replace")
        try:
            event = json.loads(text)
        except (ValueError, RecursionError):
            event = None
        if isinstance(event, dict):
            yield from self._reader.read(event)
        elif text.strip():
            yield Entry(kind="note", text=text)


class Watch:
    def __init__(self, desk: WorkflowDesk) -> None:
        self._host, self._desk = services.current(), desk
        self._log = AgentLog(self._host.blobs)
        self._doing = "starting"
        self._heard = self._looked = time.time()
        self._last_word: Entry | None = None
        self._last_word_at = 0.0

    def note(self, entry: Entry) -> None:
        tool = entry.tool and one_line(redact(entry.tool))
        entry = Entry(kind=entry.kind, text=redact(entry.text), tool=tool)
        self._log.add(entry)
        self._heard = time.time()
        if entry.kind in ("end", "error"):
            self._last_word, self._last_word_at = entry, self._heard
        elif entry.kind in ("say", "call"):
            self._doing = one_line(f"{tool}: {entry.text[:400]}" if tool else entry.text)
            if self.finished:
                self._last_word = None  # it went on after all

    @property
    def finished(self) -> bool:
        return self._last_word is not None and self._last_word.kind == "end"

    @property
    def is_over(self) -> bool:
        """Whether a CLI that has not exited should be ended: it failed, or finished a while ago."""
        if self.finished:
            return time.time() - self._last_word_at > _LINGER
        return self._last_word is not None

    async def publish(self) -> None:
        await self._log.save()
        pulse.report(Progress(doing=self._doing, log=self._log.last_page))

    async def hangs(self) -> bool:
        if time.time() - self._heard > self._host.agent_idle:
            since = await self._desk.quiet_since()
            self._heard = time.time() if since is None else max(self._heard, since)
        now = time.time()
        if now - self._looked > _AWAY:  # the agent may have been waiting for us all that time
            self._heard = min(self._heard + now - self._looked, now)
        self._looked = now
        return now - self._heard > self._host.agent_idle

    async def end(self, trouble: str, *, overrule: bool = False) -> AgentEnd:
        """How it ended: by the agent's own last word if it had one, or else with `trouble`."""
        word = None if overrule else self._last_word
        if word is None:
            word = Entry(kind="error", text=redact(trouble))
            self._log.add(word)
        await self._log.save(now=True)
        if word.kind == "end":
            return AgentEnd(reply=await self._host.stash(word.text), log=self._log.last_page)
        return AgentEnd(error=cut(word.text, REASON), log=self._log.last_page)
