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
    many = 30 if testbed.quick else 100
    seconds: dict[int, list[float]] = {FEW: [], many: []}
    async with testbed.contenders(OURS) as (ours,):
        for workers in [FEW, many, FEW] * (1 if testbed.quick else 2):
            batch = await testbed.run(ours, Task(workers=workers))
            seconds[workers].append(batch.seconds / workers)
    time = {workers: median(each) for workers, each in seconds.items()}
    memory = {workers: await _memory_of_each(testbed, workers) for workers in seconds}
    against = f"a worker, {many} against {FEW}"
    return [
        *(Figure(f"time a worker at {n}", 1000 * each, "ms") for n, each in time.items()),
        Figure(f"time {against}", time[many] / time[FEW], "times"),
        *(
            Figure(f"memory a worker at {n}", sum(each), "MB", note=f"{each[0]:.2f} in the host")
            for n, each in memory.items()
        ),
        Figure(f"memory {against}", sum(memory[many]) / sum(memory[FEW]), "times"),
    ]


async def _memory_of_each(testbed: Testbed, workers: int) -> tuple[float, float]:
    """MB in a new host and in its sandboxes, while every worker waits for its last turn."""
    async with testbed.contenders(OURS) as (ours,):
        idle, _ = ours.memory()
        order = {"task": Task(workers=workers, held=True).text, "at_once": 1}
        running = asyncio.create_task(ours.ask(**order, numbers=[next(testbed.numbers)]))
        await asyncio.wait_for(testbed.model.ask(gather=workers), 120)
        host, sandboxes = ours.memory()
        await testbed.model.ask()
        await running
    return (host - idle) / workers / 1e6, sandboxes / workers / 1e6


async def load(testbed: Testbed) -> list[Figure]:
    """Ten times as many runs at once as in `crowd`."""
    many = AT_ONCE * (2 if testbed.quick else 10)
    seconds: dict[int, list[float]] = {AT_ONCE: [], many: []}
    repeats = 0
    async with testbed.contenders(OURS) as (ours,):
        # A machine's speed drifts from minute to minute, so small batches surround each large one.
        for runs in [AT_ONCE, many, AT_ONCE] * (1 if testbed.quick else 3):
            batch = await testbed.run(ours, Task(), runs=runs, at_once=runs)
            seconds[runs].append(batch.seconds / runs)
            repeats += batch.model_calls - runs * Task().model_calls
    time = {runs: median(each) for runs, each in seconds.items()}
    growth = time[many] / time[AT_ONCE]
    return [
        *(Figure(f"rate at {runs} at once", 1 / each, "runs/s") for runs, each in time.items()),
        Figure(f"time a run, {many} against {AT_ONCE}", growth, "times"),
        Figure("model calls made twice", repeats, ""),
    ]


async def soak(testbed: Testbed) -> list[Figure]:
    """The memory of one host over 1,000 runs, ten at a time."""
    step, sizes = 10 if testbed.quick else 100, []
    async with testbed.contenders(OURS) as (ours,):
        for _ in range(10):
            await testbed.run(ours, Task(), runs=step, at_once=10)
            sizes.append(ours.memory()[0] / 1e6)
    course = " ".join(f"{size:.0f}" for size in sizes)
    what = f"host memory after {10 * step:,} runs"
    return [
        Figure(what, sizes[-1], "MB", note=f"every {step} runs: {course}"),
        Figure(f"{what} against {2 * step}", sizes[-1] / sizes[1], "times"),
    ]
