"""What the Temporal UI is given to show."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from temporalio.api.sdk.v1 import WorkflowMetadata

from retinue import Host, tool
from retinue.testing import Call, Reply, ScriptedModel
from retinue.workflows.common.ui import literal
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
        f"<code>retinue approve {run.id} {asked.call_id}</code>",
        "of 2,000,000 tokens",
        "spawns: 2 of 10",
        "s0 <code>coder</code> failed the check",
        "<code>lead</code> leads",
        "&lt;img src=x&gt;",
    ):
        assert words in page
    assert not any(tag in page for tag in ("<img", "<a ", "<h1", "<strong>b"))
    assert {"lead turn 1", "lead turn 3"} <= set(await labels_of(client, run.id))
    assert {"coder turn 1", "tool pay", "check the output"} <= set(
        await labels_of(client, f"{run.id}:s1")
    )
