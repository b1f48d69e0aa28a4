"""A run that an earlier release began can be finished by this one, with the same effects."""

import pytest
from temporalio import workflow

from retinue.workflows.lead import driver as lead_module
from retinue.workflows.run.graph_run import GraphRun
from retinue.workflows.sandbox.owned import OwnedSandbox
from retinue.workflows.team import launcher
from retinue.workflows.worker.delegation import Delegation
from tests.replay.comparison import differences_in
from tests.replay.stored import replayed_file, replayed_files


async def changed_paths(name):
    found = await differences_in(replayed_file(name))
    return [line.partition(": ")[0] for line in found]


@pytest.mark.parametrize("file", replayed_files(), ids=lambda f: f"{f.parent.name}/{f.name}")
async def test_a_stored_history_replays(file):
    found = await differences_in(file)
    assert not found, "\n".join([*found, "If only a wording changed, list it in rewordings.py."])


async def test_a_change_to_a_workflows_steps_is_caught(monkeypatch):
    settle = Delegation._settle

    async def changed(self):
        await workflow.sleep(1)
        return await settle(self)

    monkeypatch.setattr(Delegation, "_settle", changed)
    with pytest.raises(workflow.NondeterminismError):
        await changed_paths("winner+s0")


async def test_a_change_to_the_choice_of_a_winner_is_caught(monkeypatch):
    choose_winner = lead_module.choose_winner
    monkeypatch.setattr(
        lead_module, "choose_winner", lambda winner, *rest: choose_winner(None, *rest)
    )

    paths = await changed_paths("winner")

    assert "/result/value/result/kind" in paths
    assert "/memo 2/summary/result" in paths


async def test_a_change_to_a_job_is_caught_in_an_input_of_the_old_form(monkeypatch):
    monkeypatch.setattr(
        launcher, "with_origin", lambda job, *_: job.replacing(task=job.task.with_notice("More."))
    )
    assert "/child 1/input/0/job/task/text" in await changed_paths("winner")


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("shared-queue+s0", "/activity 2/input/0/claim/key"),
        ("winner+s0", "/local input 2/input/0/claim/key"),
    ],
    ids=["activity", "local activity"],
)
async def test_a_change_to_the_sandbox_key_is_caught(name, path, monkeypatch):
    init = OwnedSandbox.__init__

    def changed(self, *arguments, **options):
        init(self, *arguments, **options)
        self._key += "-changed"

    monkeypatch.setattr(OwnedSandbox, "__init__", changed)
    assert path in await changed_paths(name)


async def test_a_change_to_the_input_of_the_next_execution_is_caught(monkeypatch):
    next_input = GraphRun.next_input

    def changed(self):
        self.state.began += 1
        return next_input(self)

    monkeypatch.setattr(GraphRun, "next_input", changed)
    assert "/continue as new/input/1/began" in await changed_paths("continued")
