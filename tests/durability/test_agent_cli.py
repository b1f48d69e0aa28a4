"""A real agent CLI: through a crash, and when it hangs or lingers."""

from dataclasses import replace

import pytest

from retinue import Host, run_graph
from retinue.harnesses.codex import Codex
from tests.durability.gated_run import (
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
    """Run Codex as the arguments of a shell script."""
    launch = Codex.launch

    def wrapped(*arguments):
        plain = launch(*arguments)
        return replace(plain, argv=["sh", "-c", script, "sh", *plain.argv])

    monkeypatch.setattr(Codex, "launch", wrapped)


async def test_an_agent_that_runs_on_through_a_crash_is_attached_to(gated):
    host = await gated.run(graph("codex"))
    workspace = await workspace_in(gated.home)
    await kill(host)
    open_gates(gated.home)
    await until((workspace / "finished").exists)  # its next model call finds no host, and waits

    done = await (await gated.run()).done()

    assert_won_with_one_launch(done.json)
    assert "agent attached" in done.err
    assert gated.asked == EACH_TURN_ONCE


async def test_an_agent_that_finished_while_no_host_was_up_is_not_started_again(gated, monkeypatch):
    # Its output is held back, since it needs a host for its last model call.
    launched_by(
        monkeypatch,
        'echo >> launches; "$@" > ~/said; touch spoken; until [ -e go ]; do sleep 0.05; done; '
        "cat ~/said; touch finished",
    )
    gated.script, providers = team(ANSWER), {"openai": gated.model.endpoint}
    async with Host(providers=providers) as host:
        await host.start(graph("codex"), run_id=gated.id)
        workspace = await workspace_in(gated.home)
        await until((workspace / "spoken").exists)
    open_gates(gated.home)
    await until((workspace / "finished").exists)

    outcome = await run_graph(graph("codex"), run_id=gated.id, providers=providers)

    assert outcome.result.out.content.split() == ["ANSWER=42", "launches=1"]
    assert gated.asked == EACH_TURN_ONCE


async def test_an_agent_that_hangs_settles_down(gated, monkeypatch):
    monkeypatch.setenv("RETINUE_AGENT_IDLE_SECONDS", "1")
    launched_by(monkeypatch, 'kill -STOP $$; exec "$@"')

    outcome = await run_graph(graph("codex"), providers={"openai": gated.model.endpoint})

    (row,) = outcome.ledger
    assert row.status == "down"
    assert "did nothing for 1 s (RETINUE_AGENT_IDLE_SECONDS)" in row.reason


async def test_an_agent_that_finishes_and_chatters_on_for_ever_is_judged(gated, monkeypatch):
    launched_by(monkeypatch, '"$@"; while sleep 0.2; do echo still here; done')
    gated.script = team(ANSWER)

    outcome = await run_graph(graph("codex"), providers={"openai": gated.model.endpoint})

    assert outcome.result.kind == "winner"
