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
    note = f"of {len(direct['lags'])} sent {gap:g} ms apart; the slowest took {max(lags):.1f} ms"
    return [
        Figure("first byte, p50", ours_ms, "ms"),
        Figure("first byte, p50", direct_ms, "ms", "direct"),
        Figure("added before the first byte", ours_ms - direct_ms, "ms"),
        Figure("events not there before the next was sent", late, "", note=note),
    ]
