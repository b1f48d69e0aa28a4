"""Whole flows, on real sandboxes."""

import json
import re

import pytest

from retinue import open_run
from retinue.journal.view import View
from retinue.testing import Reply
from tests.core.graph.flow_samples import APPROVED, mapping, route, subgraph
from tests.flow_runs import (
    VERDICT,
    agent,
    bash,
    command,
    edges_of,
    flow,
    in_turn,
    node_of,
    requests_of,
)
from tests.runs import graph, history_of, is_lead, leftovers, run_scripted, spawn

pytestmark = pytest.mark.usefixtures("home")

CHECK = {"command": "grep -x 42 answer.txt || { echo the answer is wrong; false; }"}


async def test_a_coder_retries_until_the_check_and_the_reviewer_pass_its_patch():
    data = flow(
        [agent("coder", check=CHECK), agent("reviewer", readOnly=True, output=VERDICT)],
        route("coder", "coder", on="invalid", maxTraversals=2, continuity="resume"),
        route("coder", "reviewer"),
        route("reviewer", {"finish": "approved"}, when=APPROVED),
        route("reviewer", "coder", maxTraversals=2),
        check=CHECK,
    )
    script = in_turn(
        coder=[
            *(bash("echo 41 > answer.txt; echo kept > first.txt"), "First try."),
            *(bash("echo 42 > answer.txt"), {"approve": True}),
            *(bash("echo why > NOTES"), "Added notes."),
        ],
        reviewer=[
            *(bash("git status -s; echo 0 > answer.txt"), "Needs notes."),
            {"approve": False, "why": "Add notes."},
            {"approve": True},
        ],
    )

    outcome, model = await run_scripted(script, data)

    assert outcome.result.kind == "winner", outcome.result
    assert json.loads(outcome.result.out.content) == {"reviewer": {"approve": True}}
    assert edges_of(outcome) == [
        "routes:entry->coder",
        "routes:coder#1->coder",
        "routes:coder#2->reviewer",
        "routes:reviewer#2->coder",
        "routes:coder#2->reviewer",
        "routes:reviewer#1->finish:approved",
    ]
    first, second, review, third, approval, _ = outcome.ledger
    assert (first.valid, second.valid, review.patch) == (False, True, second.patch)
    assert outcome.result.out.patch == approval.patch == third.patch != second.patch
    assert outcome.result.worker_id == third.worker_id
    assert outcome.result.spent_total.iterations == 5
    coder, reviewer = requests_of(model, "coder"), requests_of(model, "reviewer")
    assert len(coder) + len(reviewer) == len(model.requests) == 10
    assert "the answer is wrong" in json.dumps(coder[2].body)
    assert all(text in coder[4].task for text in ("Fix the bug.", "Add notes."))
    assert "?? first.txt" in reviewer[1].results[0]
    assert "not JSON" in json.dumps(reviewer[2].body)


async def test_a_join_merges_on_the_shared_patch_and_a_conflict_must_be_resolved():
    data = flow(
        [
            command("plan", "seq 9 > a.txt; echo old > moved.txt; echo 1 > same.txt"),
            command("left", "sed -i 1s/1/L/ a.txt; mv moved.txt new.txt; echo L > same.txt"),
            command("right", "sed -i 9s/9/R/ a.txt; echo R > same.txt"),
            agent("merger"),
            command("other", "echo x > other.txt"),
        ],
        route("plan", ["left", "right"]),
        route(["left", "right"], "merger"),
        route("merger", "merger", on="invalid", maxTraversals=1),
        entry=["plan", "other"],
        check={"command": "test \"$(cat *.txt | tr -d '\\n')\" = L2345678RoldxLR"},
    )
    script = in_turn(merger=["Looks fine.", bash("echo LR > same.txt"), "Resolved."])

    outcome, model = await run_scripted(script, data)

    assert outcome.result.kind == "winner", outcome.result
    first, second, _ = requests_of(model, "merger")
    assert "same.txt" in first.task
    assert "a.txt" not in first.task
    assert "still has merge conflicts in same.txt" in second.task
    assert list(json.loads(outcome.result.out.content)) == ["other", "merger"]
    # The child that merged the last two patches is in no row, and costs no iteration.
    assert outcome.result.worker_id not in [row.worker_id for row in outcome.ledger]
    assert outcome.result.spent_total.iterations == len(outcome.ledger) == 6
    view = View(
        outcome.run_id,
        [e for e in await (await open_run(outcome.run_id)).journal() if e.kind != "ended"],
    )
    assert sorted(row.edge for row in view.ledger) == sorted(edges_of(outcome))


async def test_branches_that_end_in_conflict_have_no_winner():
    nodes = [command("a", "echo a > x.txt"), command("b", "echo b > x.txt")]

    outcome, _ = await run_scripted(in_turn(), flow(nodes, entry=["a", "b"]))

    assert outcome.result.reason == "no-result-selected"
    assert "merge conflicts in x.txt" in outcome.result.detail


