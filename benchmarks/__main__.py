"""Measure Retinue beside its peers. The exit status is 1 if a run fails to do its job."""

import argparse
import asyncio
import json
import signal
import sys
import time
from collections.abc import Callable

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
    short,
    tickets,
    tool_call,
    wide,
    workspace,
)
from benchmarks.testbed import open_testbed

# The most important come first, since --minutes drops the last.
JOBS = {
    job.__name__.replace("_", "-"): job
    for job in (
        *(tickets.tickets, short.typical, short.short, short.crowd, wide.load, caching.caching),
        *(gateway.gateway, tool_call.tool_call, opencode.opencode, wide.wide, long.long),
        *(workspace.workspace, short.typical_load, bot.bot, install.install, wide.soak),
        *(long.long_peers, batch.batch),
    )
}


def main() -> int:
    arguments = _arguments()
    # As Ctrl-C, since the embedded server would outlive a process that ended at once.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger("warning"),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    about = report.circumstances(" ".join(["python -m benchmarks", *sys.argv[1:]]))
    results: dict[str, list[Figure]] = {}
    table = sys.stderr if arguments.json else sys.stdout
    print(report.as_markdown(about, {}), file=table, flush=True)

    def record(name: str, figures: list[Figure]) -> None:
        results[name] = figures
        print(*report.rows(name, figures), sep="\n", file=table, flush=True)
        if arguments.update_page:
            text = report.as_markdown(about, results)
            report.PAGE.write_text(report.with_results(report.PAGE.read_text(), text))

    failures = asyncio.run(_measure(arguments, record))
    if arguments.json:
        print(json.dumps(report.as_json(about, results) | {"failures": failures}, indent=2))
    return 1 if failures else 0


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="jobs:\n" + "\n".join(f"  {name:14}{job.__doc__}" for name, job in JOBS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="by default, all of them")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that jobs work")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument("--items", type=int, metavar="N", help="of the job batch; 1,000 by default")
    parser.add_argument(
        "--minutes", type=float, metavar="N", help="drop the jobs that have not ended by then"
    )
    parser.add_argument(
        "--update-page", action="store_true", help=f"put the table in {report.PAGE.name}"
    )
    arguments = parser.parse_args()
    if arguments.items is not None and not 20 <= arguments.items <= 10_000:
        parser.error("--items must be from 20 to 10,000")
    if arguments.minutes is not None and not arguments.minutes > 0:
        parser.error("--minutes must be above 0")
    if arguments.update_page and (arguments.quick or arguments.items):
        parser.error("the page states the usual sizes; leave out --quick and --items")
    for name in set(arguments.jobs) - JOBS.keys():
        parser.error(f'there is no job "{name}"; choose from {", ".join(JOBS)}')
    return arguments


async def _measure(
    arguments: argparse.Namespace, record: Callable[[str, list[Figure]], None]
) -> dict[str, str]:
    """Each job has a new server, so that none pays for what another left in the database."""
    names, failures = arguments.jobs or list(JOBS), {}
    end = arguments.minutes and asyncio.get_running_loop().time() + 60 * arguments.minutes
    for place, name in enumerate(names):
        began, limit = time.monotonic(), asyncio.timeout_at(end)
        try:
            async with open_testbed(quick=arguments.quick, items=arguments.items) as testbed, limit:
                record(name, await JOBS[name](testbed))
        except Exception as error:  # one job's failure must not cost the others' results
            if limit.expired():
                print(f"no time was left for: {', '.join(names[place:])}", file=sys.stderr)
                break
            failures[name] = f"{type(error).__name__}: {error}"
            print(f"{name} FAILED: {failures[name]}", file=sys.stderr)
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return failures


if __name__ == "__main__":
    sys.exit(main())
