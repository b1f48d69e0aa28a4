"""Running several tasks at once, and cancelling the rest when one fails."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar, cast

A = TypeVar("A")
B = TypeVar("B")


async def all_of(works: Iterable[Coroutine[Any, Any, A]]) -> tuple[A, ...]:
    """Every result, or the first error as it was raised."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in works]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return tuple(task.result() for task in tasks)


async def both(first: Coroutine[Any, Any, A], second: Coroutine[Any, Any, B]) -> tuple[A, B]:
    return cast(tuple[A, B], await all_of([first, second]))
