"""The real OpenCode: through a crash, and when it hangs or lingers."""

from dataclasses import replace

import pytest

from retinue import Host, run_graph
from retinue.harnesses.opencode import OpenCode
from tests.durability.stage import (
    ANSWER,
    EACH_TURN_ONCE,
    assert_won_with_one_launch,
    kill,
    open_gates,
    workspace_in,
)
from tests.needs import until
from tests.runs import graph, team

pytestmark = pytest.mark.usefixtures("home")


def launched_by(monkeypatch, script):
    """Run OpenCode as the arguments of a shell script."""
    launch = OpenCode.launch

    def wrapped(*arguments):
        plain = launch(*arguments)
        return replace(plain, argv=["sh", "-c", script, "sh", *plain.argv])

    monkeypatch.setattr(OpenCode, "launch", wrapped)


async def test_an_agent_that_runs_on_through_a_crash_is_attached_to(stage):
    host = await stage.run(graph("opencode"))
    workspace = await workspace_in(stage.home)
    await kill(host)
    open_gates(stage.home)
    await until((workspace / "finished").exists)  # its next model call finds no host, and waits

    done = await (await stage.run()).done()

    assert_won_with_one_launch(done.json)
    assert "agent attached" in done.err
    assert stage.asked == EACH_TURN_ONCE


async def test_an_agent_that_finished_while_no_host_was_up_is_not_started_again(stage, monkeypatch):
    # Its output is held back, since it needs a host for its last model call.
    launched_by(
        monkeypatch,
        'echo >> launches; "$@" > ~/said; touch spoken; until [ -e go ]; do sleep 0.05; done; '
        "cat ~/said; touch finished",
    )
    stage.script, providers = team(ANSWER), {"openai": stage.model.endpoint}
    async with Host(providers=providers) as host:
        await host.start(graph("opencode"), run_id=stage.id)
        workspace = await workspace_in(stage.home)
        await until((workspace / "spoken").exists)
    open_gates(stage.home)
    await until((workspace / "finished").exists)

    outcome = await run_graph(graph("opencode"), run_id=stage.id, providers=providers)

    assert outcome.result.out.content.split() == ["ANSWER=42", "launches=1"]
    assert stage.asked == EACH_TURN_ONCE


async def test_an_agent_that_hangs_settles_down(stage, monkeypatch):
    monkeypatch.setenv("RETINUE_AGENT_IDLE_SECONDS", "1")
    launched_by(monkeypatch, 'kill -STOP $$; exec "$@"')

    outcome = await run_graph(graph("opencode"), providers={"openai": stage.model.endpoint})

    (row,) = outcome.ledger
    assert row.status == "down"
    assert "did nothing for 1 s (RETINUE_AGENT_IDLE_SECONDS)" in row.reason


async def test_an_agent_that_finishes_and_chatters_on_for_ever_is_judged(stage, monkeypatch):
    launched_by(monkeypatch, '"$@"; while sleep 0.2; do echo still here; done')
    stage.script = team(ANSWER)

    outcome = await run_graph(graph("opencode"), providers={"openai": stage.model.endpoint})

    assert outcome.result.kind == "winner"
