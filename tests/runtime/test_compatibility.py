"""Several hosts on one queue."""

import asyncio
import signal
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

import pytest
from structlog.testing import capture_logs
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import (
    AddSearchAttributesRequest,
    RemoveSearchAttributesRequest,
)
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError

from retinue import Host
from retinue.core.records.record import BlobRef
from retinue.runtime.client.waiting import pollers_of
from retinue.storage.blobs import open_store
from retinue.testing import Call, Reply, ScriptedModel
from tests.needs import until
from tests.runs import graph, history_of, is_lead, leftovers, shell_worker, spawn, team, unique
from tests.runtime.hosts import ANSWER, worker
from tests.storage.blobs.conftest import (
    bucket,  # noqa: F401
    server,  # noqa: F401
)

pytestmark = pytest.mark.usefixtures("home")

SECRET = "one-secret-for-the-whole-fleet"


def start(client, queue, data):
    patience = timedelta(seconds=3)
    return client.start_workflow(
        "GraphRun", data, id=unique(), task_queue=queue, task_timeout=patience
    )


def slots(home):
    return list(home.glob("seats/*"))


async def test_two_hosts_share_the_work_and_the_run_outlives_one(cli, client, bucket, home):  # noqa: F811
    queue, homes = unique("queue"), [cli.folder / "doomed", home]
    killed, at_work = asyncio.Event(), set()

    async def script(request):
        if is_lead(request):
            both, mending = ["echo one", "echo two"], f"seq 30000 > numbers; {ANSWER}"
            return team(both, mending)(request)
        if request.turn == 0:
            at_work.add(request.task)
            await killed.wait()
        return shell_worker(request)

    fleet = {
        "RETINUE_SECRET": SECRET,
        "RETINUE_BLOBS": bucket,
        "RETINUE_MAX_SANDBOXES": "1",
        "RETINUE_MACHINE_TIMEOUT_SECONDS": "6",
    }
    async with ScriptedModel(script) as model:
        doomed, survivor = await asyncio.gather(
            *(worker(cli, model, queue, RETINUE_HOME=str(each), **fleet) for each in homes)
        )
        run = await start(client, queue, graph(workspace={"setup": ["true"]}))
        await until(lambda: len(at_work) == 2)
        assert [len(slots(each)) for each in homes] == [1, 1]
        doomed.signal(signal.SIGKILL)
        await doomed.done()
        killed.set()
        outcome = await run.result()
        # The machine comes back when nothing needs it, and clears up after itself.
        await worker(cli, model, queue, RETINUE_HOME=str(homes[0]), **fleet)
        await until(lambda: not leftovers(homes[0]))

    rows = sorted(outcome["ledger"], key=lambda row: (row["status"], row["valid"]))
    assert [(row["status"], row["valid"]) for row in rows] == [
        ("done", False),
        ("done", True),
        ("down", False),
    ]
    assert "machine is lost" in rows[2]["reason"]
    assert rows[2]["failure"]["kind"] == "sandbox-lost"
    patch = await open_store(bucket).get(BlobRef(**outcome["result"]["out"]["patch"]))
    assert b"+30000\n" in patch
    assert "differs" not in survivor.err
    assert not any((each / "blobs").exists() for each in homes)


@pytest.fixture
def join(client, tmp_path_factory, monkeypatch):
    """Opens a host with a home of its own, on this test's queue, secret and store."""
    queue, store = unique("queue"), tmp_path_factory.mktemp("store")

    @asynccontextmanager
    async def joined(model, tools, **env):
        home, before = tmp_path_factory.mktemp("machine"), await pollers_of(client, queue)
        usual = {"RETINUE_HOME": home, "RETINUE_SECRET": SECRET, "RETINUE_BLOBS": store}
        for name, value in (usual | env).items():
            monkeypatch.setenv(name, str(value))

        async def seen():
            return len(await pollers_of(client, queue)) > len(before)

        async with Host(task_queue=queue, tools=tools, providers={"openai": model.endpoint}):
            await until(seen)
            yield
        assert not leftovers(home)

    joined.queue = queue
    return joined


