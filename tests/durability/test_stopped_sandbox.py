"""Work goes on from its files and its conversation after its sandbox has reached its lifetime."""

import pytest

from retinue import open_run
from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.runtime.wiring import slots_of
from retinue.workflows.sandbox import owned
from tests.flow_runs import agent, bash, flow
from tests.needs import until
from tests.runs import processes_with, run_scripted


@pytest.mark.parametrize("harness", ["cli-base", "codex"])
async def test_an_agent_goes_on_in_a_new_sandbox(home, unchanged_repo, monkeypatch, harness):
    lifetimes, stopped = iter([10]), []
    monkeypatch.setattr(owned, "lifetime_of", lambda *_: next(lifetimes, 600))

    async def script(request):
        said = "".join(message.text for message in request.messages)
        if request.turn == 0:
            return bash("echo first > one; echo WROTE=$((0+1))")
        if not stopped:
            stopped.append(True)
            slots = slots_of(Home(load_settings()))
            (key,) = slots.taken()
            await until(lambda: not processes_with(f"{home}/sandboxes/"))
            slots.release(key)  # as the next sweep would
        if "WROTE=2" not in said:
            return bash("cat one ~/set-up > two; echo WROTE=$((1+1))")
        return "Done."

    workspace = {"repo": str(unchanged_repo), "setup": ["echo second > ~/set-up"]}
    graph = flow([agent("coder", harness)], budget={"maxTokens": 999_000}, workspace=workspace)
    outcome, model = await run_scripted(script, graph)

    patch = (await (await open_run(outcome.run_id)).blob(outcome.result.out.patch)).decode()
    assert (patch.count("+first\n"), patch.count("+second\n")) == (2, 1)
    assert [row.status for row in outcome.ledger] == ["done"]
    last = "".join(message.text for message in model.requests[-1].messages)
    assert ("WROTE=1" in last, "you are now in a new one" in last) == (True, True)
