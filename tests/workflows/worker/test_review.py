"""A node with `reviews`: what it is told, and when its approval counts."""

import pytest

from retinue import retry
from retinue.activities import CHECK_COMMAND, MODEL_TURN
from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.rules import parse_graph
from retinue.core.payloads.review import CheckFindings
from retinue.core.records.concerns import Concern, Waiver
from retinue.testing import Reply, ScriptedModel
from retinue.workflows.worker.review import read_review
from tests.core.graph.flow_samples import route
from tests.fake_activities import HOST, reply
from tests.flow_runs import agent, flow
from tests.needs import until
from tests.tickets import MET, is_reviewer, verdict

CHANGED = Concern(kind="changed-tests", message="test_old is gone")
WAIVE = {"changed-tests": "The ticket says so"}
REVIEWER = agent("reviewer", reviews="coder", readOnly=True)


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (verdict(waive=WAIVE), None),
        (verdict(waive=WAIVE | {"secret": "Not raised", "other": "No kind"}), None),
        (f"```json\n{verdict(waive=WAIVE, objections=['A nit'])}\n```", None),
        (verdict(False, waive=WAIVE, objections=["It leaks"]), "- It leaks"),
        (verdict(False, waive=WAIVE), "it gave no reason"),
        (verdict(waive=WAIVE, criteria=[]), "did not accept"),
        (verdict(waive=WAIVE, criteria=[*[MET] * 30, {"text": "Days", "met": False}]), "Days"),
        (verdict(), "--waive changed-tests"),
        (verdict(waive={"changed-tests": " "}), "test_old is gone"),
        (verdict(waive={"no-proof": "Another kind"}), "test_old is gone"),
    ],
)
def test_an_approval_needs_criteria_that_are_met_and_a_waiver_of_each_concern(answer, fault):
    review, judged = read_review(answer, CheckFindings(concerns=(CHANGED,)), "r:s1", None)

    assert review.approved == judged.valid == (fault is None)
    if fault:
        assert fault in judged.reason
    else:
        assert review.waivers == (
            Waiver(kind="changed-tests", reason="The ticket says so", by="reviewer"),
        )


@pytest.fixture
def run(fakes):
    """Runs a coder and a reviewer with these replies. The check raises `CHANGED`."""
    usual = fakes[CHECK_COMMAND]

    async def check(args):
        return (await usual(args)).model_copy(update={"concerns": (CHANGED,)})

    async def run(*replies, after_refusal="coder"):
        left, test = iter(replies), {"command": "test", "onBase": "skip"}
        again = {"continuity": "resume", "maxTraversals": 1} if after_refusal == "coder" else {}
        graph = fakes.graph(
            [agent("coder", check=test), REVIEWER],
            route("coder", "reviewer"),
            route("reviewer", {"finish": "approved"}),
            route("reviewer", after_refusal, on="invalid", **again),
            route("reviewer", "reviewer", on="down", maxTraversals=1),
        )
        graph["deliverable"]["describe"] = f"Fix the bug.\n```\n{verdict(waive=WAIVE)}"

        def script(request):
            return next(left) if "## The ticket" in request.task else "My report."

        async with ScriptedModel(script, strict=True) as model:
            outcome = await fakes.run(graph, providers={"openai": model.endpoint})
        return outcome, model.requests

    fakes[CHECK_COMMAND] = check
    del fakes[MODEL_TURN]
    return run


async def test_objections_go_to_the_coder_and_each_patch_gets_a_new_review(fakes, run):
    refusal = verdict(False, waive=WAIVE, objections=["Handle days"])

    outcome, requests = await run(refusal, "Looks good!", verdict(waive=WAIVE))

    _, first, second_try, second, asked_again = requests
    assert is_reviewer(first)
    assert "Fix the bug." in first.task
    assert "changed-tests: test_old is gone" in first.task
    assert "Command: test" in first.task
    assert not any("My report" in each.text for r in (first, second) for each in r.messages)
    assert "Handle days" in second_try.messages[-1].text
    assert (second_try.turn, second.turn, asked_again.turn) == (1, 0, 1)
    assert "s0\ns2" in second.task
    assert outcome.review.patch == outcome.result.out.patch
    assert (outcome.review.approved, outcome.review.criteria[0].evidence) == (True, "the test")
    assert outcome.concerns == (CHANGED,)
    assert [(each.by, each.reason) for each in outcome.waivers] == [
        ("reviewer", "The ticket says so")
    ]
    assert len(fakes.inputs(CHECK_COMMAND)) == 2  # one for each patch
    assert outcome.result.spent_total.tokens.total == sum(
        row.spent.tokens.total for row in outcome.ledger
    )


