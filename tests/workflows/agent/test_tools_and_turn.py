"""A worker's quick calls share an activity with its next model turn."""

import pytest

from retinue import open_run
from retinue.testing import Call, Reply
from retinue.workflows.agent.sandbox_tools import repeatable_tail
from tests.flow_runs import agent, bash, flow, in_turn
from tests.runs import history_of, run_scripted, scheduled


@pytest.mark.parametrize(
    ("names", "count"),
    [
        ("bash write_file bash", 3),
        ("bash edit_file read_file read_file", 4),
        ("read_file bash", 1),
        ("edit_file edit_file", 1),
        ("bash read_file write_file read_file", 2),
    ],
)
def test_no_call_that_is_really_repeated_comes_before_a_change(names, count):
    assert repeatable_tail(names.split()) == count


async def test_each_call_runs_once_and_shows_however_it_is_scheduled(client, home):
    edit = Call("edit_file", {"path": "log", "old": "quick", "new": "edited"})
    script = in_turn(
        coder=[
            bash("echo quick >> log"),
            Reply(calls=[edit, Call("bash", {"command": "cat log"})]),
            bash("echo slow >> log; sleep 1; cat log"),
            "Done.",
        ]
    )

    outcome, model = await run_scripted(script, flow([agent("coder")]))

    results = ["[no output]", "Edited log.", "edited\n", "edited\nslow\n"]
    assert [text for request in model.requests for text in request.results] == results
    spent = outcome.result.spent_total
    assert (spent.tokens, spent.estimated) == (model.billed, False)
    events = await history_of(client, outcome.result.worker_id)
    shared = [it.user_metadata.summary.data.decode() for it in scheduled(events, "tools_and_turn")]
    assert shared[1:] == [
        '"bash cat log, then coder turn 3"',
        '"bash `echo slow >> log; sleep 1; cat log`, then coder turn 4"',
    ]
    alone = [it.user_metadata.summary.data.decode() for it in scheduled(events, "sandbox_tool")]
    assert {'"edit_file log"', '"bash `echo slow >> log; sleep 1; cat log`"'} <= set(alone)
    journal = await (await open_run(outcome.run_id)).journal()
    assert [it.tool for it in journal if it.kind == "call"] == ["bash", "edit_file", "bash", "bash"]
    assert [it.text for it in journal if it.kind == "result"] == results
    told = [it for it in journal if it.kind == "told"]
    assert [said.text for it in told[1:] for said in it.messages] == results
    assert [it.number for it in journal if it.kind == "turn"] == [1, 2, 3, 4]


async def test_near_the_end_of_its_budget_a_turn_is_held_at_its_real_size(client, home):
    script = in_turn(coder=[bash("true"), "Done."])

    outcome, _ = await run_scripted(script, flow([agent("coder")], budget={"maxTokens": 8_000}))

    assert not scheduled(await history_of(client, outcome.result.worker_id), "tools_and_turn")
