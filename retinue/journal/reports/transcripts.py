"""An agent's transcript and its commands' output, cut to fit a page."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from retinue.core.records.agent import AgentEvent
from retinue.core.records.text import cut
from retinue.journal import entries as e
from retinue.journal.reports.text import Excerpt, clean
from retinue.journal.transcript import TranscriptReader
from retinue.storage.agent_log import BlobSource
from retinue.storage.blobs.store import BlobMissing

_LONGEST_MESSAGE = 8_000
_MESSAGE_OVERHEAD = 60


@dataclass
class TranscriptExcerpt:
    """The parts of an agent's messages and command output that a report shows."""

    messages: Excerpt[AgentEvent]
    check: Excerpt[str]
    setup: Excerpt[str]  # the output of install and setup commands
    incomplete: bool = False  # the blob store lacks a part


async def read_transcript(
    entries: Iterable[e.Entry], blobs: BlobSource, room: int
) -> TranscriptExcerpt:
    """`entries` are one agent's. The result has at most about `room` characters."""
    found = TranscriptExcerpt(Excerpt(room * 6 // 10), Excerpt(room * 3 // 10), Excerpt(room // 10))
    reader, longest = TranscriptReader(blobs), min(max(room // 10, 300), _LONGEST_MESSAGE)
    for entry in entries:
        try:
            async for line in reader.lines(entry):
                text = _arguments(line.text) if line.kind == "call" else line.text
                text = cut(clean(text), longest)
                if isinstance(entry, e.Printed):
                    (found.check if line.tool == "check" else found.setup).add(text, len(text) + 1)
                elif not (isinstance(entry, e.Settled) and line.tool == entry.status):
                    message = line.model_copy(update={"text": text.strip("\n")})
                    found.messages.add(message, len(text) + _MESSAGE_OVERHEAD)
        except BlobMissing:
            found.incomplete = True
    return found


def _arguments(text: str) -> str:
    """A tool call's JSON arguments, with their strings unescaped."""
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(text), dict):
            if isinstance(arguments.get("command"), str) and len(arguments) == 1:
                return str(arguments["command"])
            return "\n".join(
                f"{name}: {value if isinstance(value, str) else json.dumps(value)}"
                for name, value in arguments.items()
            )
    return text
