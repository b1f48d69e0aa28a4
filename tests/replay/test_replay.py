"""A run that an earlier release began can be finished by this one."""

import gzip

import pytest
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from retinue.runtime.polling import WORKFLOWS
from retinue.runtime.sdk import data_converter
from retinue.workflows.delegation import Delegation
from tests.replay.record import HISTORIES, kinds

STORED = sorted(HISTORIES.glob("*/*.json.gz"))


def history_in(file):
    workflow_id = file.name.removesuffix(".json.gz").replace("+", ":")
    return WorkflowHistory.from_json(workflow_id, gzip.decompress(file.read_bytes()).decode())


async def replay(history):
    await Replayer(workflows=WORKFLOWS, data_converter=data_converter()).replay_workflow(history)


def test_every_kind_of_run_has_a_stored_history():
    assert set(kinds()) <= {history_in(file).workflow_id for file in STORED}


@pytest.mark.parametrize("file", STORED, ids=lambda file: f"{file.parent.name}/{file.name}")
async def test_a_stored_history_replays(file):
    await replay(history_in(file))


async def test_a_change_to_a_workflows_steps_is_caught(monkeypatch):
    settle = Delegation._settle

    async def changed(self):
        await workflow.sleep(1)
        return await settle(self)

    monkeypatch.setattr(Delegation, "_settle", changed)
    with pytest.raises(workflow.NondeterminismError):
        await replay(history_in(next(file for file in STORED if file.name == "winner+s0.json.gz")))
