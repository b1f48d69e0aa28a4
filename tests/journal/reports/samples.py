"""Journals that would take too long to make with real runs."""

import hashlib
from datetime import UTC, datetime, timedelta

from retinue.core.graph.outline import Outline, OutlineEdge, OutlineNode
from retinue.core.payloads import checks
from retinue.core.payloads.batch import Backlog, BatchProgress, Item, ItemState
from retinue.core.records.agent import AgentEvent
from retinue.core.records.outcome import GateResult, LedgerRow, NoWinner, Outcome, Output, Winner
from retinue.core.records.record import BlobRef
from retinue.core.records.spend import Spend, Tokens
from retinue.journal import entries as e
from retinue.journal.batch_view import BatchView
from retinue.journal.reports.batches import read_batch
from retinue.journal.reports.runs import read_run
from retinue.journal.view import View
from retinue.repo.workspaces.diffs import Diffs
from retinue.storage.agent_log import Page
from retinue.storage.blobs.store import BlobMissing

TOKEN = "ghp_" + "a1B2" * 9
HOSTILE = (
    "MARK @octocat fixes #1 [a](https://example.org/a) ![b](https://example.org/b.png) \\| x | `` `"
    '</pre></title></style></svg><img src="https://example.org/c.png"><script>alert(1)</script>'
    f"{{{{ 7 * 7 }}}} \x1b[2J\u202e {TOKEN} https://me:hunter2pass@example.org"
    "\n```\n````\n~~~\n# MARK\n<!-- MARK\r===\n"
)
SPENT = Spend(tokens=Tokens(input=90_000, output=4_000), usd=0.31)
START = datetime(2030, 1, 1, 22, tzinfo=UTC)
CODE = "".join(f'def part_{n}(x):\n    return x + {n}, "text"  # why\n' for n in range(300))


class Blobs(dict):
    def put(self, content):
        ref = BlobRef(digest=f"sha256:{hashlib.sha256(content).hexdigest()}", size=len(content))
        self[ref] = content
        return ref

    async def get(self, ref):
        if ref not in self:
            raise BlobMissing(ref.digest)
        return self[ref]

    def log(self, events):
        return self.put(Page(before=None, start=0, entries=events).model_dump_json().encode())


def new_file(path, text):
    lines = text.removesuffix("\n").split("\n")
    name = "".join(f"\\{byte:03o}" for byte in path.encode())
    head = f'diff --git "a/{name}" "b/{name}"\nnew file mode 100644\n@@ -0,0 +1,{len(lines)} @@\n'
    return (head + "".join(f"+{line}\n" for line in lines)).encode()


def journal(run_id, blobs, text, patch, *, wins=True, turns=1, at=START):
    """A lead's run with one worker. `text` is in each place where a person or an agent writes."""
    lead, worker = f"{run_id}:lead", f"{run_id}:s0"
    names = checks.TestNames(count=2, first=(text,))
    kinds = ("failed", "wrongly_skipped", "missing", "unmatched", "tolerated", "fixed")
    tests = checks.TestResults(passed=5, skipped=0, **dict.fromkeys(kinds, names))
    out = Output(content=text, patch=patch)
    said = [AgentEvent(kind=kind, tool="bash", text=text) for kind in ("say", "call", "result")]
    printed = [AgentEvent(kind="note", tool="check", text=text)]
    outline = Outline(
        entry=("lead",),
        nodes=[OutlineNode(id=name, kind="agent", about=text) for name in ("lead", "coder")],
        edges=[OutlineEdge(source="lead", target="coder", label=text)],
    )
    decision = GateResult(choice="ship", by=text, comment=text)
    gate = {"edge": "e", "from": "coder", "to": "gate", "traversal": 1, "outcome": "delivered"}
    won = Winner(worker_id=worker, out=out, spent_total=SPENT)
    lost = NoWinner(reason="no-result-selected", detail=text, spent_total=SPENT)
    outcome = Outcome(run_id=run_id, result=won if wins else lost, warnings=(text,))
    end = at + timedelta(minutes=5)
    return [
        e.Started(at=at, worker_id=lead, node="lead", task=text, checks=(text,), outline=outline),
        e.Spawned(at=at, worker_id=worker, node="coder", harness="opencode", task=text),
        e.Printed(at=at, worker_id=worker, step="1", log=blobs.log(printed * turns)),
        e.Routed(at=at, worker_id=lead, row=LedgerRow(**gate, decision=decision)),
        e.Settled(
            at=end,
            worker_id=worker,
            status="done",
            valid=wins,
            reason=None if wins else text,
            output=out,
            patch=patch,
            log=blobs.log(said * turns),
            spent=SPENT,
            warnings=() if wins else (f"{run_id} {text}",),
            evidence=checks.Evidence(exit_code=0, tests=tests),
        ),
        e.Ended(at=end, worker_id=lead, state="completed", outcome=outcome),
    ]


async def run_report(text, room=0, *, blobs=None, code=None, **options):
    stored = Blobs()
    patch = stored.put(new_file(text[:300] + ".py", code or text))
    entries = journal("run", stored, text, patch, **options)
    return await read_run(
        View("run", entries), entries, Diffs(stored if blobs is None else blobs), room
    )


async def batch_report(count, text, room=0, *, code=None, turns=1):
    """Every tenth item fails, and the others pass without being merged."""
    blobs, states = Blobs(), {}
    for index in range(count):
        fails, run_id = index % 10 == 9, f"night.T-{index}"
        states[run_id] = ItemState(
            index=index,
            id=f"T-{index}",
            stage="failed" if fails else "passed",
            reason=text if fails else None,
            run_ids=(run_id,),
            spent=SPENT,
            patch=blobs.put(new_file(f"src/part_{index}.py", code or text)),
        )

    async def journal_of(run_id, whole):
        state = states[run_id]
        at, wins = START + timedelta(minutes=state.index), state.stage == "passed"
        return journal(run_id, blobs, text, state.patch, wins=wins, turns=turns, at=at)

    items = [Item(id=state.id, task=text, check=text) for state in states.values()]
    progress = BatchProgress(
        backlog=blobs.put(b""),
        caps={"nanodollars": 100 * 10**9},
        merge=False,
        items=tuple(states.values()),
        landed_tree=None,
        spent=sum((SPENT for _ in items), Spend()),
    )
    backlog = Backlog(graph={}, items=items, checks=(), checks_of=(), budgets={})
    view = BatchView(batch_id="night", backlog=backlog, progress=progress, ended="completed")
    return await read_batch(view, journal_of, Diffs(blobs), room)
