"""A long backlog against a short one, each under a new `retinue batch` process."""

import asyncio
import json
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil
from temporalio.api.history.v1 import HistoryEvent

from benchmarks.chaos.deployment import make_repository
from benchmarks.figure import Figure
from benchmarks.testbed import NotDone, Testbed
from retinue.core.records.batch import BatchOutcome
from retinue.journal.chain import executions


@dataclass(frozen=True)
class Measured:
    seconds: float  # from the workflow's first event to its last
    peak_mb: float  # of the host
    largest_event: int  # bytes, in the batch's own history
    checks: int  # the sandboxed merges and checks that the batch itself started


async def batch(testbed: Testbed) -> list[Figure]:
    """A batch of 1,000 items against one of 100. --items sets the larger."""
    many = testbed.items or (40 if testbed.quick else 1000)
    few, repo = many // 10, testbed.home.path / "repo"
    make_repository(repo)
    one = await _run(testbed, repo, 1)
    # A machine's speed drifts, so the short batch runs before and after the long one.
    before, long, after = [await _run(testbed, repo, items) for items in (few, many, few)]
    runs = {few: (before, after), many: (long,)}
    time = {n: median(it.seconds for it in each) / n for n, each in runs.items()}
    peak = {n: median(it.peak_mb for it in each) for n, each in runs.items()}
    memory = {n: max(peak[n] - one.peak_mb, 1) / n for n in runs}  # under 1 MB is noise
    workflows = [each.raw_info async for each in testbed.client.list_workflows()]
    events = max(each.history_length for each in workflows)
    size = max(each.history_size_bytes for each in workflows) / 2**20
    against = f"an item, {many:,} against {few}"
    return [
        *(Figure(f"time an item at {n:,}", 1000 * each, "ms") for n, each in time.items()),
        Figure(f"time {against}", time[many] / time[few], "times"),
        *(
            Figure(f"host memory an item at {n:,}", each, "MB", note=f"peak {peak[n]:.0f} MB")
            for n, each in memory.items()
        ),
        Figure(f"host memory {against}", memory[many] / memory[few], "times"),
        Figure(f"merge queue's checks an item at {many:,}", long.checks / many, ""),
        Figure("longest history", events, "events"),
        Figure("largest history", size, "MB"),
        Figure("largest event", long.largest_event / 2**20, "MB"),
    ]


async def _run(testbed: Testbed, repo: Path, count: int) -> Measured:
    """Each item adds a file, has a check of its own, and goes through the merge queue."""
    batch_id, folder = f"batch-{next(testbed.numbers)}", testbed.home.path
    (folder / "graph.json").write_text(json.dumps(_graph(repo)))
    (folder / "items.json").write_text(json.dumps([_item(number) for number in range(count)]))
    out, log = folder / "batch.out", folder / "batch.log"
    with out.open("w") as stdout, log.open("w") as stderr:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "retinue", "batch", "graph.json", "items.json"),
            *("--id", batch_id, "--backend", "local", "--json"),
            cwd=folder,
            env=testbed.environment
            | {"OPENAI_BASE_URL": testbed.model_url, "OPENAI_API_KEY": "sk-dummy"},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
    peak = await _peak_memory(process)
    if process.returncode:
        printed = out.read_text()
        items = BatchOutcome.model_validate_json(printed).items if printed else ()
        reasons = (item.reason for item in items if item.status != "landed")
        raise NotDone(f"not every item landed: {next(reasons, log.read_text()[-1000:])}")
    events = await _events(testbed, batch_id)
    first, last = (event.event_time.ToNanoseconds() / 1e9 for event in (events[0], events[-1]))
    children = (e.child_workflow_execution_started_event_attributes.workflow_type for e in events)
    checks = sum(kind.name == "Delegation" for kind in children)
    return Measured(last - first, peak / 1e6, max(event.ByteSize() for event in events), checks)


async def _peak_memory(process: asyncio.subprocess.Process) -> int:
    """Resident bytes, sampled until the process ends."""
    usage, peak = psutil.Process(process.pid), 0
    try:
        while process.returncode is None:
            with suppress(psutil.Error):
                peak = max(peak, usage.memory_info().rss)
            await asyncio.sleep(0.2)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    return peak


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
