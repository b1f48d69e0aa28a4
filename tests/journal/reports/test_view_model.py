"""What the terminal, the Markdown and the HTML all say, in the cases that mislead easily."""

import html
import re

import pytest

from retinue.cli.render.result import print_report
from retinue.core.graph.outline import Outline, OutlineEdge, OutlineNode
from retinue.core.payloads import checks
from retinue.core.payloads.batch import Backlog, BatchProgress, Item, ItemState, SentBack
from retinue.core.payloads.gates import WaitingGate
from retinue.core.payloads.status import Approval
from retinue.core.payloads.workspace import Base
from retinue.core.records.concerns import Concern, Waiver
from retinue.core.records.failure import Failure
from retinue.core.records.outcome import GateResult, LedgerRow, NoWinner, Outcome, Output, Winner
from retinue.core.records.review import Criterion, Review
from retinue.journal import entries as e
from retinue.journal.batch_view import BatchView
from retinue.journal.reports.batches import read_batch, read_item
from retinue.journal.reports.diagram import diagram_of
from retinue.journal.reports.html import ROOM, html_of
from retinue.journal.reports.markdown import markdown_of
from retinue.journal.reports.runs import read_run
from retinue.journal.view import View
from retinue.repo.workspaces.diffs import Diffs
from retinue.repo.workspaces.summary import summary_of
from tests.journal.reports.samples import SPENT, START, Blobs, new_file

BLOBS = Blobs()
PATCH = BLOBS.put(new_file("plural.py", "octopuses = True"))
BASE = Base(commit="1" * 40)
EDGE_CAP = "routes:coder#1->coder was used up (maxTraversals 2), and no other edge matches"
ON_BASE = "the check also fails on the base: it exited with status 1"
FAILURE = Failure(kind="check", message="pytest exited with status 1", output="E  assert octopi")
ROW = {"edge": "e", "from": "coder", "traversal": 1, "outcome": "delivered"}


class Journal(list):
    """The journal of a flow."""

    def __init__(self, run_id="run", task="Pluralize octopus"):
        self.id, self.workers = run_id, 0
        self.add(e.Started, task=task, is_flow=True, checks=("pytest",))
        self.add(e.Pinned, base=BASE)

    def add(self, kind, name="lead", **fields):
        self.append(kind(at=START, worker_id=f"{self.id}:{name}", **fields))
        return self

    def start(self, node="coder"):
        self.workers += 1
        row = LedgerRow(**ROW, to=node)
        fields = {"harness": "cli-base", "task": "", "row": row, "read_only": node == "reviewer"}
        return self.add(e.Spawned, f"s{self.workers - 1}", node=node, **fields)

    def worker(self, node="coder", says="I added it.", failure=None, **fields):
        fields = {"status": "done", "valid": not failure, "patch": PATCH, "spent": SPENT} | fields
        if node == "coder":
            fields.setdefault("evidence", checks.Evidence(exit_code=int(bool(failure))))
        said = {"output": Output(content=says), "reason": failure and failure.reason}
        return self.start(node).add(
            e.Settled, f"s{self.workers - 1}", failure=failure, **said, **fields
        )

    def gate(self):
        changes = summary_of(BLOBS[PATCH])
        asked = {"question": "May this go out?", "choices": ("ship", "hold"), "evidence": {}}
        patch = {"patch": PATCH, "worker_id": f"{self.id}:s0", "changes": changes}
        return self.add(e.GateOpened, gate=WaitingGate(gate="release", visit=1, **asked, **patch))

    def end(self, reason=None, detail=EDGE_CAP, **fields):
        out = Output(content="{}", patch=PATCH)
        result = Winner(worker_id=f"{self.id}:s0", out=out, spent_total=SPENT)
        result = NoWinner(reason=reason, detail=detail, spent_total=SPENT) if reason else result
        outcome = Outcome(
            run_id=self.id, result=result, ledger=View(self.id, self).ledger, **fields
        )
        return self.add(e.Ended, state="completed", outcome=outcome)

    async def report(self):
        return await read_run(View(self.id, self), self, Diffs(BLOBS), ROOM)


