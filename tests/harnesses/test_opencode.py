"""What Retinue adds to the real OpenCode: compaction, background processes and providers' needs."""

import json
from dataclasses import replace

import pytest

from retinue.harnesses.registry import HARNESSES
from retinue.testing import Call, Reply
from retinue.testing.harness_conformance.trial import HarnessTrial
from tests.host.agents.samples import PNG

pytestmark = pytest.mark.usefixtures("sandboxes")

OPENCODE = HARNESSES["opencode"]
TASK = "Read all thirty pages, and keep this sentence word for word."


def bash(command, **more):
    return Reply(calls=[Call("bash", {"command": command, **more})])


class PageReader:
    """Reads pages of 3,000 tokens, whatever it is shown of the earlier ones."""

    def __init__(self, pages, notes=""):
        self._pages, self._notes = iter(range(pages)), notes

    def __call__(self, request):
        if not request.tools:
            return "Some pages were read."
        if (page := next(self._pages, None)) is None:
            return "All read."
        return Reply(self._notes, bash(f"yes 'page {page:05} ' | head -n 1000").calls)


def notes(launched):
    return "\n".join(entry.text for entry in launched.entries if entry.kind == "note")


async def test_it_drops_old_results_and_then_summarizes_to_stay_in_the_window():
    async with HarnessTrial(OPENCODE, "claude-sonnet-5-5") as trial:
        task = await trial.task(TASK, context_window=40_000)
        script = PageReader(30, notes="A note that stays. " * 150)
        launched = await trial.launch(await trial.sandbox({}), task, script, window=40_000)

    assert launched.reply == "All read."
    said = notes(launched)
    assert 0 <= said.find("tool results were dropped") < said.find("summarizes")
    assert "overflowed" not in said
    assert [entry.kind for entry in launched.entries].count("end") == 1
    working = [request for request in launched.requests if request.tools]
    assert len(working) == 31
    assert all(TASK in request.task and "Work." in request.system for request in working)


async def test_it_summarizes_a_resumed_conversation_when_the_server_reports_an_overflow():
    async with HarnessTrial(OPENCODE, "deepseek-v4-pro") as trial:
        sandbox = await trial.sandbox({})
        await trial.launch(sandbox, await trial.task(TASK, api="chat"), PageReader(4))
        task = replace(await trial.task("Read on."), context_window=None, max_output=1000)
        launched = await trial.launch(sandbox, task, PageReader(4), window=28_000)

    assert launched.reply == "All read."
    assert "overflowed" in notes(launched)
    (summary,) = [request for request in launched.requests if not request.tools]
    assert TASK in summary.task
    last = launched.requests[-1]
    assert last.task.count(TASK) == last.task.count("Read on.") == 1
    assert "Some pages were read." in json.dumps(last.body)


async def test_a_background_server_lives_on_and_openrouter_gets_images_and_its_reasoning():
    turns = [
        bash("python3 -m http.server 8123 --bind 127.0.0.1 & echo started; exit 1"),
        bash("echo before; sleep 600", timeout=300),
        bash(
            "until curl -sf --noproxy '*' 127.0.0.1:8123/a.txt; do sleep 0.1; done; "
            "echo; echo kept >/dev/stderr",
            timeout=30_000,
        ),
        Reply(calls=[Call("read", {"filePath": "dot.png"})]),
        "Done.",
    ]
    async with HarnessTrial(OPENCODE, "anthropic/claude-sonnet-5.5") as trial:
        sandbox = await trial.sandbox({"a.txt": "served"})
        await sandbox.write("dot.png", PNG)
        task = await trial.task("Go.", provider="openrouter", api="chat", reasoning_effort="low")
        launched = await trial.launch(sandbox, task, lambda request: turns[request.turn])

    started, timed_out, fetched, _ = (request.results[0] for request in launched.requests[1:])
    assert started.split()[0] == "started"
    assert "timeout" not in started
    assert timed_out.startswith("before")
    assert "exceeding timeout" in timed_out
    assert fetched.split() == ["served", "kept"]
    last = launched.requests[-1]
    assert (last.images, last.effort) == (1, "low")
    assert all(message.reasoning for message in last.messages if message.role == "assistant")
    assert "cache_control" in json.dumps(last.body)
