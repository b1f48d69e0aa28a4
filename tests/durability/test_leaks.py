"""On every way out the delegation itself deletes its sandbox, and the system shows no trace."""

import asyncio
import os
import signal

import pytest
from temporalio import activity

from benchmarks.chaos.leaks import find_leaks
from retinue import Host
from retinue.core.errors import RetinueError, Unavailable
from retinue.sandboxes.local import LocalProvider
from retinue.sandboxes.wrapper import ProviderWrapper
from retinue.testing import Reply
from tests.durability.gated_run import ANSWER, GATED, holds_no_budget, workspace_in
from tests.needs import until
from tests.repo.workspaces.repositories import repository
from tests.runs import graph, history_of, team

DAEMON = "setsid sleep 600 >&- 2>&- &"


class Watched(ProviderWrapper):
    def __init__(self, home):
        super().__init__(LocalProvider(home / "sandboxes" / "local"))
        self.home, self.made, self.deleted = home, set(), set()
        self.create_errors, self.delete_errors = [], []
        self.creating, self.may_create = asyncio.Event(), asyncio.Event()
        self.may_create.set()

    async def create(self, spec):
        self.creating.set()
        await self.may_create.wait()
        info = await super().create(spec)
        self.made.add(spec.key)
        if self.create_errors:
            raise self.create_errors.pop()
        return info

    async def delete(self, key):
        if self.delete_errors:
            raise self.delete_errors.pop()
        await super().delete(key)
        if activity.in_activity() and activity.info().activity_type == "delete_sandbox":
            self.deleted.add(key)

    def assert_nothing_is_left(self, count=1):
        assert len(self.made) == count
        assert self.deleted == self.made
        assert find_leaks(self.home, self.made) == {}


@pytest.fixture
def provider(home, monkeypatch):
    monkeypatch.setenv("RETINUE_SWEEP_SECONDS", "3600")
    return Watched(home)


@pytest.fixture
async def host(provider, gated):
    async with Host(backend=provider, providers={"openai": gated.model.endpoint}) as opened:
        yield opened


async def test_a_live_sandbox_shows_in_the_system_and_a_cancel_removes_it(host, provider, home):
    run = await host.start(graph())
    await workspace_in(home)
    (kinds,) = find_leaks(home, provider.made).values()
    assert kinds >= {"folder", "process", "mount"}

    await run.cancel()

    assert (await run.outcome()).result.reason == "cancelled"
    provider.assert_nothing_is_left()


async def test_a_win_leaves_neither_the_workers_sandbox_nor_the_checks(host, provider, gated):
    gated.script = team(f"{DAEMON} touch made")

    outcome = await host.run(graph(check={"command": f"{DAEMON} test -e made"}))

    assert outcome.result.kind == "winner"
    provider.assert_nothing_is_left(2)


async def test_a_worker_that_fails_leaves_nothing(host, provider, gated):
    gated.script = team(DAEMON)
    gated.at("coder", 1, lambda: Reply("The request was refused", status=400))

    assert (await host.run(graph())).result.reason == "all-children-down"
    provider.assert_nothing_is_left()


async def test_a_deadline_leaves_nothing(host, provider):
    outcome = await host.run(graph(perWorker={"deadlineMs": 1000}))

    assert "perWorker.deadlineMs" in outcome.ledger[0].reason
    provider.assert_nothing_is_left()


async def test_the_runs_deadline_leaves_nothing(host, provider):
    outcome = await host.run(graph(budget={"deadlineMs": 4000}))

    assert outcome.result.reason == "deadline"
    provider.assert_nothing_is_left(len(provider.made))  # none on a machine too slow to begin


async def test_a_terminated_run_leaves_nothing(host, provider, home, client):
    run = await host.start(graph())
    await workspace_in(home)

    await client.get_workflow_handle(run.id).terminate()
    await client.get_workflow_handle(f"{run.id}:s0").result()

    provider.assert_nothing_is_left()


async def test_a_cancel_during_create_waits_for_it_and_then_deletes(host, provider, client):
    provider.may_create.clear()
    run = await host.start(graph())
    await provider.creating.wait()

    async def cancel_is_handled():
        last, *earlier = reversed(await history_of(client, f"{run.id}:s0"))
        asked = any(
            e.HasField("workflow_execution_cancel_requested_event_attributes") for e in earlier
        )
        return asked and not last.HasField("workflow_task_scheduled_event_attributes")

    await run.cancel()
    await until(cancel_is_handled)
    provider.may_create.set()

    assert (await run.outcome()).result.reason == "cancelled"
    provider.assert_nothing_is_left()


@pytest.mark.parametrize(
    ("error", "status"), [(Unavailable("lost"), "done"), (RetinueError("lost for good"), "down")]
)
async def test_a_lost_create_reply_leaves_nothing(host, provider, gated, error, status):
    gated.script, provider.create_errors = team(ANSWER), [error]

    assert (await host.run(graph())).ledger[0].status == status
    provider.assert_nothing_is_left()


async def test_a_failing_delete_is_tried_again(host, provider, gated):
    gated.script, provider.delete_errors = team(ANSWER), [Unavailable("down"), OSError("down")]

    assert (await host.run(graph())).result.kind == "winner"
    provider.assert_nothing_is_left()


async def test_a_delete_that_fails_for_good_is_reported_and_left_to_the_sweep(
    host, provider, gated
):
    gated.script, provider.delete_errors = team(ANSWER), [RetinueError("refused")]

    outcome = await host.run(graph())

    assert outcome.result.kind == "winner"
    assert "left for the sweep: refused" in outcome.ledger[0].warnings[0]
    assert find_leaks(gated.home, provider.made) == {}


async def test_a_failing_setup_leaves_nothing(host, provider, tmp_path):
    workspace = {"repo": str(repository(tmp_path / "repo")), "setup": [f"{DAEMON} exit 3"]}

    outcome = await host.run(graph(workspace=workspace))

    assert "exited 3" in outcome.ledger[0].reason
    provider.assert_nothing_is_left()


def assert_down_with_its_spend_and_replaced(outcome, model):
    lost, second = outcome.ledger
    assert (lost.status, second.valid) == ("down", True)
    assert lost.spent.tokens.total > 0
    assert outcome.result.spent_total.tokens == model.billed


async def test_a_sandbox_that_vanishes_settles_down_and_the_lead_goes_on(host, provider, gated):
    gated.script = team(GATED, ANSWER)
    run = await host.start(graph())
    folder = (await workspace_in(gated.home)).parents[1]

    os.killpg(int((folder / "group").read_text()), signal.SIGKILL)

    assert_down_with_its_spend_and_replaced(await run.outcome(), gated.model)
    provider.assert_nothing_is_left(2)


async def test_the_run_clears_up_after_a_terminated_delegation(host, provider, gated, client):
    gated.script = team(GATED, ANSWER)
    run = await host.start(graph())
    await workspace_in(gated.home)
    await holds_no_budget(client, f"{run.id}:s0")

    await client.get_workflow_handle(f"{run.id}:s0").terminate()

    assert_down_with_its_spend_and_replaced(await run.outcome(), gated.model)
    assert find_leaks(gated.home, provider.made) == {}


async def test_a_turn_in_flight_at_a_terminate_is_counted_as_an_estimate(host, gated, client):
    gated.script = team("true", ANSWER)
    release = gated.hold("coder", 1)
    run = await host.start(graph())
    await gated.asked_for("coder", 1)

    await client.get_workflow_handle(f"{run.id}:s0").terminate()
    release.set()

    spent = (await run.outcome()).result.spent_total
    assert spent.estimated
    assert spent.tokens.total > gated.model.billed.total
