"""The command: `python -m benchmarks.chaos`. It exits with 1 if any promise was broken."""

import argparse
import asyncio
import json
import math
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import structlog

from benchmarks.chaos.batch_plan import BATCH_FAULTS, BatchRound, batch_rounds
from benchmarks.chaos.batches import BatchPlay
from benchmarks.chaos.bots import BOT_FAULTS, BotPlay, BotRound, bot_rounds
from benchmarks.chaos.deployment import Deployment, open_deployment
from benchmarks.chaos.judge import Tally, judge
from benchmarks.chaos.judge_batches import judge_batch
from benchmarks.chaos.model import Scripts
from benchmarks.chaos.plan import OUTAGES, PROCESS_FAULTS, RUN_FAULTS, Round, rounds
from benchmarks.chaos.play import RoundRunner
from retinue.harnesses.registry import HARNESSES, programs_for
from retinue.testing import ScriptedModel

AnyRound = Round | BatchRound | BotRound


def main() -> int:
    options, began = _options(), time.monotonic()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        del os.environ[name]  # `apply` runs in this process, and must use the round's own server
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
    of_runs = rounds(options.seed, options.runs, options.opencode, shared_only=options.no_shield)
    batches = options.runs // 25 if options.batches is None else options.batches
    kinds = options.batch_fault or BATCH_FAULTS
    whole: list[AnyRound] = [*batch_rounds(options.seed, batches, len(of_runs), kinds), *of_runs]
    whole += bot_rounds(options.runs // 25 if options.bots is None else options.bots, len(whole))
    plan = [each for each in whole if not options.round or each.number in options.round]
    folder = Path(tempfile.mkdtemp(prefix="retinue-chaos-")).resolve()
    tally = asyncio.run(_play_all(plan, folder, options.parallel, shield=not options.no_shield))
    figures = _figures(tally) | {"seed": options.seed, "seconds": round(time.monotonic() - began)}
    print(json.dumps(figures, indent=2))
    if any(tally.failures.values()) or options.keep:
        print(f"The logs and histories are in {folder}", file=sys.stderr)
    else:
        shutil.rmtree(folder)
    return int(any(tally.failures.values()))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    add = parser.add_argument
    add("--runs", type=_count, default=50)
    add("--batches", type=_count, help="by default, one for each 25 runs")
    add("--batch-fault", choices=BATCH_FAULTS, action="append", help="give batches only these")
    add("--bots", type=_count, help="by default, one for each 25 runs")
    add("--seed", type=int, default=1)
    add("--parallel", type=_positive, default=3, help="rounds at once, each with its own server")
    add("--opencode", type=float, default=0.04, metavar="SHARE", help="of runs, from 0 to 1")
    add("--round", type=int, action="append", metavar="N", help="play only this round of the plan")
    add("--no-shield", action="store_true", help="remove the cancel shield, to see leaks found")
    add("--keep", action="store_true", help="keep the logs even if nothing went wrong")
    return parser.parse_args()


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("must be a whole number")
    return int(text)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number of at least 1")
    return int(text)


async def _play_all(plan: list[AnyRound], folder: Path, deployments: int, *, shield: bool) -> Tally:
    tally, cast, waiting = Tally(), Scripts(), iter(plan)
    if this := asyncio.current_task():  # so that the deployments are cleared, as on Ctrl-C
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, this.cancel)
    if any(
        run.harness == "opencode" for each in plan if isinstance(each, Round) for run in each.runs
    ):
        await programs_for(HARNESSES["opencode"], "native")

    async def play_and_judge(each: AnyRound, deployment: Deployment) -> None:
        if isinstance(each, BotRound):
            await BotPlay(each, deployment).play(tally)
            return
        if isinstance(each, BatchRound):
            ended = await (batch := BatchPlay(each, deployment)).play()
            await deployment.server.start()
            await judge_batch(batch, ended, tally)
            return
        play = RoundRunner(each, deployment, shield=shield)
        cast.update({actor.plan.id: actor for actor in play.actors})
        ended = await play.play()
        await deployment.server.start()
        await judge(play, ended, tally)

    async def run_deployment(number: int, url: str, waiting: Iterator[AnyRound]) -> None:
        async with open_deployment(folder / f"lane-{number}", url) as deployment:
            for each in waiting:
                began, kind = time.monotonic(), each.hosted if isinstance(each, Round) else "batch"
                kind = "bot" if isinstance(each, BotRound) else kind
                await play_and_judge(each, deployment)
                await deployment.clear()
                print(
                    f"round {each.number} ({kind}, {each.fault}) in deployment {number} took "
                    f"{time.monotonic() - began:.0f} s; {tally.runs['all']} runs, "
                    f"{sum(map(len, tally.failures.values()))} failures",
                    file=sys.stderr,
                )

    async with ScriptedModel(cast, keep_requests=False) as model, asyncio.TaskGroup() as group:
        for number in range(min(deployments, len(plan))):
            group.create_task(run_deployment(number, model.url, waiting))
    return tally


def _figures(tally: Tally) -> dict[str, Any]:
    every = [seconds for each in tally.recoveries.values() for seconds in each]
    return {
        "runs": dict(tally.runs),
        "runs struck": {
            fault: tally.landed[fault]
            for fault in (*PROCESS_FAULTS, *OUTAGES, *RUN_FAULTS, *BATCH_FAULTS, *BOT_FAULTS)
        },
        "failures": {kind: len(found) for kind, found in tally.failures.items()},
        "unrecorded turns asked again": tally.asked_again,
        "recovery seconds": {
            fault: _spread(each)
            for fault, each in {"all": every, **tally.recoveries}.items()
            if each
        },
        "details": [f"{kind}: {each}" for kind, found in tally.failures.items() for each in found],
    }


def _spread(values: list[float]) -> str:
    p50, p99 = (sorted(values)[math.ceil(len(values) * part) - 1] for part in (0.5, 0.99))
    return f"p50 {p50:.1f}, p99 {p99:.1f}, of {len(values)}"


if __name__ == "__main__":
    sys.exit(main())