@pytest.mark.parametrize("odd", ["tools", "secret", "store"])
async def test_an_odd_host_says_so_and_runs_beside_it_are_whole(
    odd, join, client, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "retinue.runtime.compatibility._HANDOFF_SECONDS", 120
    )  # however slow this machine is
    charged = []

    def charging(host):
        def charge() -> str:
            """Charge the card."""
            charged.append(host)
            return "ANSWER=42"

        return [charge]

    def coder(request):
        return request.results[0] if request.turn else Reply(calls=[Call("charge", {})])

    env = {"secret": {"RETINUE_SECRET": SECRET[::-1]}, "store": {"RETINUE_BLOBS": tmp_path}}
    async with ScriptedModel(team("charge", worker=coder)) as model, join(model, charging("usual")):
        with capture_logs() as logs:
            async with join(model, [] if odd == "tools" else charging("odd"), **env.get(odd, {})):
                runs = [await start(client, join.queue, graph(tools=["charge"])) for _ in range(4)]
                outcomes = [await run.result() for run in runs]

    assert [outcome["result"]["kind"] for outcome in outcomes] == ["winner"] * 4
    assert charged == ["usual"] * 4
    assert len(model.requests) == 4 * 4
    assert not any(outcome["result"]["spentTotal"]["estimated"] for outcome in outcomes)
    said = [entry["event"] for entry in logs]
    assert any(f"differs from another on its queue in: {odd}." in line for line in said)
    assert "this host cannot serve the run" in said


async def test_a_graph_that_no_host_of_a_mixed_queue_can_run_still_fails(join, client, monkeypatch):
    def extra() -> None:
        """Something else."""

    monkeypatch.setattr("retinue.runtime.compatibility._HANDOFF_SECONDS", 0.3)
    async with ScriptedModel(team()) as model, join(model, [extra]), join(model, []):
        run = await start(client, join.queue, graph(tools=["refund"]))
        with pytest.raises(WorkflowFailureError) as failed:
            await run.result()

    assert failed.value.cause.type == "InvalidGraph"
    assert "refund" in failed.value.cause.message


@pytest.mark.parametrize("shared", [False, True])
async def test_work_beyond_the_limit_waits_and_a_cancel_frees_its_place(
    shared, client, home, monkeypatch
):
    monkeypatch.setenv("RETINUE_MAX_SANDBOXES", "1")
    go, counts = asyncio.Event(), []

    async def script(request):
        if is_lead(request):
            return "Finished." if request.turn else Reply(calls=[spawn("Answer.")])
        counts.append(len(list(home.glob("sandboxes/local/*rt-*"))))
        await go.wait()
        return "ANSWER=42"

    async def waits(run):
        with suppress(RPCError):
            described = await client.get_workflow_handle(f"{run.id}:s0").describe()
            pending = described.raw_description.pending_activities
            return any(each.activity_type.name == "await_seat" for each in pending)
        return False

    async with (
        ScriptedModel(script) as model,
        Host(task_queue=unique() if shared else None, providers={"openai": model.endpoint}) as host,
    ):
        first = await host.start(graph())
        await until(lambda: counts)
        second, impatient = await host.start(graph()), await host.start(graph())
        await until(lambda: waits(second))
        await until(lambda: waits(impatient))
        await impatient.cancel()
        cancelled = await impatient.outcome()
        assert len(slots(home)) == 1
        go.set()
        outcomes = [await first.outcome(), await second.outcome()]

    assert [row.status for row in cancelled.ledger] == ["cancelled"]
    assert [outcome.result.kind for outcome in outcomes] == ["winner", "winner"]
    assert counts == [1, 1]
    assert slots(home) == []


async def test_runs_go_without_search_attributes_until_the_namespace_has_them(client, monkeypatch):
    name = unique("full")
    await client.workflow_service.register_namespace(
        RegisterNamespaceRequest(
            namespace=name, workflow_execution_retention_period=timedelta(days=1)
        )
    )
    theirs = Client(client.service_client, namespace=name)
    # A SQL store has three columns for doubles. With these taken, the server refuses ours.
    taken = dict.fromkeys(["One", "Two", "Three"], IndexedValueType.INDEXED_VALUE_TYPE_DOUBLE)

    async def filled():
        with suppress(RPCError):
            request = AddSearchAttributesRequest(namespace=name, search_attributes=taken)
            return await client.operator_service.add_search_attributes(request) is not None
        return False

    await until(filled)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", name)
    monkeypatch.setenv("RETINUE_SWEEP_SECONDS", "0.2")

    async def sets_attributes():
        outcome = await host.run(graph())
        assert outcome.result.kind == "winner"
        events = await history_of(theirs, outcome.run_id)
        upserts = (each.upsert_workflow_search_attributes_event_attributes for each in events)
        return any("RetinueGraph" in each.search_attributes.indexed_fields for each in upserts)

    async with (
        ScriptedModel(team(ANSWER)) as model,
        Host(providers={"openai": model.endpoint}) as host,
    ):
        assert not await sets_attributes()
        await client.operator_service.remove_search_attributes(
            RemoveSearchAttributesRequest(namespace=name, search_attributes=["One"])
        )
        await client.operator_service.add_search_attributes(
            AddSearchAttributesRequest(
                namespace=name, search_attributes={"RetinueUsd": taken["One"]}
            )
        )
        await until(sets_attributes)
