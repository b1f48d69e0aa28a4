"""A lead's turn, one worker, and a lead's turn: with one shell call, or a typical 30."""

from statistics import median

from benchmarks.figure import Figure
from benchmarks.history import stored
from benchmarks.testbed import FLEET, LANGGRAPH, OURS, PEERS, TEMPORAL_PEERS, Batch, Testbed
from benchmarks.work import PAGE_BYTES, Task

AT_ONCE = 50
TYPICAL = Task(prints=29, first=f"seq 1000 9999 | head -c {PAGE_BYTES}")


async def short(testbed: Testbed) -> list[Figure]:
    """One run at a time."""
    rounds, runs = (1, 1) if testbed.quick else (5, 4)
    return await _latencies(testbed, Task(), rounds, runs)


async def typical(testbed: Testbed) -> list[Figure]:
    """One worker with 30 shell calls of 4 KB, one run at a time."""
    return await _latencies(testbed, TYPICAL, 1 if testbed.quick else 5, 1)


async def _latencies(testbed: Testbed, task: Task, rounds: int, runs: int) -> list[Figure]:
    batches, figures = await _interleaved(testbed, task, rounds=rounds, runs=runs, at_once=1), []
    for name, own in batches.items():
        seconds = median(run["seconds"] for batch in own for run in batch.runs)
        figures.append(Figure("Median time", 1000 * seconds, "ms", name))
    for name in (OURS, *TEMPORAL_PEERS):
        history = await stored(testbed.client, batches[name][-1].runs[-1]["id"])
        events = f"{len(history.events)} events"
        figures.append(Figure("History of a run", history.bytes / 1e3, "kB", name, events))
    return figures


async def crowd(testbed: Testbed) -> list[Figure]:
    """Fifty short runs at once."""
    return await _under_load(testbed, Task(), 5 if testbed.quick else AT_ONCE)


async def typical_load(testbed: Testbed) -> list[Figure]:
    """Ten typical runs at once."""
    return await _under_load(testbed, TYPICAL, 2 if testbed.quick else 10)


async def _under_load(testbed: Testbed, task: Task, at_once: int) -> list[Figure]:
    rounds = 1 if testbed.quick else 3
    batches = await _interleaved(testbed, task, rounds=rounds, runs=at_once, at_once=at_once)
    figures = []
    for name, own in batches.items():
        figures.append(Figure("Runs a second", median(at_once / b.seconds for b in own), who=name))
        cpu = {part: 1000 * median(b.cpu[part] for b in own) / at_once for part in own[0].cpu}
        if name == LANGGRAPH:
            cpu.pop("server", None)
        host = f"{cpu['host']:,.0f} in the host"
        figures.append(Figure("CPU a run", sum(cpu.values()), "ms", name, host))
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
