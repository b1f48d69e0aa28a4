"""What tests do about a missing part, and how they wait."""

import asyncio
import inspect
import os

import pytest


def missing(reason):
    """Skip on a user's machine. CI must have every part, so there it fails."""
    if os.environ.get("CI"):
        pytest.fail(f"CI lacks a part: {reason}")
    pytest.skip(reason)


async def until(condition, timeout=60):
    """Wait for `condition()`, plain or async, to give something true, and return that."""
    async with asyncio.timeout(timeout):
        pause = 0.05
        while True:
            value = condition()
            if inspect.isawaitable(value):
                value = await value
            if value:
                return value
            await asyncio.sleep(pause)
            pause = min(pause * 1.1, 0.15)  # asking takes CPU from the work
