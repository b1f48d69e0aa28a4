"""What is delivered is what was checked, also in follow-ups, maps and batches."""

import json

import pytest

from retinue import run_batch, run_graph
from retinue.core.payloads.lead import LeadState
from retinue.core.records.outcome import LedgerRow
from retinue.journal import entries as e
from retinue.journal.origin import passed_the_check
from retinue.journal.view import Agent, View
from retinue.testing import Call, Reply, ScriptedModel
from retinue.workflows.team import ledger
from tests.flow_runs import command, flow
from tests.repo.workspaces.repositories import repository
from tests.runs import graph
from tests.workflows.flow.simulation import blob
from tests.workflows.team.test_scheduling import EDGE, result


def test_a_worker_that_fails_with_no_patch_does_not_remove_the_patch_of_the_earlier_run():
    state, earlier = LeadState(), blob("first")
    for name, status in (("failed", "down"), ("reverted", "done")):
        position = ledger.open_row(state, EDGE, None, parents=("s0", "s1"))
        ended = result("", status=status)
        ledger.record_result(state, position, name, ended, may_win=True, start=earlier)

    left = {name: (each.patch, each.parents) for name, each in state.revisions.items()}
    assert left == {"failed": (earlier, ()), "reverted": (None, ("s0", "s1"))}


def test_a_valid_item_of_a_map_has_not_passed_the_check_of_the_run():
    valid = e.Settled.model_construct(status="done", valid=True)
    row = LedgerRow.model_construct(edge="maps:coder->item->joiner")

    assert passed_the_check(View("run"), Agent("run:s0", settled=valid))
    assert not passed_the_check(View("run"), Agent("run:s1", settled=valid, row=row))


@pytest.mark.usefixtures("home")
async def test_a_result_that_the_lead_submits_in_a_follow_up_has_the_earlier_patch(tmp_path):
    keys = {"workspace": {"repo": str(repository(tmp_path / "repo"))}}
    first = await run_graph(flow([command("make", "touch a")], **keys))
    check = {"command": "test -e a", "onBase": "skip", "allowEmpty": True}
    data = graph(check=check, lead_tools=["submit_result"], **keys)

    def lead(request):
        return "Done." if request.turn else Reply(calls=[Call("submit_result", {"result": "Ok."})])

    async with ScriptedModel(lead) as model:
        providers = {"openai": model.endpoint}
        second = await run_graph(data, from_run=first.run_id, providers=providers)

    assert first.result.out.patch is not None
    assert second.result.out.patch == first.result.out.patch


@pytest.mark.usefixtures("home")
async def test_a_long_reply_lands_and_an_item_that_undoes_the_others_does_not(tmp_path):
    data = flow(
        [command("make", 'sh -c "$PARAM_RUN"; seq 1000')],
        check={"jsonSchema": {"type": "object"}},
        workspace={"repo": str(repository(tmp_path / "repo"))},
        params={"run": {}},
    )
    items = [
        {"id": "a", "task": "Add a.", "params": {"run": "touch a"}},
        {"id": "b", "task": "Add b.", "params": {"run": "touch b"}},
        {"id": "undo", "task": "Tidy.", "params": {"run": "rm a b"}, "after": ["a", "b"]},
    ]

    outcome = await run_batch(data, items, parallel=1, retries=0)

    reasons = json.dumps([each.reason for each in outcome.items])
    assert [each.status for each in outcome.items] == ["landed", "landed", "failed"], reasons
    assert "undid the items that it started from" in reasons
    assert outcome.patch is not None


@pytest.mark.usefixtures("home")
async def test_an_item_may_not_break_the_test_that_an_earlier_items_params_name(tmp_path):
    case = 'echo "<testcase name=\\"$t\\">$(test -e $t || echo "<failure/>")</testcase>"'
    report = f'(echo "<testsuite>"; for t in a b; do {case}; done; echo "</testsuite>") > r.xml'
    check = {"command": report, "junit": "r.xml", "mayFail": ["*"], "onBase": "skip"}
    data = flow(
        [command("make", 'rm -f a; touch "$PARAM_TEST"')],
        check=check | {"mustPass": ["::${params.test}"]},
        workspace={"repo": str(repository(tmp_path / "repo"))},
        params={"test": {}},
    )
    items = [
        {"id": "a", "task": "Fix a.", "params": {"test": "a"}},
        {"id": "b", "task": "Fix b.", "params": {"test": "b"}, "after": ["a"]},
    ]

    first, second = (await run_batch(data, items, retries=0)).items

    assert (first.status, second.status) == ("landed", "failed"), first.reason
    assert 'as the item "a" has it, failed; tests failed: ::a' in second.reason
