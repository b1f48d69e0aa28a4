"""Time spent waiting for Temporal or for the model server loses no work."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from temporalio.activity import ActivityCancellationDetails
from temporalio.testing import ActivityEnvironment

from retinue.host import deduplication
from retinue.host.agents import monitor


@pytest.mark.parametrize(("temporal_is_up", "calls"), [(False, 1), (True, 2)])
async def test_a_paid_call_outlives_its_attempt_while_temporal_is_down(
    temporal_is_up, calls, monkeypatch
):
    began, checks, answered = asyncio.Queue(), asyncio.Queue(), asyncio.Event()

    async def call():
        began.put_nowait(asyncio.current_task())
        await answered.wait()

    async def server_answers():
        checks.put_nowait(None)
        return temporal_is_up

    monkeypatch.setattr(deduplication, "_ORPHANED", 1)
    heartbeater = SimpleNamespace(stalled_since=lambda _: False, server_answers=server_answers)
    deduplicator, first = deduplication.AttemptDeduplicator(heartbeater), ActivityEnvironment()
    attempt = asyncio.create_task(first.run(deduplicator.run, call))
    work = await began.get()
    first.cancel(ActivityCancellationDetails(timed_out=True))
    await asyncio.gather(attempt, checks.get(), return_exceptions=True)
    answered.set()
    await asyncio.wait([work])

    await ActivityEnvironment().run(deduplicator.run, call)

    assert 1 + began.qsize() == calls


async def test_no_paid_call_is_repeated_while_its_retry_waits_behind_other_retries(monkeypatch):
    made, checks, answered = [], asyncio.Queue(), asyncio.Event()
    monkeypatch.setattr(deduplication, "_KEPT", 1)
    monkeypatch.setattr(deduplication, "_ORPHANED", 1)
    server = SimpleNamespace(stalled_since=lambda _: False, server_answers=AsyncMock())
    deduplicator = deduplication.AttemptDeduplicator(server)
    has_backlog = deduplicator._has_backlog
    deduplicator._has_backlog = lambda: checks.put_nowait(None) or has_backlog()

    def attempt(name):
        async def call():
            made.append(name)
            if name == "slow":
                await answered.wait()

        environment = ActivityEnvironment()
        environment.info = replace(environment.info, activity_id=name)
        return environment, asyncio.create_task(environment.run(deduplicator.run, call))

    environment, slow = attempt("slow")
    for name in ("a", "a", "b", "c"):
        await attempt(name)[1]
    checks = asyncio.Queue()
    environment.cancel(ActivityCancellationDetails(timed_out=True))
    await asyncio.gather(slow, checks.get(), return_exceptions=True)
    answered.set()
    for name in ("slow", "b"):
        await attempt(name)[1]

    assert sorted(made) == ["a", "b", "c", "slow"]


async def test_an_agent_with_an_open_model_call_is_not_idle(monkeypatch):
    clock, statuses = SimpleNamespace(now=1000.0, time=lambda: clock.now), ["waiting"] * 5
    monkeypatch.setattr(monitor, "time", clock)
    monkeypatch.setattr(monitor, "current_host", lambda: SimpleNamespace(agent_idle=30))
    session = SimpleNamespace(quiet_since=AsyncMock(return_value=0.0))
    watch = monitor.AgentMonitor(session, None, lambda: statuses.pop() if statuses else None)

    hangs = []
    for _ in range(7):
        clock.now += 20
        hangs.append(await watch.hangs())

    assert hangs == [False] * 6 + [True]
