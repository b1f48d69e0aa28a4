"""The output of install, setup and check commands, stored while they run."""

import codecs
import re
from collections import deque

from retinue.core.payloads.agent import AgentProgress
from retinue.core.records.agent import AgentEvent
from retinue.core.records.record import BlobRef
from retinue.core.records.text import cut, one_line
from retinue.core.redaction import redact
from retinue.host.context import current_host
from retinue.host.heartbeats import set_heartbeat_details
from retinue.sandboxes.protocol import Command, Output
from retinue.sandboxes.sandbox import Finished, Sandbox
from retinue.storage.agent_log import AgentLog

FIRST_LINES = 20_000  # of one command; after these, only its last lines are stored
LAST_LINES = 500

_LONGEST_LINE = 16 << 10
_UNENDED_LINE = 1 << 20
_LINE_END = re.compile(r"\r*\n|\r(?=[^\r\n])")


class CommandLog:
    """One activity's log, which `retinue logs` follows through the activity's heartbeats.

    Put `last_page` in the activity's result, under the key `log`. Each entry is one line, so a
    retry, which reads the output again from its start, numbers the entries the same way.
    """

    def __init__(self) -> None:
        self._log = AgentLog(current_host().blobs)
        self._doing = ""

    @property
    def last_page(self) -> BlobRef | None:
        return self._log.last_page

    async def note(self, label: str, text: str) -> None:
        """Add a line of Retinue's own."""
        self._add(label, text)
        await self._save()

    def set_status(self, doing: str) -> None:
        """Say what the activity is doing, without adding to the log."""
        self._doing = one_line(redact(doing), 200)
        set_heartbeat_details(AgentProgress(doing=self._doing, log=self.last_page))

    async def run(
        self,
        sandbox: Sandbox,
        command: Command,
        *,
        name: str,
        label: str,
        shown: str | None = None,
        keep: int = 1 << 20,
    ) -> Finished:
        """Like `Sandbox.run`. `label` names the step, and `shown` is the command as it was written.

        Only stdout is logged, so the command should send its stderr there.
        """
        if shown is not None:
            self._doing = f"{label}: {shown}"
            await self.note(label, f"$ {shown}")
        lines, tail, count = Lines(), deque[str](maxlen=LAST_LINES), 0

        async def store(part: Output) -> None:
            nonlocal count
            for line in lines.feed(part.stdout, last=part.exit_code is not None):
                count += 1
                if count <= FIRST_LINES:
                    self._add(label, line)
                else:
                    tail.append(line)
            await self._save()

        done = await sandbox.run(command, name=name, keep=keep, on_output=store)
        if (omitted := count - FIRST_LINES - len(tail)) > 0:
            self._add(label, f"[{omitted:,} lines omitted]")
        for line in tail:
            self._add(label, line)
        await self._save()
        return done

    def _add(self, label: str, text: str) -> None:
        self._log.add(AgentEvent(kind="note", tool=label, text=cut(redact(text), _LONGEST_LINE)))

    async def _save(self) -> None:
        await self._log.save(now=True)
        self.set_status(self._doing)


class Lines:
    """Splits output into whole lines, so that no secret is split before it is redacted."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._rest = ""

    def feed(self, data: bytes, *, last: bool = False) -> list[str]:
        *lines, self._rest = _LINE_END.split(self._rest + self._decoder.decode(data, last))
        if len(self._rest) > _UNENDED_LINE:  # its middle would be cut from the log anyway
            self._rest = self._rest[: 4 * _LONGEST_LINE] + self._rest[-4 * _LONGEST_LINE :]
        return [*lines, self._rest.rstrip("\r")] if last and self._rest else lines