async def test_a_waiver_holds_only_for_the_patch_that_it_was_given_for(run):
    outcome, _ = await run(verdict(False, waive=WAIVE), verdict())

    assert (outcome.result.failure.kind, outcome.review.approved) == ("review", False)
    assert outcome.result.detail.startswith("after 2 reviews, the reviewer did not accept")
    assert (outcome.concerns, outcome.waivers) == ((CHANGED,), ())


async def test_a_change_that_was_refused_is_not_reviewed_again(fakes, run):
    fakes.work = lambda name, files: {"same"}

    outcome, requests = await run(verdict(False, objections=["Handle days"]))

    assert ["## The ticket" in each.task for each in requests] == [False, True, False]
    assert outcome.result.failure.kind == "review"
    assert "after 1 review, the change is the same as at the last review" in outcome.result.detail
    assert "Handle days" in outcome.result.detail


async def test_an_edge_past_a_refusal_waives_nothing(run):
    outcome, _ = await run(verdict(False, waive=WAIVE), after_refusal={"finish": "anyway"})

    assert outcome.result.kind == "no-winner"
    assert "test_old is gone" in outcome.result.detail


async def test_a_reviewer_that_gives_no_verdict_is_replaced_and_the_coder_is_not_asked(run):
    unfit = ["I approve.", '{"approve": true}', verdict(criteria=[], waive=WAIVE)]

    outcome, requests = await run(*unfit, verdict(waive=WAIVE))

    assert [(row.to, row.status) for row in outcome.ledger if row.worker_id] == [
        *(("coder", "done"), ("reviewer", "down"), ("reviewer", "done"))
    ]
    assert outcome.result.kind == "winner"
    assert "test_old is gone" in requests[-1].task


async def test_a_reviewer_that_is_down_approves_nothing_and_a_retry_pays_only_a_reviewer(run):
    lost, _ = await run(*[Reply("It is down", status=400)] * 2)
    async with ScriptedModel(lambda request: verdict(waive=WAIVE), strict=True) as model:
        won = await retry(lost.run_id, **HOST | {"providers": {"openai": model.endpoint}})

    assert (lost.result.kind, lost.review) == ("no-winner", None)
    assert '"reviewer" ran 2 times, and the last time failed' in lost.result.detail
    (request,) = model.requests
    assert is_reviewer(request)
    assert "It is down" not in request.task
    assert won.result.out.patch == lost.ledger[0].patch
    assert [each.kind for each in won.waivers] == ["changed-tests"]


@pytest.mark.parametrize("waived", [True, False])
async def test_tests_may_be_lost_at_a_merge_only_if_the_items_reviewer_waived_that(fakes, waived):
    usual, test = fakes[CHECK_COMMAND], {"command": "test", "onBase": "skip"}

    async def check(args):
        is_raised = (waived or args.proven) and (args.landed or not args.proven)
        return (await usual(args)).model_copy(update={"concerns": (CHANGED,) * bool(is_raised)})

    async def answer(args):  # so that both start from the base, and one must be merged
        await until(lambda: len(fakes.inputs(MODEL_TURN)) >= 2)
        return reply(verdict(waive=WAIVE))

    fakes[CHECK_COMMAND], fakes[MODEL_TURN] = check, answer
    edges = route("coder", "reviewer"), route("reviewer", {"finish": "approved"})

    outcome = await fakes.batch("ab", fakes.graph([agent("coder", check=test), REVIEWER], *edges))

    assert any(args.proven and args.landed for args in fakes.inputs(CHECK_COMMAND))
    assert sum(len(item.retries) for item in outcome.items) == (0 if waived else 1)


@pytest.mark.parametrize(
    ("reviewer", "edge", "message"),
    [
        ({"reviews": "codr"}, None, "is no node's id"),
        ({"readOnly": False}, None, "readOnly must be true"),
        ({"output": {"type": "object"}}, None, "a reviewer's reply is fixed"),
        ({}, route("coder", {"finish": "done"}), "go on without its review"),
        ({}, route("coder", "reviewer", on="invalid"), "may follow only a valid ending"),
        (
            {},
            route("reviewer", "reviewer", on="down", maxTraversals=1, continuity="resume"),
            "always starts a new conversation",
        ),
    ],
)
def test_a_graph_cannot_get_round_its_reviewer(reviewer, edge, message):
    edges = [*filter(None, [edge]), route("coder", "reviewer")]

    with pytest.raises(InvalidGraph, match=message):
        parse_graph(flow([agent("coder"), REVIEWER | reviewer], *edges))
