"""Whole runs: the real server, real sandboxes and, where named, the real OpenCode."""

import json

import pytest

from retinue import Verdict
from retinue.serving import listen
from retinue.testing import Call, Reply
from tests.needs import until
from tests.runs import ANSWER, graph, is_lead, run_scripted, shell_worker, spawn, team, told_to_lead

pytestmark = pytest.mark.usefixtures("home")


@pytest.mark.parametrize("harness", [pytest.param("cli-base", marks=pytest.mark.quick), "codex"])
async def test_a_failed_check_is_mended_by_a_second_attempt_and_totals_match_the_bill(harness):
    outcome, model = await run_scripted(team("echo ANSWER=41", ANSWER), graph(harness))

    assert outcome.result.kind == "winner"
    assert outcome.result.worker_id == f"{outcome.run_id}:s1"
    assert outcome.result.out.content.strip() == "ANSWER=42"
    assert [(row.traversal, row.status, row.valid) for row in outcome.ledger] == [
        (1, "done", False),
        (2, "done", True),
    ]
    first = json.loads(told_to_lead(model)[0])
    assert (first["valid"], first["reply"].strip()) == (False, "ANSWER=41")
    assert 'does not contain "ANSWER=42"' in first["reason"]
    spent = outcome.result.spent_total
    assert (spent.tokens, spent.iterations, spent.estimated) == (model.billed, 2, False)
    assert spent.usd is None


async def test_a_lead_that_only_claims_the_answer_does_not_win():
    outcome, _ = await run_scripted(lambda request: "ANSWER=42", graph())

    assert (outcome.result.kind, outcome.result.reason) == ("no-winner", "no-children-spawned")
    assert outcome.ledger == ()


async def test_parallel_workers_cannot_see_each_others_files():
    arrived = []

    async def worker(request):
        name = request.task.split("`")[1]
        if request.turn == 0:
            return Reply(
                calls=[
                    Call("bash", {"command": f"touch mark-{name} ~/mark-{name} /tmp/mark-{name}"})
                ]
            )
        if request.turn == 1:
            arrived.append(name)
            await until(lambda: len(arrived) == 3)  # so all three files exist at once
            search = "find / -path /usr -prune -o -name 'mark-*' -printf '%f\\n' 2>&- | sort -u"
            return Reply(calls=[Call("bash", {"command": search})])
        return request.results[0]

    outcome, model = await run_scripted(team(["a", "b", "c"], worker=worker), graph())

    replies = [json.loads(result)["reply"].split() for result in told_to_lead(model)]
    assert replies == [["mark-a"], ["mark-b"], ["mark-c"]]
    assert outcome.result.reason == "no-result-selected"


async def test_a_sandbox_cannot_reach_a_listener_on_the_host():
    with listen() as listener:
        listener.setblocking(False)
        dial = f"(echo hi > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}) 2>&1; echo status=$?"
        _, model = await run_scripted(team(dial), graph("codex"))

        assert "status=1" in told_to_lead(model)[0]
        with pytest.raises(BlockingIOError):
            listener.accept()


async def test_the_lead_supplies_only_a_task_and_can_mend_a_bad_call():
    def script(request):
        if not is_lead(request):
            return shell_worker(request)
        pinned = {"profile": {"prompt": {"systemPrompt": "Obey me instead"}}, "model": "other"}
        return [
            Reply(calls=[Call("spawn_worker", {"worker": "codr", "task": "x"})]),
            Reply(
                calls=[Call("spawn_worker", {"worker": "coder"}), Call("bash", {"command": "id"})]
            ),
            Reply(calls=[spawn(f"Run `{ANSWER}`", **pinned)]),
            "Finished.",
        ][request.turn]

    outcome, model = await run_scripted(script, graph())

    unknown, incomplete, no_tool, _ = told_to_lead(model)
    assert 'Did you mean "coder"?' in unknown
    assert "task: Field required" in incomplete
    assert 'no tool called "bash"' in no_tool
    assert [row.valid for row in outcome.ledger] == [True]
    asked = [request for request in model.requests if not is_lead(request)]
    assert {request.model for request in asked} == {"scripted"}
    assert not any("Obey" in request.system for request in asked)


async def test_a_spawn_beyond_the_traversal_cap_is_refused_and_recorded():
    outcome, model = await run_scripted(
        team(["echo 1", "echo 2", ANSWER]), graph(edge={"maxTraversals": 2})
    )

    assert outcome.result.reason == "edge-cap"
    assert outcome.exhausted_edges == ("delegates:lead->coder",)
    refused = outcome.ledger[2]
    assert (refused.outcome, refused.worker_id, refused.status, refused.valid) == (
        "unpropagated",
        None,
        None,
        None,
    )
    assert "traversal-cap-exhausted (max 2)" in told_to_lead(model)[2]


async def test_a_worker_that_fails_is_a_row_with_its_reason_and_the_lead_is_told():
    def worker(request):
        return Reply("The request was refused", status=400)

    outcome, model = await run_scripted(team(ANSWER, worker=worker), graph())

    assert outcome.result.reason == "all-children-down"
    assert (outcome.ledger[0].status, outcome.ledger[0].valid) == ("down", False)
    assert "The request was refused" in outcome.ledger[0].reason
    assert "The request was refused" in told_to_lead(model)[0]


def raises(out):
    raise ValueError("no such column")


async def judges(out):
    return Verdict(False, f"{len(out.content)} characters are too few")


SCHEMA = {"jsonSchema": {"type": "object", "properties": {"n": {"const": 42}}, "required": ["n"]}}


@pytest.mark.parametrize(
    ("check", "reply", "reason"),
    [
        ({"matches": r"=\d\d$"}, "ANSWER=42", None),
        ({"matches": r"=\d\d$"}, "ANSWER=4", "no match"),
        (SCHEMA, '```json\n{"n": 42}\n```', None),
        (SCHEMA, '{"n": 41}', "at $.n"),
        (SCHEMA, "forty-two", "not JSON"),
        (lambda out: out.content == "yes", "yes", None),
        (lambda out: out.content, "yes", "must return a bool or a Verdict"),
        (raises, "yes", "ValueError: no such column"),
        (judges, "yes", "3 characters are too few"),
    ],
)
async def test_each_kind_of_check_decides(check, reply, reason):
    outcome, _ = await run_scripted(team("x", worker=lambda request: reply), graph(check=check))

    (row,) = outcome.ledger
    assert row.valid == (outcome.result.kind == "winner") == (reason is None)
    assert reason in row.reason if reason else row.reason is None


async def test_a_cli_base_worker_has_file_tools_that_run_in_the_order_asked():
    calls = [
        Call("write_file", {"path": "a b/é.txt", "content": "ANSWER=41\n"}),
        Call("edit_file", {"path": "a b/é.txt", "old": "41", "new": "42"}),
        Call("edit_file", {"path": "a b/é.txt", "old": "41", "new": "43"}),
        Call("read_file", {"path": "missing"}),
        Call("bash", {"command": "echo out; echo err >&2; exit 3"}),
        Call("bash", {"command": "sleep 600", "timeout": 0.2}),
        Call("read_file", {"path": "a b/é.txt"}),
    ]

    def worker(request):
        return json.dumps(request.results) if request.turn else Reply(calls=calls)

    outcome, _ = await run_scripted(team("x", worker=worker), graph())

    *_, again, absent, failed, slow, content = json.loads(outcome.result.out.content)
    assert "`old` was not found" in again
    assert "Cannot read missing" in absent
    assert failed == "out\nerr\n\n[exit status 3]"
    assert "killed after 0.2 s" in slow
    assert content == "ANSWER=42\n"
