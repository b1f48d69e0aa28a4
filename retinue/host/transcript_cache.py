"""The conversations of runs that release 0.1.0 started, which exist only in their histories.

Newer runs store theirs as pages: see `conversations.py`.
"""

import json
import time
from dataclasses import dataclass, field

from temporalio.client import Client

from retinue.core.payloads.model import ConversationInput, Message
from retinue.core.payloads.tools import ToolSchema
from retinue.core.records.record import BlobRef
from retinue.storage.blobs.store import BlobStore

_KEPT = 256  # beyond this many, one that has been idle for a minute is dropped
_IDLE = 60


@dataclass
class Transcript:
    """An agent loop's tools and messages so far, by turn."""

    tools: tuple[ToolSchema, ...] = ()
    turns: list[list[Message]] = field(default_factory=list)
    used: float = 0

    @property
    def messages(self) -> list[Message]:
        return [message for turn in self.turns for message in turn]

    async def add(self, args: ConversationInput, blobs: BlobStore) -> None:
        new = [json.loads(await blobs.get(m)) if isinstance(m, BlobRef) else m for m in args.new]
        self.turns[args.turn :] = [new]
        self.tools = self.tools or args.tools


class TranscriptCache:
    """Keeps transcripts in memory, and rebuilds a missing one from history."""

    def __init__(self) -> None:
        self._by_run: dict[str, Transcript] = {}

    async def through(
        self,
        args: ConversationInput,
        client: Client,
        blobs: BlobStore,
        workflow_id: str,
        run_id: str,
    ) -> Transcript:
        """The transcript up to and including `args`, read from history as far as it is missing."""
        transcript = self._by_run.pop(run_id, None) or Transcript()
        if len(transcript.turns) < args.turn:
            for earlier in (await _turns(client, workflow_id, run_id))[
                len(transcript.turns) : args.turn
            ]:
                await transcript.add(earlier, blobs)
        await transcript.add(args, blobs)
        transcript.used = time.monotonic()
        self._by_run[run_id] = transcript
        self._trim()
        return transcript

    def forget(self, run_id: str) -> None:
        self._by_run.pop(run_id, None)

    def _trim(self) -> None:
        while len(self._by_run) > _KEPT:
            run_id, oldest = next(iter(self._by_run.items()))
            if time.monotonic() - oldest.used < _IDLE:
                break
            del self._by_run[run_id]


async def _turns(client: Client, workflow_id: str, run_id: str) -> list[ConversationInput]:
    turns: dict[int, ConversationInput] = {}  # a turn that a wrong host declined is scheduled twice
    async for event in client.get_workflow_handle(
        workflow_id, run_id=run_id
    ).fetch_history_events():
        scheduled = event.activity_task_scheduled_event_attributes
        if scheduled.activity_type.name == "model_turn":
            (args,) = await client.data_converter.decode(
                scheduled.input.payloads, [ConversationInput]
            )
            turns[args.turn] = args
    return list(turns.values())
