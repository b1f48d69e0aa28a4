from datetime import UTC, datetime

import pytest

from retinue.cli.render.tree import draw
from retinue.core.graph.models.budget import Budget
from retinue.core.payloads.status import Approval
from retinue.core.records.spend import Spend, Tokens
from retinue.journal import entries as e
from retinue.journal.view import View
from tests.cli.sample_run import HOSTILE


def crowd():
    def of(name):
        return {"at": datetime.now(UTC), "worker_id": f"my run:{name}"}

    entries = [e.Started(**of("lead"), node="lead", budget=Budget(max_tokens=2000))]
    for name in (f"s{number}" for number in range(100)):
        entries += [
            e.Spawned(**of(name), node="coder", harness="opencode", task=""),
            e.Progress(**of(name), doing=HOSTILE + "漢字" * 100, log=None),
            e.Spent(**of(name), total=Spend(tokens=Tokens(input=10))),
        ]
    entries += [e.Settled(**of(f"s{number}"), status="done") for number in range(60)]
    approval = Approval(call_id="c1", worker_id="my run:s99", tool="pay", arguments=HOSTILE * 9)
    return View("my run", [*entries, e.Waiting(**of("s99"), approval=approval)])


@pytest.mark.parametrize(("width", "height"), [(80, 24), (60, 16), (200, 60)])
def test_a_hundred_workers_fit_the_screen_with_the_urgent_ones_shown(width, height):
    lines = draw(crowd(), width, height)

    text = "\n".join(line.plain for line in lines)
    assert len(text.splitlines()) == len(lines) <= height
    assert max(line.cell_len for line in lines) <= width
    assert "\x1b" not in text
    assert "waits for 40 workers" in text
    assert "? s99 coder" in text
    assert "retinue approve 'my run' c1" in text
    assert "██████████░░░░░░░░░░ 1,000 of 2,000" in text
    hidden = int(text.partition("└─ and ")[2].split()[0])
    assert text.count("├─") + hidden == 100
