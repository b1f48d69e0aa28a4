"""Hosts run workflows outside the SDK's sandbox, for speed. Here they are replayed inside it."""

import pytest
from temporalio.worker import Replayer
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from retinue.runtime.client.converter import data_converter
from tests.replay.outputs import REPLAYED
from tests.replay.stored import read_history, replayed_file

# The workflows are imported again inside the sandbox, which refuses clocks, chance and I/O.
_PURE = ("core", "activities")
# That import is slow, so only these are replayed. They cover each workflow and each kind of agent.
_SAMPLE = (
    *("race", "cli-lead", "cli-tools+s0", "report+s1"),
    *("background", "flow", "batch.a", "graph-check", "continued@2"),
    *("install-junit+s0", "compaction+s0", "continued-cli+s1"),
    *("bot", "bot#1"),
)


@pytest.mark.parametrize("file", [replayed_file(name) for name in _SAMPLE], ids=_SAMPLE)
async def test_workflow_code_calls_nothing_that_the_sdk_forbids(file):
    modules = (f"retinue.{name}" for name in _PURE)
    runner = SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules(*modules))
    replayer = Replayer(
        workflows=REPLAYED, data_converter=data_converter(), unsandboxed_workflow_runner=runner
    )

    result = await replayer.replay_workflow(read_history(file), raise_on_replay_failure=False)

    assert result.replay_failure is None
