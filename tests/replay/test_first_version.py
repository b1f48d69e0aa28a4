"""Histories of version 1 are no longer replayed, but their journals still read whole."""

from types import SimpleNamespace

import pytest
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionResponse

from retinue.journal import reading
from retinue.journal.view import View
from retinue.runtime.client.converter import data_converter
from tests.replay.outputs import recorded_outputs, replayed_outputs
from tests.replay.stored import HISTORIES, read_history

RUNS = [
    file
    for folder in ("169e134", "399fc85")
    for file in sorted((HISTORIES / folder).glob("*.json.gz"))
    if "+" not in file.name
]


def client_with(folder):
    """What the journal needs of a client, answered from the files of a folder."""

    def handle(workflow_id, run_id=None):
        async def fetch_history(**_):
            return read_history(folder / f"{workflow_id.replace(':', '+')}.json.gz")

        async def describe(**_):
            return SimpleNamespace(
                run_id="only",
                raw_info=SimpleNamespace(first_run_id="only"),
                raw_description=DescribeWorkflowExecutionResponse(),
            )

        return SimpleNamespace(id=workflow_id, fetch_history=fetch_history, describe=describe)

    return SimpleNamespace(data_converter=data_converter(), get_workflow_handle=handle)


@pytest.mark.parametrize("file", RUNS, ids=lambda file: file.name)
async def test_the_journal_has_every_worker_and_the_outcome(file):
    history = read_history(file)
    run_id = history.workflow_id

    view = View(run_id, await reading.read(client_with(file.parent), run_id))

    assert view.ended
    assert len(view.workers) == len(list(file.parent.glob(f"{run_id}+s*")))
    if recorded := recorded_outputs(history).get("result", {}).get("value"):
        assert view.outcome.result.kind == recorded["result"]["kind"]
        assert len(view.outcome.ledger) == len(recorded["ledger"])


@pytest.mark.parametrize("name", ["winner", "winner+s0"])
async def test_a_host_does_not_go_on_with_one(name):
    with pytest.raises(RuntimeError, match="migrates it"):
        await replayed_outputs(read_history(HISTORIES / "169e134" / f"{name}.json.gz"))
