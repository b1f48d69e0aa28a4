"""A lead's turn, one worker, and a lead's turn: with one shell call, or a typical 30."""

from collections import Counter
from statistics import median

from benchmarks.figure import Figure
from benchmarks.history import stored
from benchmarks.testbed import FLEET, LANGGRAPH, OURS, PEERS, TEMPORAL_PEERS, Batch, Testbed
from benchmarks.work import PAGE_BYTES, Task

AT_ONCE = 50
TYPICAL = Task(prints=29, first=f"seq 1000 9999 | head -c {PAGE_BYTES}")


async def short(testbed: Testbed) -> list[Figure]:
    """One run at a time."""
    batches = await _interleaved(
        testbed, Task(), rounds=2 if testbed.quick else 10, runs=4, at_once=1
    )
    return await _latencies(testbed, batches)


async def typical(testbed: Testbed) -> list[Figure]:
    """One worker with 30 shell calls of 4 KB, one run at a time."""
    rounds = 1 if testbed.quick else 5
    batches = await _interleaved(testbed, TYPICAL, rounds=rounds, runs=2, at_once=1)
    return await _latencies(testbed, batches)


async def _latencies(testbed: Testbed, batches: dict[str, list[Batch]]) -> list[Figure]:
    p50 = {
        name: 1000 * median(run["seconds"] for batch in own for run in batch.runs)
        for name, own in batches.items()
    }
    best = min(TEMPORAL_PEERS, key=p50.__getitem__)
    figures = [Figure("p50", value, "ms", name) for name, value in p50.items()]
    figures.append(Figure(f"p50 against {best}", p50[OURS] / p50[best], "times"))
    figures.append(Figure(f"p50 against {LANGGRAPH}", p50[OURS] / p50[LANGGRAPH], "times"))
    for name in (OURS, FLEET, *TEMPORAL_PEERS):
        history = await stored(testbed.client, batches[name][-1].runs[-1]["id"])
        note = f"{history.workflow_tasks} workflow tasks, {history.activities} activities"
        figures.append(Figure("events a run", len(history.events), "", name, note=note))
        figures.append(Figure("history a run", history.bytes / 1e3, "kB", name))
    return figures


async def crowd(testbed: Testbed) -> list[Figure]:
    """Fifty short runs at once."""
    return await _under_load(testbed, Task(), AT_ONCE)


async def typical_load(testbed: Testbed) -> list[Figure]:
    """Ten typical runs at once."""
    return await _under_load(testbed, TYPICAL, 10)


async def _under_load(testbed: Testbed, task: Task, at_once: int) -> list[Figure]:
    rounds = 1 if testbed.quick else 3
    batches = await _interleaved(testbed, task, rounds=rounds, runs=at_once, at_once=at_once)
    rate = {name: median(at_once / b.seconds for b in own) for name, own in batches.items()}
    best = max(TEMPORAL_PEERS, key=rate.__getitem__)
    figures = [Figure("rate", value, "runs/s", name) for name, value in rate.items()]
    figures.append(Figure(f"time against {best}", rate[best] / rate[OURS], "times"))
    figures.append(Figure(f"time against {LANGGRAPH}", rate[LANGGRAPH] / rate[OURS], "times"))
    for name, own in batches.items():
        for part, seconds in sum((batch.cpu for batch in own), Counter[str]()).items():
            if (name, part) != (LANGGRAPH, "server"):
                each = 1000 * seconds / (rounds * at_once)
                figures.append(Figure(f"{part} CPU a run", each, "ms", name))
    return figures


async def _interleaved(
    testbed: Testbed, task: Task, *, rounds: int, runs: int, at_once: int
) -> dict[str, list[Batch]]:
    """The order rotates each round, so that no contender always runs after the same one."""
    async with testbed.contenders(OURS, FLEET, *PEERS) as children:
        batches: dict[str, list[Batch]] = {child.name: [] for child in children}
        for number in range(rounds):
            first = number % len(children)
            for child in children[first:] + children[:first]:
                batch = await testbed.run(child, task, runs=runs, at_once=at_once)
                batches[child.name].append(batch)
    return batches
