"""A host that is frozen, or only busy."""

import asyncio
import signal
from types import SimpleNamespace
from unittest.mock import AsyncMock

import psutil
import pytest
from temporalio.testing import ActivityEnvironment

from retinue.host.agents import monitor
from retinue.runtime import interceptor
from retinue.sandboxes.daemon.folder import Folder
from retinue.sandboxes.local import LocalProvider
from retinue.sandboxes.protocol import SandboxSpec
from retinue.testing import Reply
from tests.durability.gated_run import (
    ANSWER,
    EACH_TURN_ONCE,
    assert_won_with_one_launch,
    open_gates,
    workspace_in,
)
from tests.needs import until
from tests.runs import graph, history_of, leftovers, team

pytestmark = pytest.mark.usefixtures("home")

BUSY = """
import pathlib, signal, time
from retinue import serve

def block_the_loop(*_):
    time.sleep(5)  # longer than Temporal waits for a heartbeat
    pathlib.Path("free").touch()

signal.signal(signal.SIGUSR1, block_the_loop)
serve()
"""
FREEZES_IN_CREATE = """
import os, signal
from retinue.cli import main
from retinue.sandboxes.local import LocalProvider

create = LocalProvider.create

async def create_late(self, spec):
    os.kill(os.getpid(), signal.SIGSTOP)
    return await create(self, spec)

LocalProvider.create = create_late
main()
"""


async def test_a_host_that_wakes_beside_its_successor_launches_nothing_again(gated):
    frozen = await gated.run()
    await workspace_in(gated.home)
    frozen.signal(signal.SIGSTOP)
    open_gates(gated.home)
    last_turn = gated.hold("lead", 1)
    successor = await gated.run()
    await gated.asked_for("lead", 1)

    frozen.signal(signal.SIGCONT)
    last_turn.set()

    outcomes = [(await host.done()).json for host in (frozen, successor)]
    assert outcomes[0] == outcomes[1]
    assert_won_with_one_launch(outcomes[0])
    assert gated.asked == EACH_TURN_ONCE


async def test_a_host_that_wakes_does_not_retry_a_turn_that_is_recorded_by_now(gated, client):
    frozen = await gated.worker()

    def freeze():
        frozen.signal(signal.SIGSTOP)
        return Reply("Try again", status=429, headers={"Retry-After": "0"})

    gated.script = lambda request: "Finished."
    gated.at("lead", 0, freeze)
    run = await gated.submit(client)
    await gated.asked_for("lead", 0)
    await gated.worker()
    await run.result()

    frozen.signal(signal.SIGCONT)
    await until(lambda: "pausing a step" in frozen.err or gated.asked["lead", 0] > 2)

    assert gated.asked == {("lead", 0): 2}


async def test_a_host_that_wakes_in_a_create_removes_the_sandbox_that_it_made_too_late(
    gated, monkeypatch
):
    monkeypatch.setenv("RETINUE_SWEEP_SECONDS", "3600")
    gated.script = team(ANSWER)
    file, program = gated.cli.write("graph.json", graph()), ["-c", FREEZES_IN_CREATE]
    frozen = await gated.retinue("run", file, "--id", gated.id, "--json", program=program)
    await until(lambda: psutil.Process(frozen.process.pid).status() == psutil.STATUS_STOPPED)
    assert_won_with_one_launch((await (await gated.run()).done()).json)

    frozen.signal(signal.SIGCONT)

    assert (await frozen.done()).status == 0
    assert not leftovers(gated.home)


async def test_a_create_that_has_moved_to_another_host_ends_before_its_step_does():
    began, raise_if_stopped, made = asyncio.Event(), asyncio.Event(), []

    async def create():
        began.set()
        await raise_if_stopped.wait()
        made.append("sandbox")

    environment = ActivityEnvironment()
    step = asyncio.create_task(environment.run(interceptor._shielded, create()))
    await began.wait()
    environment.cancel()
    asyncio.get_running_loop().call_soon(raise_if_stopped.set)

    with pytest.raises(asyncio.CancelledError):
        await step
    assert made == ["sandbox"]


async def test_a_busy_host_beside_an_idle_one_repeats_no_paid_call(gated, client):
    gated.script = team(ANSWER)
    reply = gated.hold("lead", 0)
    busy = await gated.worker(gated.cli.write("busy.py", BUSY))
    run = await gated.submit(client)
    await gated.asked_for("lead", 0)
    await gated.worker()

    busy.signal(signal.SIGUSR1)
    await until((gated.cli.folder / "free").exists)
    reply.set()

    assert_won_with_one_launch(await run.result())
    assert gated.asked == EACH_TURN_ONCE
    events = await history_of(client, gated.id)
    assert max(event.activity_task_started_event_attributes.attempt for event in events) == 1


async def test_a_sandboxs_lock_in_a_frozen_hand_stops_neither_attaching_nor_deleting(home):
    provider, spec = LocalProvider(home / "sandboxes" / "local"), SandboxSpec(key="rt-locked")
    made = await provider.create(spec)
    (path,) = home.glob("sandboxes/local/*")
    folder = Folder(spec.key, path)
    await until(folder.has_supervisor)

    async with folder.locked():
        assert await provider.create(spec) == made
        await provider.delete(spec.key)

    assert not leftovers(home)


async def test_the_time_that_a_host_slept_does_not_count_as_its_agents_silence(monkeypatch):
    clock = SimpleNamespace(now=1000.0, time=lambda: clock.now)
    host = SimpleNamespace(blobs=None, agent_idle=50)
    monkeypatch.setattr(monitor, "time", clock)
    monkeypatch.setattr(monitor, "current_host", lambda: host)
    watch = monitor.AgentMonitor(SimpleNamespace(quiet_since=AsyncMock(return_value=0.0)), log=None)

    hangs = []
    for seconds in (20, 3600, 20, 20):
        clock.now += seconds
        hangs.append(await watch.hangs())

    assert hangs == [False, False, False, True]