async def reports_of(*journals, ended="completed", **state):
    """A batch whose one item has these runs, and that item."""
    item = ItemState(index=0, id="a", run_ids=tuple(each.id for each in journals), **state)
    progress = BatchProgress(
        backlog=PATCH,
        base=BASE,
        caps={},
        merge=True,
        items=(item,),
        landed_tree=item.tree,
        spent=item.spent,
        version=3,
    )
    items = [Item(id="a", task="#123 Pluralize octopus")]
    backlog = Backlog(graph={}, items=items, checks=(), checks_of=(), budgets={})
    view = BatchView(batch_id="night", backlog=backlog, progress=progress, ended=ended)

    async def journal_of(run_id, whole):
        return next(each for each in journals if each.id == run_id)

    return (
        await read_batch(view, journal_of, Diffs(BLOBS), ROOM),
        await read_item(view, "a", journal_of, Diffs(BLOBS), ROOM),
    )


@pytest.fixture
def says(capsys):
    """Asserts that every view of each report has some words, and lacks others."""

    def check(reports, *words, but_not=()):
        for report in reports:
            print_report(report, None)
            page = html.unescape(re.sub("<[^>]*>", "", html_of(report).partition("</style>")[2]))
            for text in (capsys.readouterr().out, markdown_of(report).replace("`", ""), page):
                assert [each for each in words if each not in text] == [], text
                assert [each for each in but_not if each in text] == [], text

    return check


async def test_a_gate_has_its_question_its_diff_and_its_commands_in_a_run_and_a_batch(says):
    run = await Journal("night.a").worker().gate().report()
    batch, item = await reports_of(Journal("night.a").worker().gate(), stage="running", ended=None)

    words = ("May this go out?", "plural.py", "retinue decide night.a release hold")
    says([run, batch, item], *words)
    says([batch, item], "eeds-decision")
    top = html_of(run).partition("<h2>")[0]
    assert ("octopuses" in top, "<dd>none" in top) == (True, False)


async def test_an_approval_has_its_arguments_and_its_commands(says):
    approval = Approval(call_id="c1", worker_id="run:s0", tool="pay", arguments='{"to": "Ann"}')
    run = await Journal().start().add(e.Waiting, "s0", approval=approval).report()

    says([run], '{"to": "Ann"}', "retinue approve run c1", "retinue deny --reason TEXT run c1")


async def test_an_open_batch_counts_what_its_open_runs_have_spent(says):
    running = Journal("night.a~2").start().add(e.Spent, "s0", total=SPENT)
    first = Journal("night.a").worker().end()

    says(await reports_of(first, running, stage="running", ended=None, spent=SPENT), "$0.62")


async def test_an_item_that_was_sent_back_says_why_and_offers_no_superseded_run(says):
    runs = Journal("night.a").worker(says="First.").end(), Journal("night.a~2").worker().end()
    sent_back = (SentBack(run_id="night.a", failure=FAILURE),)
    batch, item = await reports_of(*runs, stage="landed", tree=PATCH, sent_back=sent_back)

    says([batch], "pytest exited with status 1", "#123 Pluralize octopus")
    says([item], "E  assert octopi", "I added it.", "plural.py", but_not=["retinue apply"])
    assert html_of(item).count('class="superseded"') == 1


async def test_a_failure_has_the_test_its_output_and_the_next_command(says):
    kinds = ("failed", "wrongly_skipped", "missing", "unmatched", "tolerated", "fixed")
    names = dict.fromkeys(kinds, checks.TestNames())
    names["failed"] = checks.TestNames(count=1, first=("test_octopus",))
    evidence = checks.Evidence(exit_code=1, tests=checks.TestResults(passed=3, skipped=0, **names))
    journal = Journal("night.a")
    for _ in range(3):
        journal.worker(failure=FAILURE, evidence=evidence)
    journal.end("edge-cap", warnings=(ON_BASE,))
    reports = [await journal.report(), *await reports_of(journal, stage="failed", reason=EDGE_CAP)]

    words = ("test_octopus still failed after 3 attempts", "E  assert octopi", ON_BASE)
    says(reports, *words, 'retinue retry night.a "HINT"', but_not=["edge-cap", "routes:"])


