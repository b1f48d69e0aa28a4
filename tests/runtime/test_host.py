"""`Host`, as a program that embeds it uses it."""

import asyncio
import gc
import json
import weakref
from contextlib import suppress

import pytest
from temporalio.client import WorkflowExecutionStatus

from retinue import BadInput, Host, Unavailable, run_graph
from retinue.runtime.client import run_handle
from retinue.testing import ScriptedModel
from tests.needs import until
from tests.runs import graph, is_lead, leftovers, reaching, team, unique
from tests.runtime.hosts import ANSWER, worker

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
async def model():
    async with ScriptedModel(team(ANSWER)) as scripted:
        yield scripted


@pytest.fixture
async def stuck():
    """A model whose coder never answers."""

    async def script(request):
        return team("wait")(request) if is_lead(request) else await asyncio.Event().wait()

    async with ScriptedModel(script) as scripted:
        yield scripted


def host_of(model):
    return Host(providers={"openai": model.endpoint})


async def test_runs_at_once_each_get_their_own_function_check(model):
    graphs = [graph(check=lambda output, n=n: n % 2 == 0) for n in range(6)]
    async with host_of(model) as host:
        outcomes = await asyncio.gather(*map(host.run, graphs))

    assert [outcome.result.kind for outcome in outcomes] == ["winner", "no-winner"] * 3
    assert len({outcome.run_id for outcome in outcomes}) == 6


async def test_a_host_opens_once_at_a_time_and_again_after_that(model):
    host = host_of(model)
    for _ in range(2):
        with pytest.raises(BadInput, match="not open"):
            await host.run(graph())
        async with host:
            with pytest.raises(BadInput, match="already open"):
                await host.__aenter__()
            assert (await host.run(graph())).result.kind == "winner"


@pytest.mark.parametrize("refused", [False, True])
async def test_a_function_check_is_let_go_after_a_bare_start(refused, model):
    def check(output):
        return True

    def gone():
        gc.collect()
        return kept() is None

    kept = weakref.ref(check)
    async with host_of(model) as host:
        with suppress(BadInput):
            run = await host.start(graph(check=check, tools=["refund"] * refused))
            await run.outcome()
        del check
        await until(gone)

    assert len(model.requests) == (0 if refused else 4)


async def test_a_refused_second_start_leaves_the_first_runs_check_alone():
    go = asyncio.Event()

    async def script(request):
        await go.wait()
        return team(ANSWER)(request)

    async with ScriptedModel(script) as model, host_of(model) as host:
        run = await host.start(graph(check=lambda output: True))
        with pytest.raises(BadInput, match="another graph"):
            await host.start(graph(check=lambda output: False, tools=["x"]), run_id=run.id)
        go.set()
        assert (await run.outcome()).result.kind == "winner"


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"tool": []}, 'no argument "tool". Did you mean "tools"'),
        ({"tools": print}, '"tools" must be a list of functions'),
        ({"tools": "refund"}, '"tools" must be a list of functions'),
        ({"checks": [7]}, '"checks" must be a list of functions'),
        ({"backend": 7}, '"backend" must be'),
        ({"backend": "lokal"}, 'did you mean "local"'),
        ({"providers": ["openai"]}, '"providers" must be'),
        ({"providers": {"mine": {"url": "sk-pasted"}}}, 'the provider "mine" is not valid'),
        ({"task_queue": ""}, '"task_queue" must be'),
        ({"codec": "team:Codec"}, '"codec" must be'),
    ],
)
async def test_a_bad_argument_is_named(arguments, named):
    with pytest.raises(BadInput, match=named) as refusal:
        await run_graph(graph(), **arguments)
    assert "sk-pasted" not in str(refusal.value)


async def test_cancelling_the_wait_cancels_the_run_and_deletes_its_sandbox(stuck, client, home):
    run_id = unique()
    async with host_of(stuck) as host:
        waiting = asyncio.create_task(host.run(graph(), run_id=run_id))
        await until(lambda: len(stuck.requests) == 2)
        assert leftovers(home)
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting
        assert not leftovers(home)

    described = await client.get_workflow_handle(run_id).describe()
    assert described.status == WorkflowExecutionStatus.CANCELED


async def test_a_cancel_that_crosses_the_start_leaves_no_run_open(stuck, client, monkeypatch):
    run_id, start_run = unique(), run_handle.start_run

    async def crossed(*arguments):
        await start_run(*arguments)
        waiting.cancel()
        await asyncio.sleep(0)

    monkeypatch.setattr(run_handle, "start_run", crossed)
    async with host_of(stuck) as host:
        waiting = asyncio.create_task(host.run(graph(), run_id=run_id))
        await asyncio.wait([waiting])

    described = await client.get_workflow_handle(run_id).describe()
    assert (waiting.cancelled(), described.status) == (True, WorkflowExecutionStatus.CANCELED)


async def test_closing_ends_the_wait_and_the_next_host_goes_on(stuck, model, monkeypatch):
    monkeypatch.setenv("RETINUE_DRAIN_SECONDS", "0.1")
    run_id = unique()
    async with host_of(stuck) as host:
        waiting = asyncio.create_task(host.run(graph(), run_id=run_id))
        await until(lambda: len(stuck.requests) == 2)
    with pytest.raises(Unavailable, match="waits for the next host"):
        await waiting

    async with host_of(model) as host:
        outcome = await host.run(graph(), run_id=run_id)

    assert [(row.status, row.valid) for row in outcome.ledger] == [("done", False)]


async def test_a_program_that_embeds_a_run_keeps_its_stdout(cli, model):
    source = f"import asyncio, retinue; asyncio.run(retinue.run_graph({graph()!r}))"
    done = await cli(source, program=("-c",), env=reaching(model))

    assert (done.status, done.out) == (0, "")
    assert "sandbox created" in [json.loads(line)["event"] for line in done.err.splitlines()]


async def test_a_programs_own_log_configuration_stands(cli, model):
    source = (
        "import logging, sys, retinue, structlog\n"
        "logging.basicConfig(format='%(message)s (mine)', level=logging.INFO)\n"
        "structlog.configure(processors=[lambda _, __, said: said['event'] + '!'],\n"
        "    logger_factory=structlog.stdlib.LoggerFactory())\n"
        "retinue.serve()"
    )
    host = await worker(cli, model, unique("queue"), source, program=("-c",))

    assert "host is ready! (mine)\n" in host.err
