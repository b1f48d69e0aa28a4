"""The journal, read from the real server."""

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from retinue import Host, Unavailable, open_run, tool
from retinue.journal.view import View
from retinue.testing import Call, Reply, ScriptedModel
from tests.needs import until
from tests.runs import ANSWER, graph, run_scripted, team, unique

pytestmark = pytest.mark.usefixtures("home")


@tool(approval=True)
def pay(amount: int) -> str:
    """Pay."""
    return "paid"


async def test_following_gives_what_reading_gives_and_folds_to_the_outcome():
    async with (
        ScriptedModel(team(["echo 41", ANSWER, "refused"])) as model,
        Host(providers={"openai": model.endpoint}) as host,
    ):
        run = await host.start(graph(edge={"maxTraversals": 2}))
        # Progress comes from the heartbeats of a slow step, and is not in history.
        followed = [entry async for entry in run.follow() if entry.kind != "progress"]
        outcome = await run.outcome()

    journal = await run.journal()
    assert sorted(map(repr, followed)) == sorted(map(repr, journal))
    kinds = [e.kind for e in journal if e.worker_id == f"{run.id}:s1" and e.kind != "step"]
    turn = ["told", "turn", "spent"]
    assert kinds == ["spawned", *turn, "call", "result", *turn, "checked", "settled"]
    assert journal[-1].outcome == outcome
    # Without its last entry, the view has to work these out for itself.
    unfinished = View(run.id, journal[:-1])
    assert (unfinished.ledger, unfinished.spent) == (outcome.ledger, outcome.result.spent_total)


async def test_with_no_host_approvals_are_known_and_a_terminated_run_keeps_its_ledger(client):
    def worker(request):
        return Reply(calls=[Call("pay", {"amount": 5})]) if "pay" in request.task else "41"

    queue = unique("queue")
    async with ScriptedModel(team("guess", "pay", worker=worker)) as model:
        options = {"tools": [pay], "providers": {"openai": model.endpoint}, "task_queue": queue}
        async with Host(**options) as host:
            run = await host.start(graph(tools=["pay"]))
            asked = await until(run.approvals)
            assert asked == (await run.status()).approvals

        run = await open_run(run.id)
        assert await run.approvals() == asked
        await client.get_workflow_handle(run.id).terminate(reason="enough")
        outcome = await run.outcome()
        async with Host(**options):  # which deletes the sandbox
            await client.get_workflow_handle(f"{run.id}:s1").result()

    assert await run.approvals() == ()
    assert outcome.result.detail == "the run was terminated: enough"
    assert [(row.traversal, row.status) for row in outcome.ledger] == [
        (1, "done"),
        (2, "cancelled"),
    ]
    spent = outcome.result.spent_total
    assert (spent.tokens, spent.iterations) == (model.billed, 2)


class Reversing(PayloadCodec):
    async def encode(self, payloads):
        kind = {"encoding": b"binary/reversed"}
        return [Payload(metadata=kind, data=each.SerializeToString()[::-1]) for each in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(each.data[::-1]) for each in payloads]


async def test_the_journal_is_read_through_the_codec(monkeypatch):
    outcome, _ = await run_scripted(team(ANSWER), graph(), codec=Reversing())

    with pytest.raises(Unavailable, match="RETINUE_CODEC"):
        await (await open_run(outcome.run_id)).journal()
    monkeypatch.setenv("RETINUE_CODEC", f"{__name__}:Reversing")
    journal = await (await open_run(outcome.run_id)).journal()
    assert [entry.valid for entry in journal if entry.kind == "checked"] == [True]
    assert journal[-1].outcome == outcome


async def test_a_run_that_was_no_graph_has_a_journal_that_says_why(client):
    run_id, queue = unique(), unique("queue")
    async with Host(task_queue=queue):
        await client.start_workflow("GraphRun", {"nodes": 1}, id=run_id, task_queue=queue)
        *_, ended = [entry async for entry in (await open_run(run_id)).follow()]

    assert (ended.state, ended.outcome) == ("failed", None)
    assert "nodes" in ended.detail
