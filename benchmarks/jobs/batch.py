"""A long backlog against a short one, each under a new `retinue batch` process."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from temporalio.api.history.v1 import HistoryEvent

from benchmarks.figure import Figure
from benchmarks.repositories import commit_files
from benchmarks.testbed import NotDone, Testbed
from retinue.core.records.batch import BatchOutcome
from retinue.journal.chain import executions


@dataclass(frozen=True)
class Measured:
    seconds: float  # from the workflow's first event to its last
    peak_mb: float  # of the host
    largest_event: int  # bytes, in the batch's own history


async def batch(testbed: Testbed) -> list[Figure]:
    """A batch of 1,000 items against one of 100. --items sets the larger."""
    many = testbed.items or (10 if testbed.quick else 1000)
    few, repo = many // 10, commit_files(testbed.home.path / "repo", {"README": "A project.\n"})
    # A machine's speed drifts, so the short batch runs before and after the long one.
    before, long, after = [await _run(testbed, repo, items) for items in (few, many, few)]
    workflows = [each.raw_info async for each in testbed.client.list_workflows()]
    events = max(each.history_length for each in workflows)
    size = max(each.history_size_bytes for each in workflows) / 1e6
    time, memory = f"Time an item at {many:,}", f"Peak host memory at {many:,}"
    return [
        Figure(time, long.seconds / many, "s"),
        Figure(time, (before.seconds + after.seconds) / 2 / few, "s", f"At {few}"),
        Figure(memory, long.peak_mb, "MB"),
        Figure(memory, max(before.peak_mb, after.peak_mb), "MB", f"At {few}"),
        Figure("Largest history", size, "MB", note=f"the longest has {events:,} events"),
        Figure("Largest event", long.largest_event / 1e6, "MB"),
    ]


async def _run(testbed: Testbed, repo: Path, count: int) -> Measured:
    """Each item adds a file, has a check of its own, and goes through the merge queue."""
    folder = testbed.home.path
    (folder / "graph.json").write_text(json.dumps(_graph(repo)))
    (folder / "items.json").write_text(json.dumps([_item(number) for number in range(count)]))
    batch_id, peak = await run_batch(
        testbed, "graph.json", "items.json", model_url=testbed.model_url
    )
    events = await _events(testbed, batch_id)
    first, last = (event.event_time.ToNanoseconds() / 1e9 for event in (events[0], events[-1]))
    return Measured(last - first, peak / 1e6, max(event.ByteSize() for event in events))


async def run_batch(testbed: Testbed, *words: str | Path, model_url: str) -> tuple[str, int]:
    """The batch's id, and the most resident bytes of its host. Every item must land."""
    batch_id, peak = f"batch-{next(testbed.numbers)}", 0
    options = ("--id", batch_id, "--backend", "local", "--json")
    async with testbed.command("batch", *words, *options, model_url=model_url) as process:
        usage = psutil.Process(process.pid)
        while process.returncode is None:
            with suppress(psutil.Error):
                peak = max(peak, usage.memory_info().rss)
            await asyncio.sleep(0.1)
    if process.returncode:
        printed, log = testbed.command_output.read_text(), testbed.command_log.read_text()
        items = BatchOutcome.model_validate_json(printed).items if printed else ()
        reasons = (item.reason for item in items if item.status != "landed")
        raise NotDone(f"not every item landed: {next(reasons, log[-1000:])}")
    return batch_id, peak


async def _events(testbed: Testbed, batch_id: str) -> list[HistoryEvent]:
    handles = [
        testbed.client.get_workflow_handle(batch_id, run_id=run_id)
        for run_id in await executions(testbed.client, batch_id)
    ]
    return [event for handle in handles async for event in handle.fetch_history_events()]


def _graph(repo: Path) -> dict[str, object]:
    profile = {"harness": "cli-base", "model": {"provider": "openai", "default": "scripted"}}
    return {
        "nodes": [{"id": "coder", "profile": profile}],
        "entry": ["coder"],
        "workspace": {"repo": str(repo)},
        "deliverable": {"check": {"command": "test -s README", "onBase": "skip"}},
        "budget": {"maxTokens": 10**6},
    }


def _item(number: int) -> dict[str, object]:
    order = {"command": f"echo {number} | tee {number}.txt", "held": False, "prints": 0}
    return {"id": number, "task": json.dumps(order), "check": f"grep -x {number} {number}.txt"}
