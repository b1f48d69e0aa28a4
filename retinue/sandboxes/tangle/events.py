"""A turn's server-sent events, as a transcript. The stream comes from the sandbox: untrusted."""

import json
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Mapping
from typing import Any, Literal

from retinue.core import sse
from retinue.core.errors import Unavailable
from retinue.core.json_values import at, text
from retinue.core.records.agent import AgentEvent
from retinue.core.redaction import redact

MAX_EVENT_BYTES = 32 << 20

_FAILED = {"error", "errored", "failed", "failure", "cancelled", "canceled", "timeout", "timed_out"}


async def events_in(chunks: AsyncIterable[bytes]) -> AsyncIterator[tuple[str, dict[str, Any]]]:
    async for raw in sse.split_events(chunks, _check_size):
        kind = sse.field(raw, b"event").decode(errors="replace")
        if event := _event(kind, sse.field(raw, b"data")):
            yield event


def _check_size(size: int) -> None:
    if size > MAX_EVENT_BYTES:
        raise Unavailable(f"an event from Tangle's agent is over {MAX_EVENT_BYTES >> 20} MiB")


def _event(kind: str, raw: bytes) -> tuple[str, dict[str, Any]] | None:
    try:
        data = json.loads(raw)
    except (ValueError, RecursionError):
        data = raw.decode(errors="replace").strip()
    if not isinstance(data, dict):
        return (kind, {"message": data}) if kind else None
    return kind or str(data.get("type")), data


class EventReader:
    """Turns stream events into transcript entries.

    Text comes as deltas or as growing parts. It is emitted once, when another event follows.
    """

    def __init__(self, model: str) -> None:
        self.over = False  # nothing more is worth hearing
        self.wrong_model = False
        self._model = model
        self._failure = ""
        self._finished = False
        self._reply = ""
        self._deltas = ""
        self._parts: dict[str, str] = {}
        self._told: set[str] = set()

    @property
    def verdict(self) -> AgentEvent | None:
        """A failure is final, whatever follows it."""
        if self._failure:
            return _entry("error", self._failure)
        return _entry("end", self._reply) if self._finished else None

    def read(self, kind: str, data: Mapping[str, Any]) -> Iterator[AgentEvent]:
        self._check_model(at(data, "effectiveBackend", "model"))
        part = data.get("part")
        match kind, at(part, "type"):
            case "token", _:
                self._deltas += text(data.get("delta") or data.get("value"))
            case "message.part.updated", "text":
                if (name := f"say {at(part, 'id')}") not in self._told or not at(part, "id"):
                    self._parts[name] = text(at(part, "text"))
            case "message.part.updated", "tool":
                yield from self._tool(part)
            case "warning", _:
                yield _entry("note", data.get("message") or data)
            case "error", _:
                self._failure = self._failure or _reason(data) or "the agent failed"
            case "result" | "final" | "done", _:
                yield from self.flush()
                self._finish(data)
                self.over |= kind == "done"

    def flush(self) -> Iterator[AgentEvent]:
        for said in filter(None, self._parts.values() or [self._deltas]):
            self._reply = self._reply if self._finished else said
            yield _entry("say", said)
        self._told.update(self._parts)
        self._parts, self._deltas = {}, ""

    def _tool(self, part: Any) -> Iterator[AgentEvent]:
        call, state = at(part, "callID") or at(part, "id"), at(part, "state")
        status = text(at(state, "status"))
        halves = []
        if status != "pending":  # while it is, its input is still being written
            halves.append(_entry("call", at(state, "input"), at(part, "tool")))
        if status == "completed" or status in _FAILED:
            outcome = at(state, "error") or at(state, "output")
            halves.append(_entry("result", outcome, at(part, "tool")))
        for half in halves:
            if (name := f"{half.kind} {call}") not in self._told:
                self._told.add(name)
                yield from self.flush()
                yield half

    def _finish(self, data: Mapping[str, Any]) -> None:
        status = text(data.get("status") or at(data, "outcome", "type")).lower()
        if data.get("success") is False or status in _FAILED:
            why = _reason(data) or f"the agent's turn ended as {status or 'failed'}"
            self._failure = self._failure or why
        self._reply = text(data.get("finalText")) or self._reply
        self._finished = True

    def _check_model(self, served: Any) -> None:
        if isinstance(served, str) and served and _bare(served) != _bare(self._model):
            self._failure = f"Tangle ran the model {served} in place of {self._model}"
            self.wrong_model = self.over = True


def _bare(model: str) -> str:
    return model.rpartition("/")[2].lower()


def _reason(data: Mapping[str, Any]) -> str:
    error = data.get("error") or at(data, "outcome", "error") or data
    if not isinstance(error, dict):
        return text(error)
    return ": ".join(text(error[field]) for field in ("code", "message") if error.get(field))


def _entry(
    kind: Literal["say", "call", "result", "note", "error", "end"], value: Any, tool: Any = None
) -> AgentEvent:
    return AgentEvent(kind=kind, text=redact(text(value)), tool=redact(text(tool)) or None)
