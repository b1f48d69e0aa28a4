"""Storing, resuming and compacting the built-in loop's conversations."""

import pytest
from temporalio.api.common.v1 import Payloads

from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.model import ConversationInput
from retinue.core.records.spend import PricedModel
from retinue.host.conversations import ConversationStore
from retinue.journal.references import References
from retinue.models.compaction import drop_old_output, plan_summary, with_team
from retinue.models.conversation import estimated_tokens
from retinue.runtime.client.converter import data_converter
from retinue.storage.blobs.directory import DirectoryStore

CLAUDE = PricedModel(provider="p", name="claude-sonnet-5-5", api="messages", images=True)
SYSTEM = {"role": "system", "content": "Be brief."}
THINKING = {"type": "thinking", "thinking": "", "signature": "z"}


def task(text):
    return {"role": "user", "content": text, "kind": "task"}


def reply(call_id):
    call = {"id": call_id, "type": "function", "function": {"name": "f", "arguments": "{}"}}
    parts = [THINKING, {"type": "tool_use", "id": call_id, "name": "f", "input": {}}]
    return {"role": "assistant", "content": None, "tool_calls": [call], "parts": parts}


def result(call_id, text="ok"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def step(after, *new, model=CLAUDE):
    return ConversationInput(turn=0, after=after, new=new, model=model, input_tokens=0)


@pytest.fixture
def blobs(tmp_path):
    return DirectoryStore(tmp_path)


async def stored(blobs, *turns):
    """The pages of a conversation. A new store, as on another host, writes each one."""
    pages = [None]
    for turn in turns:
        store = ConversationStore()
        conversation = await store.open(blobs, step(pages[-1], *turn))
        pages.append(await store.save(blobs, conversation, keep=True))
    return pages[1:]


async def test_a_page_holds_only_its_turn_and_any_host_loads_them_all(blobs):
    turns = [SYSTEM, task("long " * 999), reply("a")], [result("a"), reply("b")]
    *_, last = await stored(blobs, *turns)

    loaded = await ConversationStore().open(blobs, step(last, result("b")))

    assert last.size < 999
    assert list(loaded.messages) == [*turns[0], *turns[1], result("b")]


@pytest.mark.parametrize(
    ("system", "model", "parts"),
    [
        (SYSTEM, CLAUDE, ["thinking", "tool_use"]),
        (SYSTEM | {"content": "Be thorough."}, CLAUDE, ["tool_use"]),
        (SYSTEM, CLAUDE.model_copy(update={"name": "other", "api": "chat"}), []),
    ],
    ids=["the same agent", "another prompt", "another model"],
)
async def test_a_resumed_conversation_keeps_what_the_new_agent_accepts(blobs, system, model, parts):
    (last,) = await stored(blobs, [SYSTEM, task("one"), reply("a")])

    resumed = await ConversationStore().open(blobs, step(last, system, task("two"), model=model))

    prompt, first, answer, lost, second = resumed.messages
    assert (prompt, first, second) == (system, task("one"), task("two"))
    assert [part["type"] for part in answer.get("parts", ())] == parts
    assert (lost["tool_call_id"], "not recorded" in lost["content"]) == ("a", True)


async def test_the_last_page_alone_keeps_every_page_and_image_from_gc(blobs):
    image = await blobs.put(b"pixels")
    shown = result("a") | {"images": [{"mediaType": "image/png", "data": image.model_dump()}]}
    pages = await stored(blobs, [SYSTEM, task("one"), reply("a")], [shown], [task("two")])
    saved = SavedConversation(harness="cli-base", last_page=pages[-1])

    found = References(None)
    await found.add(Payloads(payloads=await data_converter().encode([{"resume": saved}])), "run")
    await found.add_nested(blobs)

    assert found.blobs == {*pages, image}


def reading(count):
    return [each for n in range(count) for each in (reply(str(n)), result(str(n), "x" * 4000))]


def test_old_output_is_dropped_once_and_recent_output_stays():
    shorter = drop_old_output([SYSTEM, task("one"), *reading(9)], 10_000)

    kept = [len(message["content"]) == 4000 for message in shorter if message["role"] == "tool"]
    assert kept == [False] * 7 + [True] * 2
    assert drop_old_output(shorter, 10_000) == shorter


def test_results_that_alone_exceed_the_window_are_cut_to_fit():
    messages = [SYSTEM, task("one"), reply("a"), *(result("a", "x" * 30_000) for _ in range(5))]
    assert sum(map(estimated_tokens, drop_old_output(messages, 8000))) < 4000


def test_a_summary_keeps_the_prompt_the_first_and_latest_task_and_the_last_turn():
    messages = [SYSTEM, task("one"), *reading(2), task("two"), *reading(2), task("three")]
    plan = plan_summary(with_team([*messages, *reading(3)], "old list"), 10_000)

    shorter = with_team(plan.apply("So far, so good."), "new list")

    assert shorter[:3] == [SYSTEM, task("one"), task("three")]
    assert [m["content"].splitlines()[-1] for m in shorter[3:5]] == ["So far, so good.", "new list"]
    assert shorter[5:] == reading(3)[-2:]
    assert "[user] two" in plan.prompt().messages[1]["content"]
