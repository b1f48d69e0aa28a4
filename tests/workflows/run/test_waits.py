"""What a night brings: no host for a long time, no credit, and more runs than a host can take."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from starlette.requests import Request
from starlette.responses import Response

from retinue import Host, open_run
from retinue.activities import COLLECT_PATCH, COMPACT_CONVERSATION, MODEL_TURN, WAIT_FOR_PLACE
from retinue.core.backlog.plan import parse_input
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.model import CompactResult, ModelTurnResult
from retinue.host import notifier
from retinue.models import access
from retinue.runtime.launcher import RunLauncher
from retinue.runtime.options import HostOptions
from retinue.serving import listen, serving
from retinue.testing import Reply, ScriptedModel
from tests.durability.test_background import waiting
from tests.fake_activities import HOST, TURN, reply
from tests.flow_runs import agent
from tests.needs import until
from tests.runs import history_of, unique


@asynccontextmanager
async def webhook(monkeypatch, answer=None):
    """Sets `notify_url`, and gives the list of what is posted there."""
    posted, listener = [], listen()

    async def app(scope, receive, send):
        posted.append(await Request(scope, receive).json())
        await (await answer() if answer else Response())(scope, receive, send)

    url = f"http://127.0.0.1:{listener.getsockname()[1]}/hooks/private-part"
    monkeypatch.setenv("RETINUE_NOTIFY_URL", url)
    async with serving(app, listener):
        yield posted


async def forever(args):
    await asyncio.Event().wait()


async def test_time_with_no_host_counts_only_against_a_single_runs_deadline(fakes, monkeypatch):
    monkeypatch.setenv("RETINUE_DRAIN_SECONDS", "0.01")
    fakes[MODEL_TURN], limit, name = forever, {"deadlineMs": 12_000}, unique()
    graphs = {
        f"{name}-run": fakes.graph(budget=limit),
        f"{name}-worker": fakes.graph(budget={"maxTokens": 99_000}, perWorker=limit),
    }
    items = [{"id": "a", "task": "Do a."}]
    given = parse_input(
        {"graph": fakes.graph(budget=limit, perWorker=limit), "items": items, "retries": 0}
    )
    async with RunLauncher(HostOptions.of(HOST)) as host:
        await host.start_batch(given, name)
        await asyncio.gather(*(host.start(graph, run_id) for run_id, graph in graphs.items()))
        await until(lambda: len(fakes.inputs(MODEL_TURN)) == 3)

    await asyncio.sleep(12.1)
    fakes[MODEL_TURN] = lambda args: reply("Done.")
    async with RunLauncher(HostOptions.of(HOST)) as host:
        run, worker, batch = await asyncio.gather(
            *(host.run(graph, run_id, None) for run_id, graph in graphs.items()),
            host.run_batch(given, name),
        )

    assert (run.result.reason, worker.result.kind) == ("deadline", "winner")
    assert [item.status for item in batch.items] == ["landed"]


async def test_an_item_that_is_hosted_still_has_its_deadline(fakes):
    fakes[MODEL_TURN] = forever

    outcome = await fakes.batch(["a"], fakes.graph(budget={"deadlineMs": 1000}), retries=0)

    assert outcome.items[0].status == "failed"
    assert "the deadline of 1 s passed" in outcome.items[0].reason


async def test_a_batch_waits_for_credit_says_so_once_and_goes_on(fakes, monkeypatch, client):
    monkeypatch.setattr(access, "FIRST_PAUSE", 0.2)
    monkeypatch.setattr(access, "LONGEST_PAUSE", 0.2)
    del fakes[MODEL_TURN]
    credit, name = [1], unique()

    def script(request):
        credit[0] -= 1
        return "My secret plan." if credit[0] >= 0 else Reply("Top up your account", status=402)

    async with ScriptedModel(script) as model, webhook(monkeypatch) as posted:
        graph = fakes.graph(budget={"deadlineMs": 10_000}, perWorker={"deadlineMs": 10_000})
        options = {"batch_id": name, "retries": 0, "providers": {"openai": model.endpoint}}
        batch = asyncio.create_task(fakes.batch(["a", "b", "c"], graph, **options))
        said = await until(lambda: waiting(name, "waiting"))
        await asyncio.sleep(10.1)
        credit[0] = 100
        outcome = await batch

    assert "waiting for credit at openai" in said.message
    assert "Top up your account" in said.message
    assert [item.status for item in outcome.items] == ["landed"] * 3
    (told,) = [each for each in posted if each["event"] == "waits-for-credit"]
    assert told["text"].startswith(f"{name} is waiting for credit at openai")
    assert posted[-1]["text"].startswith(f"The batch {name} has ended: 3 landed")
    assert "secret plan" not in str(posted)
    assert "private-part" not in str(await history_of(client, f"{name}.b"))


async def test_a_gate_and_the_end_are_notified(fakes, monkeypatch):
    gate = {"id": "ship", "question": "Ship the secret plan?", "choices": ["yes", "no"]}
    edges = [
        {"kind": "routes", "from": "coder", "to": "ship"},
        {"kind": "routes", "from": "ship", "to": {"finish": "done"}},
    ]
    graph, name = fakes.graph([agent("coder")], *edges, gates=[gate]), unique()
    async with webhook(monkeypatch) as posted:
        running = asyncio.create_task(fakes.run(graph, run_id=name))
        await until(lambda: posted or (running.done() and running.result()))
        await (await open_run(name)).decide("ship", "yes")
        await running

    assert [(each["event"], each["id"]) for each in posted] == [
        ("needs-person", name),
        ("ended", name),
    ]
    assert "the gate ship" in posted[0]["text"]
    assert "secret plan" not in str(posted)


async def test_a_webhook_that_fails_or_hangs_does_no_harm(fakes, monkeypatch, capfd):
    monkeypatch.setattr(notifier, "SECONDS", 1)

    async def answer():
        return Response(status_code=500) if len(posted) == 1 else await forever(None)

    async with webhook(monkeypatch, answer) as posted:
        outcome = await fakes.run()

    assert outcome.result.kind == "winner"
    logged = "".join(capfd.readouterr())
    assert "was not delivered" in logged
    assert "private-part" not in logged


async def test_runs_beyond_a_hosts_limit_wait_their_turn(fakes, monkeypatch):
    monkeypatch.setenv("RETINUE_MAX_RUNS", "1")
    begun = []

    async def turn(args):
        begun.append(len(begun) - len(fakes.inputs(COLLECT_PATCH)))
        await until(lambda: len(fakes.inputs(WAIT_FOR_PLACE)) >= 2)
        return reply("Done.")

    fakes[MODEL_TURN] = turn
    async with Host(**HOST) as host:
        outcomes = await asyncio.gather(*(host.run(fakes.graph()) for _ in range(3)))

    assert [outcome.result.kind for outcome in outcomes] == ["winner"] * 3
    assert begun == [0, 0, 0]  # how many others were at work


async def test_a_batch_does_not_keep_its_items_from_their_turn(fakes, monkeypatch):
    monkeypatch.setenv("RETINUE_MAX_RUNS", "1")
    monkeypatch.setattr("retinue.host.run_queue.IDLE_SECONDS", 0.2)

    assert (await fakes.batch(["a", "b"])).succeeded


@pytest.mark.parametrize(("empty", "status"), [(3, "done"), (4, "down")])
async def test_an_empty_summary_is_asked_for_again(fakes, empty, status):
    long, short = (SavedConversation(harness="cli-base", tokens=each) for each in (9000, 100))
    overflow = ModelTurnResult(error="too long", overflow=True, spend=TURN)
    unfinished = reply("").model_copy(update={"unfinished": "empty", "conversation": long})
    turns, summaries = iter([unfinished, overflow, reply("Done.")]), []

    def compact(args):
        if not args.summarize:
            return CompactResult(conversation=long, tokens_before=9000)
        summaries.append(args)
        if len(summaries) <= empty:
            return CompactResult(tokens_before=9000, error="empty", was_empty=True, spend=TURN)
        return CompactResult(conversation=short, tokens_before=9000, spend=TURN)

    fakes[MODEL_TURN], fakes[COMPACT_CONVERSATION] = lambda args: next(turns), compact

    (row,) = (await fakes.run()).ledger

    assert (row.status, len(summaries)) == (status, 4)
    assert row.spent.tokens.total == (7 if status == "done" else 6) * TURN.tokens.total
