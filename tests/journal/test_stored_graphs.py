"""The journal of a stored run has its graph, whatever today's rules say."""

from temporalio.contrib.pydantic import pydantic_data_converter

from retinue.core.graph import rules
from retinue.core.graph.errors import Problem
from retinue.journal.decoding import Decoder
from retinue.journal.team import RunReader
from tests.replay.stored import history_files, read_history


async def test_a_stricter_rule_drops_no_stored_graph(monkeypatch):
    monkeypatch.setattr(rules, "_rule_problems", lambda *_: iter([Problem("", "is refused now")]))
    read = 0
    for file in (each for each in history_files() if "+" not in each.name):
        history = read_history(file)
        first = history.events[0]
        if first.workflow_execution_started_event_attributes.workflow_type.name == "GraphRun":
            decoder = Decoder(pydantic_data_converter, history.workflow_id)
            started = await RunReader(decoder).read(first)
            assert started.outline.nodes, file
            assert started.checks, file
            read += 1
    assert read > 30
