"""More of everything: workers under one lead, runs at once, and runs in one host's life."""

import asyncio
from statistics import median

from benchmarks.figure import Figure
from benchmarks.jobs.short import AT_ONCE
from benchmarks.testbed import OURS, Testbed
from benchmarks.work import Task

FEW = 10


async def wide(testbed: Testbed) -> list[Figure]:
    """One lead with 100 workers, against one with 10."""
    many = 12 if testbed.quick else 100
    seconds: dict[int, list[float]] = {FEW: [], many: []}
    async with testbed.contenders(OURS) as (ours,):
        for workers in [FEW, many, FEW]:
            batch = await testbed.run(ours, Task(workers=workers))
            seconds[workers].append(batch.seconds / workers)
    time = {workers: median(each) for workers, each in seconds.items()}
    memory = {workers: await _memory_of_each(testbed, workers) for workers in seconds}
    return [
        Figure(f"Time a worker at {many}", 1000 * time[many], "ms"),
        Figure(f"Time a worker at {many}", 1000 * time[FEW], "ms", f"At {FEW}"),
        Figure(f"Memory a worker at {many}", memory[many], "MB"),
        Figure(f"Memory a worker at {many}", memory[FEW], "MB", f"At {FEW}"),
    ]


async def _memory_of_each(testbed: Testbed, workers: int) -> float:
    """MB in a new host and in its sandboxes, while every worker waits for its last turn."""
    async with testbed.contenders(OURS) as (ours,):
        idle, _ = ours.memory()
        order = {"task": Task(workers=workers, held=True).text, "at_once": 1}
        running = asyncio.create_task(ours.ask(**order, numbers=[next(testbed.numbers)]))
        await asyncio.wait_for(testbed.model.ask(gather=workers), 120)
        host, sandboxes = ours.memory()
        await testbed.model.ask()
        await running
    return (host - idle + sandboxes) / workers / 1e6


async def load(testbed: Testbed) -> list[Figure]:
    """Five hundred short runs at once, on a host with the default limits."""
    few, many = (2, 20) if testbed.quick else (AT_ONCE, 10 * AT_ONCE)
    testbed.max_sandboxes = None
    async with testbed.contenders(OURS) as (ours,):
        # A machine's speed drifts from minute to minute, so small batches surround the large one.
        before, large, after = [
            await testbed.run(ours, Task(), runs=runs, at_once=runs) for runs in (few, many, few)
        ]
    what = f"Runs a second at {many}"
    return [
        Figure(what, many / large.seconds),
        Figure(what, 2 * few / (before.seconds + after.seconds), who=f"At {few}"),
        Figure("Model calls made twice", large.model_calls - many * Task().model_calls),
    ]


async def soak(testbed: Testbed) -> list[Figure]:
    """The memory of one host over 1,000 runs, ten at a time."""
    step, sizes = 2 if testbed.quick else 100, []
    async with testbed.contenders(OURS) as (ours,):
        for _ in range(10):
            await testbed.run(ours, Task(), runs=step, at_once=10)
            sizes.append(ours.memory()[0] / 1e6)
    what = f"Host memory after {10 * step:,} runs"
    return [Figure(what, sizes[-1], "MB"), Figure(what, sizes[1], "MB", f"After {2 * step}")]
