"""A flow that waits for a person."""

import asyncio

import pytest

from retinue import BadInput, Host
from retinue.testing import ScriptedModel
from tests.core.graph.flow_samples import choice, route
from tests.flow_runs import agent, command, edges_of, flow, in_turn, requests_of
from tests.runs import leftovers, unique

pytestmark = pytest.mark.usefixtures("home")

GATE = {"id": "release", "question": "May this go out?", "choices": ["ship", "revise"]}


async def opened(run, visit):
    async for entry in run.follow():
        if entry.kind == "gate" and entry.gate.visit == visit:
            return entry.gate
    raise AssertionError(await run.outcome())


async def test_a_gate_shows_the_merged_changes_outlasts_its_host_and_records_who_decided(
    cli, home, client, monkeypatch
):
    monkeypatch.setenv("RETINUE_HISTORY_EVENTS", "1")  # it continues as new at every chance
    data = flow(
        [agent("editor"), command("code", "echo 1 > a.txt"), command("docs", "seq 2 | tee b.txt")],
        route("editor", ["code", "docs"]),
        route(["code", "docs"], "release"),
        choice("release", "ship", {"finish": "shipped"}),
        choice("release", "revise", "editor", maxTraversals=1, continuity="resume"),
        gates=[GATE],
    )
    run_id = unique()
    async with ScriptedModel(in_turn(editor=["Planned.", "Nothing to change."])) as model:
        async with Host(providers={"openai": model.endpoint}) as host:
            gate = await opened(await host.start(data, run_id=run_id), 1)
            details = await client.get_workflow_handle(run_id).query("__temporal_workflow_metadata")
        assert "Waits for a decision at the gate `release`" in details.current_details
        assert not leftovers(home)

        shown, logs, wrong = await asyncio.gather(
            cli("show", run_id),
            cli("logs", run_id, "s2"),
            cli("decide", run_id, "release", "shipp"),
        )
        assert all(text in shown.out for text in ("May this go out?", "added b.txt (+2 -0)"))
        assert "[command] $ seq 2 | tee b.txt\n[command] 1\n[command] 2" in logs.out
        assert f"retinue decide {run_id} release revise" in shown.out
        assert (wrong.status, 'Did you mean "ship"?' in wrong.err) == (2, True)

        async with Host(providers={"openai": model.endpoint}) as host:
            run = await host.start(data, run_id=run_id)
            options = ("--comment", "Shorter, please.", "--by", "ana")
            assert (await cli("decide", run_id, "release", "revise", *options)).status == 0
            assert (await opened(run, 2),) == await run.gates()
            with pytest.raises(BadInput, match=r"\(visit 1\) waits"):
                await run.decide("release", "ship", visit=1)
            update = {"gate": "release", "choice": "ship", "by": "bo"}
            await client.get_workflow_handle(run_id).execute_update("decide", update)
            outcome = await run.outcome()

    *_, earlier, message = requests_of(model, "editor")[1].messages
    assert (earlier.text, "Shorter, please." in message.text) == ("Planned.", True)
    assert outcome.result.out.patch == gate.patch
    assert outcome.result.out.content == '{"release": {"choice": "ship", "by": "bo"}}'
    assert [row.decision.by for row in outcome.ledger if row.decision] == ["ana", "bo"]
    assert edges_of(outcome)[3:6] == [
        "routes:code+docs#1->release",
        "gate:release",
        "routes:release#2->editor",
    ]
    assert outcome.result.spent_total.iterations == 6


async def test_a_cancel_ends_a_flow_that_waits_at_a_gate():
    data = flow(
        [command("code", "true")],
        route("code", "release"),
        route("release", {"finish": "decided"}),
        gates=[GATE],
    )
    async with Host() as host:
        run = await host.start(data)
        await opened(run, 1)
        await run.cancel()
        outcome = await run.outcome()
        assert (outcome.result.reason, await run.gates()) == ("cancelled", ())
        assert outcome.ledger[-1].outcome == "unpropagated"
