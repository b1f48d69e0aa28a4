"""Measure Retinue beside its peers. The exit status is 1 if a run fails to do its job."""

import argparse
import asyncio
import json
import sys
import time
from collections.abc import Sequence

import structlog

from benchmarks import report
from benchmarks.figure import Figure
from benchmarks.jobs import (
    batch,
    bot,
    caching,
    gateway,
    install,
    long,
    opencode,
    parts,
    short,
    wide,
)
from benchmarks.testbed import open_testbed

JOBS = {
    job.__name__.replace("_", "-"): job
    for job in (
        *(short.short, short.typical, short.crowd, short.typical_load),
        *(long.long, long.long_peers),
        *(wide.wide, wide.load, wide.soak, batch.batch, opencode.opencode, gateway.gateway),
        *(parts.workspace, install.install, caching.caching, parts.tool_call, bot.bot),
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="jobs:\n" + "\n".join(f"  {name:12}{job.__doc__}" for name, job in JOBS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="by default, all of them")
    parser.add_argument("--quick", action="store_true", help="small sizes: only a rough guide")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument("--items", type=int, metavar="N", help="of the job batch; 1,000 by default")
    arguments = parser.parse_args()
    if arguments.items is not None and not 20 <= arguments.items <= 10_000:
        parser.error("--items must be from 20 to 10,000")
    for name in set(arguments.jobs) - JOBS.keys():
        parser.error(f'there is no job "{name}"; choose from {", ".join(JOBS)}')
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger("warning"),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    about = report.circumstances() | {"Command": " ".join([parser.prog, *sys.argv[1:]])}
    results, failures = asyncio.run(
        _measure(arguments.jobs or list(JOBS), arguments.quick, arguments.items)
    )
    about |= failures
    if arguments.json:
        print(json.dumps(report.as_json(about, results), indent=2))
    else:
        print(report.as_markdown(about, results))
    return 1 if failures else 0


async def _measure(
    names: Sequence[str], quick: bool, items: int | None
) -> tuple[dict[str, list[Figure]], dict[str, str]]:
    """Each job has a new server, so that none pays for what another left in the database."""
    results, failures = {}, {}
    for name in names:
        began = time.monotonic()
        try:
            async with open_testbed(quick=quick, items=items) as testbed:
                results[name] = await JOBS[name](testbed)
        except Exception as error:  # one job's failure must not cost the others' results
            failures[f"FAILED {name}"] = f"{type(error).__name__}: {error}"
        print(report.as_markdown({}, {name: results.get(name, [])}), file=sys.stderr)
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return results, failures


if __name__ == "__main__":
    sys.exit(main())
