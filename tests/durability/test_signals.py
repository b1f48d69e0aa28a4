"""Ctrl-C, SIGTERM, and the death of the server."""

import os
import signal

from temporalio.client import WorkflowExecutionStatus

from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.runtime.client.embedded_server import EmbeddedServer
from tests.durability.gated_run import (
    EACH_TURN_ONCE,
    GATED,
    assert_won_with_one_launch,
    holds_no_budget,
    kill,
    open_gates,
    workspace_in,
)
from tests.needs import until
from tests.runs import NEW_INTERPRETER, ROOT, leftovers, processes_with, team


async def test_ctrl_c_cancels_prints_the_outcome_and_leaves_nothing(home, gated, client):
    host = await gated.run(program=NEW_INTERPRETER)
    await workspace_in(home)
    await holds_no_budget(client, f"{gated.id}:s0")

    host.signal(signal.SIGINT)
    done = await host.done()

    assert (done.status, done.json["result"]["reason"]) == (1, "cancelled")
    assert [row["status"] for row in done.json["ledger"]] == ["cancelled"]
    assert done.json["result"]["spentTotal"]["tokens"] == gated.model.billed.model_dump()
    described = await client.get_workflow_handle(gated.id).describe()
    assert described.status == WorkflowExecutionStatus.CANCELED
    assert not leftovers(home)


async def test_sigterm_records_the_turn_in_flight_and_leaves_sandboxes_running(home, gated, client):
    gated.script = team([GATED, GATED])
    reply = gated.hold("coder", 0)  # of one worker, while the other's command runs
    host = await gated.worker(ROOT / "worker.py")
    run = await gated.submit(client)
    await workspace_in(home)
    await until(lambda: gated.asked["coder", 0] == 2)

    host.signal(signal.SIGTERM)
    await until(lambda: "draining" in host.err)
    reply.set()
    assert (await host.done()).status == 0
    assert processes_with(f"{home}/sandboxes/")

    open_gates(home)
    await gated.worker(ROOT / "worker.py")
    outcome = await run.result()
    assert [row["valid"] for row in outcome["ledger"]] == [True, True]
    assert gated.asked == EACH_TURN_ONCE | {("coder", 0): 2, ("coder", 1): 2}
    assert not outcome["result"]["spentTotal"]["estimated"]


async def test_a_run_outlives_the_server_and_then_the_server_and_its_host_together(gated):
    server = EmbeddedServer(Home(load_settings()))
    reply = gated.hold("lead", 0)
    host = await gated.run()
    await gated.asked_for("lead", 0)

    os.kill((await server.start()).pid, signal.SIGKILL)
    reply.set()
    await workspace_in(gated.home)
    await kill(host)
    os.kill((await server.start()).pid, signal.SIGKILL)
    open_gates(gated.home)
    done = await (await gated.run()).done()

    assert_won_with_one_launch(done.json)
    assert gated.asked == EACH_TURN_ONCE
