"""Each agent's messages and tool calls: from its turns, or from an agent CLI's log."""

import json
from collections import Counter, defaultdict
from collections.abc import AsyncIterator

from retinue.core.graph.models.profile import LOOP_HARNESS
from retinue.core.records.agent import AgentEvent as Line
from retinue.core.records.record import BlobRef
from retinue.journal import entries as e
from retinue.storage.agent_log import BlobSource, entries

_DROPPED = "by dropping old tool output."


class TranscriptReader:
    """Turns journal entries, fed in order, into transcript lines."""

    def __init__(self, blobs: BlobSource) -> None:
        self._blobs = blobs
        self._logged: Counter[str] = Counter()
        self._printed: Counter[tuple[str, str]] = Counter()
        self._untold: defaultdict[str, list[e.Result]] = defaultdict(list)
        self._in_loop: set[str] = set()

    async def lines(self, entry: e.Entry) -> AsyncIterator[Line]:
        who = entry.worker_id
        match entry:
            case e.Spawned() if entry.harness != LOOP_HARNESS:
                yield Line(kind="note", tool="user", text=entry.task)
            case e.Told():
                self._in_loop.add(who)
                self._untold.pop(who, None)
                for said in entry.messages:
                    if said.role == "tool":
                        yield Line(kind="result", tool=said.tool, text=said.text)
                    else:
                        yield Line(kind="note", tool=said.role, text=said.text)
            case e.Turn():
                async for line in self._turn(entry):
                    yield line
            case e.Compacted():
                sizes = f"from {entry.tokens_before:,} to {entry.tokens_after:,} tokens"
                how = f"with this summary:\n{entry.summary}" if entry.summary else _DROPPED
                yield Line(kind="note", tool="compacted", text=f"Shortened {sizes}, {how}")
            case e.Result() if who in self._in_loop:
                self._untold[who].append(entry)
            case e.Progress() | e.Settled() if entry.log:
                async for line in entries(self._blobs, entry.log, skip=self._logged[who]):
                    self._logged[who] += 1
                    yield line
            case e.Printed():
                step = (who, entry.step)
                async for line in entries(self._blobs, entry.log, skip=self._printed[step]):
                    self._printed[step] += 1
                    yield line
        if isinstance(entry, e.Settled | e.Ended):
            # The agent was stopped before these results were sent to the model.
            for result in self._untold.pop(who, ()):
                yield Line(kind="result", tool=result.tool, text=result.text)
        if isinstance(entry, e.Settled) and entry.reason:
            yield Line(kind="note", tool=entry.status, text=entry.reason)

    async def _turn(self, turn: e.Turn) -> AsyncIterator[Line]:
        text = turn.text
        if turn.message:
            text = str(json.loads(await self._blobs.get(turn.message)).get("content") or "")
        if turn.error:
            yield Line(kind="error", text=turn.error)
        elif text or not turn.calls:
            yield Line(kind="say" if turn.calls else "end", text=text)
        for call in turn.calls:
            yield Line(kind="call", tool=call.tool, text=await whole(call.arguments, self._blobs))


async def whole(text: str | BlobRef, blobs: BlobSource) -> str:
    return text if isinstance(text, str) else (await blobs.get(text)).decode(errors="replace")