async def test_an_items_own_check_does_not_fail_with_status_0(says):
    passed = checks.Evidence(exit_code=0)
    journal = Journal().worker(failure=FAILURE, evidence=passed, failed_check=0).end("edge-cap")

    says([await journal.report()], "status 1", "own check failed", but_not=["status 0"])


@pytest.mark.parametrize("of_release", ["5b31fde", "today"])
async def test_a_rejection_has_its_objections(of_release, says):
    journal, reply = Journal().worker(), '{"approve": false, "objections": ["Only a comment."]}'
    if of_release == "today":
        review = Review(worker_id="s1", patch=PATCH, approved=False, objections=["Only a comment."])
        journal.worker("reviewer", reply, Failure(kind="review", message="No."), review=review)
    else:
        journal.worker("reviewer", reply)
    run = await journal.end("stopped").report()

    says([run], "rejected the change", "Only a comment.", but_not=['"approve"'])
    assert (run.attempts[-1].status, run.attempts[-1].tone) == ("rejected", "bad")


async def test_a_question_is_shown_with_the_command_that_answers_it(says):
    asked = Failure(kind="needs-input", message="Octopi or octopuses?")
    journal = Journal("night.a").worker(failure=asked).end("needs-input", asked.message)
    reports = await reports_of(journal, stage="needs-input", failure=asked)

    says([await journal.report(), *reports], asked.message, 'retinue retry night.a "ANSWER"')


async def test_a_result_has_its_review_waivers_flaky_tests_and_left_out_linters(says):
    flaky = checks.TestNames(count=1, first=("test_clock",))
    evidence = checks.Evidence(exit_code=0, flaky=flaky, left_out_linters=("mypy src",))
    met = Criterion(text="It says octopuses", met=True, evidence="test_plural")
    journal = Journal("night.a").add(e.Scripted).worker(evidence=evidence)
    journal.end(
        review=Review(worker_id="s1", patch=PATCH, approved=True, criteria=[met]),
        concerns=[Concern(kind="changed-tests", message="test_octopi is gone")],
        waivers=[Waiver(kind="changed-tests", reason="Octopi is wrong", by="reviewer")],
    )
    run, (batch, item) = (
        await journal.report(),
        await reports_of(journal, stage="landed", tree=PATCH),
    )

    waived = ("changed-tests was waived by the reviewer", "test_octopi is gone", "Octopi is wrong")
    says([run, batch, item], *waived, "test_clock", "mypy src", "nothing was paid")
    says([run, item], "It says octopuses", "test_plural", "I added it.")
    assert "| 1 criterion met | `I added it.` |" in markdown_of(batch)
    says([await Journal().worker().end().report()], but_not=["nothing was paid", "waived"])


def test_a_decided_gate_is_drawn_as_visited_once():
    nodes = [OutlineNode(id="coder", kind="agent"), OutlineNode(id="release", kind="gate")]
    edges = [OutlineEdge(source="coder", target="release")]
    row = LedgerRow(**ROW, to="release", decision=GateResult(choice="ship", by="Ann"))
    merge = {"node": "release", "harness": "", "task": "", "checks_only": True}
    journal = Journal().worker().add(e.Spawned, "s1", **merge).gate().add(e.Routed, row=row)

    diagram = diagram_of(Outline(entry=("coder",), nodes=nodes, edges=edges), View("run", journal))

    assert [box.visits for box in diagram.boxes] == [1, 1]


async def test_a_run_whose_id_looks_like_an_option_gets_commands_that_work():
    run = await Journal("-my run").worker().end().report()

    assert [step.command for step in run.steps[2:4]] == [
        "retinue apply --branch retinue/my-run -- '-my run'",
        "retinue retry -- '-my run' \"REQUEST\"",
    ]
