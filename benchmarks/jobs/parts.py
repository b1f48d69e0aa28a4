"""The parts that measure themselves, with a `measure()` of their own."""

import os
from collections.abc import Iterator, Mapping
from typing import Any
from unittest.mock import patch

from benchmarks import tool_call as tool_call_part
from benchmarks import workspace as workspace_part
from benchmarks.figure import Figure
from benchmarks.testbed import Testbed


async def workspace(_: Testbed) -> list[Figure]:
    """Preparing a workspace of 10,000 files, against `git clone`."""
    return list(_figures(await workspace_part.measure()))


async def tool_call(testbed: Testbed) -> list[Figure]:
    """What a host tool call takes beyond the tool's own time."""
    with patch.dict(os.environ, testbed.environment, clear=True):
        return list(_figures(await tool_call_part.measure()))


def _figures(measured: Mapping[str, Any], under: str = "") -> Iterator[Figure]:
    for name, value in measured.items():
        what = under + name.replace("_", " ")
        if isinstance(value, Mapping):
            yield from _figures(value, f"{what}: ")
        else:
            yield Figure(what, value, "")
