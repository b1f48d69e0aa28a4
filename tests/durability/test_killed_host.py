"""SIGKILL of the host, and each way to go on after it."""

import json

import pytest

from retinue.runtime.client.waiting import pollers_of
from retinue.testing import Reply
from tests.durability.gated_run import (
    ANSWER,
    EACH_TURN_ONCE,
    assert_won_with_one_launch,
    holds_no_budget,
    kill,
    open_gates,
    workspace_in,
)
from tests.needs import until
from tests.runs import graph, history_of, pending_work, team

pytestmark = pytest.mark.usefixtures("home")


async def test_a_second_run_only_follows_until_the_first_dies_and_then_attaches(gated, client):
    first = await gated.run()
    await workspace_in(gated.home)
    await holds_no_budget(client, f"{gated.id}:s0")
    second = await gated.run()
    await until(lambda: "another process hosts this run" in second.err)
    described = await client.get_workflow_handle(gated.id).describe()
    pollers = await pollers_of(client, described.task_queue)
    assert {each.partition("@")[0] for each in pollers} == {str(first.process.pid)}

    await kill(first)
    await until(lambda: attempt_of(client, f"{gated.id}:s0", second))
    open_gates(gated.home)

    done = await second.done()
    assert done.status == 0
    assert_won_with_one_launch(done.json)
    assert gated.asked == EACH_TURN_ONCE
    assert not done.json["result"]["spentTotal"]["estimated"]


async def attempt_of(client, workflow_id, host):
    return any(
        each.last_worker_identity.startswith(f"{host.process.pid}@")
        for each in await pending_work(client, workflow_id)
    )


async def test_resume_takes_up_a_command_that_finished_while_no_host_was_up(gated):
    host = await gated.run()
    workspace = await workspace_in(gated.home)
    await kill(host)
    open_gates(gated.home)
    await until((workspace / "finished").exists)

    done = await (await gated.retinue("resume", gated.id, "--json")).done()

    assert_won_with_one_launch(done.json)
    assert gated.asked == EACH_TURN_ONCE


async def test_resume_without_an_id_takes_up_every_run_that_lost_its_host(gated):
    ids = [f"{gated.id}-a", f"{gated.id}-b"]
    hosts = [await gated.run(run_id=each) for each in ids]
    await workspace_in(gated.home, count=2)
    for host in hosts:
        await kill(host)
    open_gates(gated.home)

    done = await (await gated.retinue("resume", "--json")).done()

    first, end = json.JSONDecoder().raw_decode(done.out)
    outcomes = [first, json.loads(done.out[end:])]
    assert sorted(outcome["runId"] for outcome in outcomes) == ids
    for outcome in outcomes:
        assert_won_with_one_launch(outcome)


async def test_a_restarted_worker_goes_on_and_charges_the_lost_turn_as_an_estimate(gated, client):
    gated.script = team(ANSWER)
    gated.hold("coder", 1)
    host = await gated.worker()
    run = await gated.submit(client)
    await gated.asked_for("coder", 1)
    await kill(host)

    await gated.worker()
    outcome = await run.result()

    assert_won_with_one_launch(outcome)
    assert gated.asked == EACH_TURN_ONCE | {("coder", 1): 2}
    spent = outcome["result"]["spentTotal"]
    assert spent["estimated"]
    assert spent["tokens"]["input"] > gated.model.billed.input
    assert spent["tokens"]["output"] == gated.model.billed.output


async def test_a_turn_that_is_lost_after_a_wait_for_credit_is_charged_too(gated):
    gated.script = team(ANSWER)

    def refuse_once():
        gated.hold("coder", 1)
        return Reply("Top up your account", status=402)

    gated.at("coder", 1, refuse_once)
    host = await gated.run()
    await until(lambda: gated.asked["coder", 1] == 2)
    await kill(host)

    done = await (await gated.run()).done()

    assert_won_with_one_launch(done.json)
    assert done.json["result"]["spentTotal"]["estimated"]


async def test_the_deadline_does_not_move_on_restart(gated, client):
    gated.hold("lead", 0)
    host = await gated.run(graph(budget={"deadlineMs": 5000}))
    await gated.asked_for("lead", 0)
    await kill(host)

    async def timers(kind):
        return [e for e in await history_of(client, gated.id) if e.HasField(kind)]

    await until(lambda: timers("timer_fired_event_attributes"))
    done = await (await gated.run()).done()

    assert (done.status, done.json["result"]["reason"]) == (1, "deadline")
    assert done.json["ledger"] == []
    labels = [e.user_metadata.summary.data for e in await timers("timer_started_event_attributes")]
    assert labels == [b'"deadline"', b'"No winner: deadline"']
