"""A backlog on the ticket graph, where a user waits for the project's test suite."""

import asyncio
import json
import re
import resource
import time
from pathlib import Path

from benchmarks.figure import Figure
from benchmarks.jobs.batch import run_batch
from benchmarks.repositories import commit_files
from benchmarks.testbed import NotDone, Testbed
from retinue.testing import Call, Reply, Request, ScriptedModel

TICKETS, PARALLEL, SUITE_SECONDS = 20, 4, 5

# Only a run of the whole suite includes this test. The line that it prints goes to the blob store.
_SLOW_TEST = """import time, uuid

def test_slowly(capsys):
    with capsys.disabled():
        print("whole-suite-" + uuid.uuid4().hex)
    time.sleep({seconds})
"""
_SUITE_RUN = re.compile(rb"whole-suite-[0-9a-f]{32}")
_APPROVAL = {
    "approve": True,
    "criteria": [{"text": "The price is right", "met": True, "evidence": "the new test"}],
}


async def tickets(testbed: Testbed) -> list[Figure]:
    """Twenty tickets on the ticket graph, four at a time, with a test suite of 5 s."""
    count, suite = (3, 1) if testbed.quick else (TICKETS, SUITE_SECONDS)
    repo = await asyncio.to_thread(_project, testbed.home.path / "project", count, suite)
    items = [{"id": n, "task": f"Make price_{n} return {n}."} for n in range(1, count + 1)]
    (testbed.home.path / "items.json").write_text(json.dumps(items))
    async with ScriptedModel(_agents, keep_requests=False) as model:
        for command in (
            ("init", "--repo", str(repo)),
            ("check", "graph.yaml"),
        ):  # to fill the cache
            async with testbed.command(*command, model_url=model.url) as process:
                if await process.wait():
                    raise NotDone(f"{command[0]} failed: {testbed.command_log.read_text()[-1000:]}")
        earlier, cpu, began = _suite_runs(testbed), _cpu(testbed), time.perf_counter()
        words = ("items.json", "--repo", repo, "--parallel", str(PARALLEL))
        await run_batch(testbed, *words, model_url=model.url)
        seconds, cpu = time.perf_counter() - began, _cpu(testbed) - cpu
    if (runs := _suite_runs(testbed) - earlier) <= count:
        raise NotDone(f"the suite ran only {runs} times, for {count} tickets and their base")
    in_a_row = -(-count // PARALLEL) + 2  # the base, each group of tickets, and the last merge
    return [
        Figure("Runs of the whole suite for each ticket", runs / count),
        Figure("Time", seconds, "s", note=f"{seconds / (in_a_row * suite):.2f} times"),
        Figure("Time", in_a_row * suite, "s", f"{in_a_row} suite runs in a row"),
        Figure("CPU a ticket, with its tests", cpu / count, "s"),
    ]


def _project(folder: Path, count: int, suite_seconds: int) -> Path:
    files = {f"shop/price_{n}.py": f"def price_{n}():\n    return 0\n" for n in range(1, count + 1)}
    files["shop/__init__.py"] = ""
    files["requirements.txt"] = "pytest==8.3.4\n"
    files["tests/test_slow.py"] = _SLOW_TEST.format(seconds=suite_seconds)
    return commit_files(folder, files)


def _agents(request: Request) -> Reply | str:
    """The coder changes one function and adds its test, and the reviewer approves."""
    if '"criteria"' in request.task:
        return json.dumps(_APPROVAL)
    if request.turn:
        return "It returns the right price."
    name, price = re.findall(r"Make (\w+) return (\d+)", request.task)[0]
    test = f"from shop.{name} import {name}\n\ndef test_price():\n    assert {name}() == {price}"
    change = f"sed -i 's/return 0/return {price}/' shop/{name}.py"
    return Reply(
        calls=[Call("bash", {"command": f"{change}; echo '{test}' >tests/test_{name}.py"})]
    )


def _suite_runs(testbed: Testbed) -> int:
    blobs = (path for path in (testbed.home.path / "blobs").rglob("*") if path.is_file())
    return len({mark for path in blobs for mark in _SUITE_RUN.findall(path.read_bytes())})


def _cpu(testbed: Testbed) -> float:
    """Seconds of the server, and of the commands that have ended, with their sandboxes."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return ended.ru_utime + ended.ru_stime + testbed.server_cpu()
