"""The latency that the relay, authentication and the budget hold add to an agent's model call."""

import json
import shlex
import sys
from pathlib import Path
from statistics import median

from benchmarks import work
from benchmarks.figure import Figure
from benchmarks.model import DRIP_SECONDS
from benchmarks.testbed import OURS, Testbed

_PROBE = Path(__file__).with_name("gateway_probe.py")


async def gateway(testbed: Testbed) -> list[Figure]:
    """The time added before the first streamed byte, and to each event after it."""
    task = work.Task(harness="opencode", first=shlex.join(["python3", "-c", _PROBE.read_text()]))
    async with testbed.contenders(OURS) as (ours,):
        reply = (await testbed.run(ours, task)).runs[0]["reply"]
    through = json.loads(reply.splitlines()[0])
    direct = json.loads(
        await work.bash(shlex.join([sys.executable, str(_PROBE), testbed.model_url]))
    )
    ours_ms, direct_ms = median(through["first_bytes"]), median(direct["first_bytes"])
    lags, gap = through["lags"], 1000 * DRIP_SECONDS
    late = sum(lag >= gap for lag in lags) + len(direct["lags"]) - len(lags)
    return [
        Figure("Median time to the first byte", ours_ms, "ms"),
        Figure("Median time to the first byte", direct_ms, "ms", "A direct call"),
        Figure("Events that waited for the next one", late, note=f"of {len(direct['lags'])}"),
    ]
