"""Which worker starts next, and which wins, with no Temporal."""

from retinue.core.budget.pool import Pool
from retinue.core.graph.models.budget import Budget, Limits
from retinue.core.graph.rules import parse_graph
from retinue.core.payloads.delegation import DelegationInput, DelegationResult
from retinue.core.payloads.jobs import (
    AgentJob,
)
from retinue.core.payloads.lead import LeadState
from retinue.core.payloads.team import Quota, TeamState, WorkerRefusal, WorkerRequest, WorkerState
from retinue.core.records.outcome import Output
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend, Tokens
from retinue.workflows.team import ledger
from retinue.workflows.team.team import admission, admit
from tests.runs import graph

EDGE = parse_graph(graph()).delegations[0]
PATCH = BlobRef(digest="sha256:" + "0" * 64, size=1)


def request(**fields):
    delegation = DelegationInput.model_construct(job=AgentJob.model_construct())
    return WorkerRequest.model_construct(key="k", delegation=delegation, **fields)


def start(team, pool, **fields):
    worker = WorkerState(key="k", node="coder", task="", request=request(**fields))
    assert admission(worker.request, team, pool, None) == "start"
    return admit(worker, "run", team, pool)


def spent(tokens):
    return Spend(iterations=1, tokens=Tokens(input=tokens))


def test_a_worker_waits_for_a_share_that_may_come_back_and_is_refused_one_that_cannot():
    team, pool = TeamState(), Pool(Budget(max_tokens=1000), Limits(max_tokens=800))
    first = start(team, pool)
    assert admission(request(), team, pool, None) == "wait"

    pool.settle(first, spent(100))
    second = start(team, pool)
    pool.settle(second, spent(700))

    assert (first, second) == ("run:s0", "run:s1")
    assert admission(request(), team, pool, None).kind == "budget"


def test_a_stop_refuses_a_worker_that_would_wait():
    team, pool = TeamState(), Pool(Budget(max_parallel=1), Limits())
    start(team, pool)

    assert admission(request(), team, pool, None) == "wait"
    assert admission(request(), team, pool, "why") == WorkerRefusal(kind="stopped", reason="why")


def test_a_quota_counts_only_the_workers_of_its_name():
    team, pool = TeamState(), Pool(Budget(), Limits())
    start(team, pool, quota=Quota(name="a", most=1))

    assert admission(request(quota=Quota(name="a", most=1)), team, pool, None).kind == "quota"
    assert admission(request(quota=Quota(name="b", most=1)), team, pool, None) == "start"


def result(content, *, valid=True, status="done"):
    return DelegationResult(
        status=status, valid=valid, output=Output(content=content), spent=spent(1)
    )


def test_the_first_valid_output_of_a_node_that_may_win_is_the_winner():
    state = LeadState()
    for _ in range(4):
        ledger.open_row(state, EDGE, None)

    ledger.record_result(state, 3, "s3", result("barred"), may_win=False)
    ledger.record_result(state, 2, "s2", result("wrong", valid=False), may_win=True)
    ledger.record_result(state, 1, "s1", result("first"), may_win=True)
    ledger.record_result(state, 0, "s0", result("second"), may_win=True)

    assert state.first_valid == ("s1", Output(content="first"))
    assert [(row.traversal, row.worker_id) for row in state.rows] == [
        (n + 1, f"s{n}") for n in range(4)
    ]


def test_a_worker_that_fails_keeps_the_patch_that_it_started_from():
    state = LeadState()
    for name, status in (("s0", "down"), ("s1", "done")):
        position = ledger.open_row(state, EDGE, PATCH)
        ledger.record_result(state, position, name, result("", status=status), may_win=True)

    assert [each.patch for each in state.revisions.values()] == [PATCH, None]
