"""A sandbox's one agent turn: start it or find it, and follow it across broken connections."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import quote

import httpx

from retinue.core.errors import BadInput
from retinue.core.records.agent import AgentEvent, AgentTask
from retinue.core.records.spend import PricedModel, Spend
from retinue.sandboxes.tangle.api import Api, Refused
from retinue.sandboxes.tangle.bodies import run_body
from retinue.sandboxes.tangle.events import EventReader, events_in
from retinue.sandboxes.tangle.usage import TurnUsage

RECONNECT_SECONDS = 1.0

_EVENTS = "retinueEventsPath"  # added to a session: where its events can be read again
_ENDED = {"completed", "failed", "cancelled"}
_UNKNOWN_END = AgentEvent(
    kind="error", text="Tangle's stream ended without saying how the agent's turn ended"
)


class AgentTurn:
    """One agent turn.

    Each connection replays it from the start, and only new events are yielded.
    """

    def __init__(
        self,
        api: Api,
        runtime: Callable[[], Awaitable[str]],
        key: str,
        harness: str,
        model: PricedModel,
        job: AgentTask,
    ) -> None:
        self._api, self._runtime, self._model, self._job = api, runtime, model, job
        # As session, turn and execution id, so that Tangle can see a repeat by any of them.
        self._id = str(uuid.uuid5(uuid.NAMESPACE_URL, f"retinue:{key}"))
        self._body = run_body(self._id, harness, job)
        self._entries: list[AgentEvent] = []
        self._spend: Spend | None = None
        self._transcript, self._meter = EventReader(job.model), TurnUsage(model)

    async def follow(self) -> AsyncGenerator[AgentEvent | Spend]:
        started = False
        while True:
            runtime = await self._runtime()
            session = await self._session(runtime)
            if session is None and started:
                break
            started = True
            # Read before the stream opens, so that the stream of an ended turn is known to be
            # complete.
            ended = self._transcript.verdict or str((session or {}).get("status")) in _ENDED
            response = await self._open(runtime, session)
            with suppress(httpx.RequestError):
                async with aclosing(response), aclosing(self._news(response)) as news:
                    async for item in news:
                        yield item
                if ended or self._transcript.over:
                    break
            await asyncio.sleep(RECONNECT_SECONDS)
        if self._transcript.wrong_model:
            await cancel(self._api, runtime)
        for item in self._ending():
            yield item

    def _ending(self) -> Iterator[AgentEvent | Spend]:
        for entry in self._transcript.flush():
            self._entries.append(entry)
            yield entry
        verdict = self._transcript.verdict or _UNKNOWN_END
        if self._spend is None:
            yield self._meter.estimate(self._job, self._entries)
        elif verdict.kind == "error" and not self._meter.is_final:
            yield self._spend.model_copy(update={"estimated": True})
        yield verdict

    async def _session(self, runtime: str) -> dict[str, Any] | None:
        """From the route that Tangle's SDK uses, or else from the one in its reference."""
        for prefix in f"{runtime}/agents", "":
            try:
                session = await self._api.call("GET", f"{prefix}/sessions/{self._id}")
            except Refused as refusal:
                if refusal.status != 404:
                    raise
                continue
            if not prefix:
                return session | {_EVENTS: f"/sessions/{self._id}/events"}
            if execution := session.get("latestExecutionId"):
                session[_EVENTS] = f"{prefix}/run/{quote(str(execution), safe='')}/events"
            return session
        return None

    async def _open(self, runtime: str, session: dict[str, Any] | None) -> httpx.Response:
        headers = {"Accept": "text/event-stream"}
        if session and _EVENTS in session:
            return await self._api.send("GET", session[_EVENTS], headers=headers, stream=True)
        headers["X-Execution-Id"] = self._id
        path = f"{runtime}/agents/run/stream"
        try:
            return await self._api.send("POST", path, headers=headers, json=self._body, stream=True)
        except BadInput as refusal:
            # Tangle documents `detach` only for its SDK, which may act on it without sending it.
            if "detach" not in str(refusal) or not self._body.pop("detach", False):
                raise
        return await self._open(runtime, session)

    async def _news(self, response: httpx.Response) -> AsyncGenerator[AgentEvent | Spend]:
        self._transcript = transcript = EventReader(self._job.model)
        self._meter = TurnUsage(self._model)
        told = 0
        async for kind, data in events_in(response.aiter_bytes()):
            for entry in transcript.read(kind, data):
                told += 1
                if told > len(self._entries):
                    self._entries.append(entry)
                    yield entry
            self._meter.read(kind, data)
            spend = self._meter.total()
            if spend and _is_later(spend, self._spend, final=transcript.verdict is not None):
                self._spend = spend
                yield spend
            if transcript.over:
                return


def _is_later(spend: Spend, last: Spend | None, *, final: bool) -> bool:
    """At the end, the same tokens may come again with their real cost."""
    if last is None or spend.tokens.total > last.tokens.total:
        return True
    return final and spend.tokens.total == last.tokens.total and spend != last


async def cancel(api: Api, runtime: str) -> None:
    try:
        await api.send("POST", f"{runtime}/agents/run/cancel", json={})
    except Refused as refusal:
        if refusal.status not in (404, 409):  # no turn runs
            raise
