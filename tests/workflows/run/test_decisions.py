"""What a run decides, with fake activities."""

import asyncio

import pytest
from temporalio import activity

from retinue.activities import (
    CHECK_COMMAND,
    COLLECT_PATCH,
    CREATE_SANDBOX,
    DELETE_SANDBOX,
    MODEL_TURN,
)
from retinue.core.errors import RetinueError
from retinue.core.payloads.model import ModelTurnResult
from retinue.core.records.ids import run_of
from tests.fake_activities import TURN


@pytest.mark.parametrize("passes", [True, False])
async def test_the_check_decides_in_a_sandbox_that_no_agent_has_touched(fakes, passes):
    fakes.passes = lambda command, files: passes

    outcome = await fakes.run()

    assert outcome.result.kind == ("winner" if passes else "no-winner")
    assert outcome.result.spent_total.tokens == TURN.tokens
    [worked], [checked] = fakes.inputs(COLLECT_PATCH), fakes.inputs(CHECK_COMMAND)
    assert worked.box.info.key != checked.box.info.key


async def test_a_worker_whose_model_fails_is_charged_and_not_checked(fakes):
    fakes[MODEL_TURN] = lambda args: ModelTurnResult(error="the model refused", spend=TURN)

    outcome = await fakes.run()

    assert outcome.result.kind == "no-winner"
    assert "the model refused" in outcome.ledger[0].reason
    assert outcome.result.spent_total.tokens == TURN.tokens
    assert fakes.inputs(COLLECT_PATCH)
    assert not fakes.inputs(CHECK_COMMAND)


async def test_a_check_that_cannot_run_makes_no_winner(fakes, monkeypatch):
    monkeypatch.setattr("retinue.workflows.checks.judge.WAIT_FOR_VERDICT", 0)

    def fail(args):
        raise RetinueError("the sandbox is gone")

    fakes[CHECK_COMMAND] = fail

    outcome = await fakes.run()

    assert outcome.result.kind == "no-winner"
    assert "the sandbox is gone" in outcome.result.detail


async def test_a_worker_stops_when_its_run_is_terminated(fakes, client):
    workers = []

    async def turn(args):
        workers.append(client.get_workflow_handle(name := activity.info().workflow_id))
        await client.get_workflow_handle(run_of(name)).terminate()
        await asyncio.Event().wait()

    fakes[MODEL_TURN] = turn

    assert (await fakes.run()).result.reason == "cancelled"
    assert (await workers[0].result())["status"] == "cancelled"
    # Temporal repeats the deletion if an event arrives while the worker's workflow is completing.
    (created,) = fakes.inputs(CREATE_SANDBOX)
    assert {each.key for each in fakes.inputs(DELETE_SANDBOX)} == {created.claim.key}
