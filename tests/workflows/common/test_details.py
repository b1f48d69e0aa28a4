"""What the Temporal UI is given to show."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from temporalio.api.sdk.v1 import WorkflowMetadata

from retinue import Host, tool
from retinue.core.graph.models.budget import Budget
from retinue.core.payloads.status import Status
from retinue.core.records.spend import Spend
from retinue.testing import Call, Reply, ScriptedModel
from retinue.workflows.common.ui import literal, of_run
from tests.needs import until
from tests.runs import graph, history_of, team

MARKUP = ["`", "``", "*", "_", "__", "<b>", "[a](b)", "![a](b)", "#", "\n", " ", "a", "1.", "&lt;"]
HOSTILE = "**b** <img src=x> [a](https://example.org) ` \n# head"


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(MARKUP), min_size=1).map("".join))
def test_any_text_in_a_label_is_rendered_as_itself(text):
    _, inline, _ = MarkdownIt().parse(literal(text, 1000))

    (only,) = inline.children
    assert only.type in ("text", "code_inline")
    assert only.content.split() == text.split()


@pytest.mark.parametrize("text", ["www.example.org", "https://example.org", "a@example.org"])
def test_an_address_in_a_label_cannot_become_a_link(text):
    assert literal(text) == f"`{text}`"


def test_dollars_are_code_so_that_the_ui_reads_no_formula():
    fields = dict.fromkeys(("running", "ledger", "approvals"), ())
    status = Status.model_construct(
        run_id="r", budget=Budget(max_usd=2), spent=Spend(usd=0.0013), **fields
    )

    assert "<code>0 tokens, $0.0013 of $2</code>" in MarkdownIt().render(of_run(status))


@tool(approval=True)
def pay(note: str) -> str:
    """Pay."""
    return "paid"


async def labels_of(client, workflow_id):
    summaries = [
        event.user_metadata.summary.data for event in await history_of(client, workflow_id)
    ]
    return [json.loads(summary) for summary in summaries if summary]


async def test_the_ui_gets_labels_and_live_details_in_which_agents_text_is_code(home, client):
    def worker(request):
        if "guess" in request.task or request.turn:
            return "41"
        return Reply(calls=[Call("pay", {"note": HOSTILE})])

    async with (
        ScriptedModel(team("guess", HOSTILE, worker=worker)) as model,
        Host(tools=[pay], providers={"openai": model.endpoint}) as host,
    ):
        run = await host.start(graph(tools=["pay"]))
        (asked,) = await until(run.approvals)
        metadata = await client.get_workflow_handle(run.id).query(
            "__temporal_workflow_metadata", result_type=WorkflowMetadata
        )
        await run.approve(asked.call_id)
        await run.outcome()

    page = MarkdownIt().render(metadata.current_details)
    for words in (
        f"Waits for approval of the call <code>{asked.call_id}</code>",
        " of 2,000,000 tokens</code>",
        f"<code>retinue show {run.id}</code>",
    ):
        assert words in page
    assert not any(tag in page for tag in ("<img", "<a ", "<h1", "<strong>b"))
    assert {"lead turn 1", "lead turn 3", "waiting for a person"} <= set(
        await labels_of(client, run.id)
    )
    assert any(
        e.HasField("timer_canceled_event_attributes") for e in await history_of(client, run.id)
    )
    assert {"coder turn 1", "tool pay", "check the output"} <= set(
        await labels_of(client, f"{run.id}:s1")
    )