async def test_a_map_of_commands_gets_long_results_and_values_as_text():
    items = ["a b", "$(touch hacked)", "slow"]
    each = 'test "$RETINUE_ITEM" != slow || sleep 60; echo "$PARAM_TAG" > "$RETINUE_ITEM"; exit 3'
    data = flow(
        [
            agent("plan", readOnly=True),
            command("item", each, timeoutMs=2000),
            command("collect", "cat > input.json; tail -c 900 input.json; ls; cat 'a b'"),
        ],
        mapping("plan", "item", "collect", concurrency=3, onItemFailure="settled-subset"),
        params={"tag": {}},
    )
    plan = {"before": "x" * 40_000, "items": items, "after": "y" * 40_000}

    outcome, _ = await run_scripted(in_turn(plan=[plan]), data, params={"tag": "'; `id`"})

    output = json.loads(outcome.result.out.content)["collect"]["output"]
    assert output.endswith("$(touch hacked)\na b\ninput.json\n'; `id`\n")
    assert '{"index": 0, "item": "a b", "result": {"exitCode": 3, "output": ""}}' in output
    assert '"item": "slow", "outcome": "down"' in output
    assert [row.outcome for row in outcome.ledger[2:5]] == ["delivered", "delivered", "failed"]
    assert outcome.warnings[0].endswith("with their changes: 2")


async def test_a_failed_node_hands_its_patch_on_and_a_stop_cancels_the_other_branch(home):
    data = flow(
        [agent("coder"), command("rescue", "cat half.txt"), command("slow", "sleep 120")],
        route("coder", "rescue", on="down"),
        route("rescue", {"stop": "gave-up"}),
        entry=["coder", "slow"],
        perWorker={"maxTurns": 1},
    )

    outcome, _ = await run_scripted(in_turn(coder=[bash("echo half done > half.txt")]), data)

    assert (outcome.result.reason, outcome.result.stopped.at) == ("stopped", "rescue")
    assert "half done" in outcome.result.detail
    assert [row.status for row in outcome.ledger] == ["down", "cancelled", "done", None]
    assert not leftovers(home)


async def test_a_lone_node_may_spend_the_whole_pool_and_no_more():
    def script(request):
        return bash(f"seq {request.turn} 700")

    outcome, _ = await run_scripted(script, flow([agent("coder")], budget={"maxTokens": 10_000}))

    assert outcome.result.reason == "budget-exhausted"
    assert "(budget.maxTokens)" in outcome.result.detail
    assert 5_000 < outcome.result.spent_total.tokens.total <= 10_000


async def test_a_reviewer_that_never_fits_its_schema_approves_nothing():
    data = flow(
        [agent("reviewer", readOnly=True, output=VERDICT)],
        route("reviewer", {"finish": "approved"}, when=APPROVED),
    )
    replies = ['I would say {"approve": true}', {"approve": "true"}, {"approved": True}]

    outcome, model = await run_scripted(in_turn(reviewer=replies), data)

    assert (outcome.result.kind, len(model.requests)) == ("no-winner", 3)
    assert "'approve' is a required property" in outcome.result.detail


@pytest.mark.parametrize("background", [False, True])
async def test_a_map_under_a_lead_runs_with_no_lead_turn_and_its_join_wins(background):
    data = graph(check={"contains": "a+b"}, lead_tools=["cancel_worker"])
    data["nodes"] += [command("item", 'printf "$RETINUE_ITEM"'), agent("joiner")]
    data["edges"].append(mapping("coder", "item", "joiner", itemBudget={"maxIterations": 1}))

    def script(request):
        if is_lead(request):
            return "Wait." if request.turn else Reply(calls=[spawn("List.", background=background)])
        if node_of(request) == "joiner":
            return "+".join(re.findall(r'"output": "(.)"', request.task))
        return '{"items": ["a", "b"]}'

    outcome, model = await run_scripted(script, data)

    assert outcome.result.worker_id == outcome.ledger[-1].worker_id
    assert edges_of(outcome) == ["delegates:lead->coder", *["maps:coder->item->joiner"] * 4]
    assert '"reply": "a+b"' in [r for r in model.requests if is_lead(r)][-1].messages[-1].text


async def test_a_flow_goes_on_through_continue_as_new(client, monkeypatch):
    monkeypatch.setenv("RETINUE_HISTORY_EVENTS", "1")
    item = subgraph(
        [command("x", "echo $RETINUE_ITEM > $RETINUE_ITEM.txt"), agent("y")], route("x", "y")
    )
    data = flow(
        [agent("plan"), command("join", "cat *.txt")],
        mapping("plan", item, "join", itemBudget={"maxTokens": 50_000}),
    )

    outcome, _ = await run_scripted(in_turn(plan=[{"items": [1, 2]}], y=["Seen."] * 2), data)

    assert json.loads(outcome.result.out.content)["join"]["output"] == "1\n2\n"
    assert [row.to for row in outcome.ledger] == ["plan", "graph", "x", "y", "x", "y", "join"]
    started = (await history_of(client, outcome.run_id))[0]
    assert started.workflow_execution_started_event_attributes.continued_execution_run_id
