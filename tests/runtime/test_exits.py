"""A program that fails or exits around a run ends promptly, and cancels the run."""

import asyncio

import pytest
from temporalio.client import WorkflowExecutionStatus

from retinue.testing import ScriptedModel
from tests.repo.workspaces.repositories import repository
from tests.runs import graph, leftovers, reaching, team, unique

PROGRAM = """
import asyncio, json, signal, sys
from pathlib import Path
from retinue import Host, run_batch, run_graph

call, ending, run_id = sys.argv[1:]
graph = json.loads(Path("graph.json").read_text())
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))

async def other_task():
    while not any(Path("{home}").glob("sandboxes/*/*/files/workspace/began")):
        await asyncio.sleep(0.05)
    if ending == "raise":
        raise ValueError("the other task failed")
    asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGTERM)

async def main():
    if call == "Host.run":
        async with Host() as host:
            await asyncio.gather(host.run(graph, run_id=run_id), other_task())
    elif call == "run_batch":
        items = [dict(id="one", task="Wait.")]
        await asyncio.gather(run_batch(graph, items, batch_id=run_id), other_task())
    else:
        await asyncio.gather(run_graph(graph, run_id=run_id), other_task())

asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("call", "ending"),
    [("run_graph", "raise"), ("Host.run", "raise"), ("Host.run", "exit"), ("run_batch", "exit")],
)
async def test_the_program_exits_with_its_run_cancelled(call, ending, home, cli, client, tmp_path):
    workspace = {"repo": str(repository(tmp_path / "repo"))}
    check = {"command": "true", "onBase": "skip"}
    cli.write("graph.json", graph(workspace=workspace, check=check))
    program, run_id = [cli.write("main.py", PROGRAM.format(home=home))], unique()
    async with ScriptedModel(team("touch began; sleep 600")) as model, asyncio.timeout(100):
        done = await cli(call, ending, run_id, program=program, env=reaching(model))

    assert done.status == (1 if ending == "raise" else 7), done.err
    assert done.err.count("Traceback") == (ending == "raise"), done.err
    status = (await client.get_workflow_handle(run_id).describe()).status
    assert status == WorkflowExecutionStatus.CANCELED
    assert not leftovers(home)
