"""Running one round: start its runs, inject each fault at its time, and wait for the end."""

import asyncio
import json
import os
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from benchmarks.chaos import outages
from benchmarks.chaos.deployment import Deployment, Process
from benchmarks.chaos.flow import answer_gate, gate_waits
from benchmarks.chaos.model import RunScript
from benchmarks.chaos.plan import PROVIDER_FAULTS, Round, RunPlan
from retinue.runtime.client.connection import Temporal
from retinue.runtime.client.run_handle import open_children

STUCK = 150  # seconds after which a round is given up on
_TIMEOUT = timedelta(seconds=2)


class RoundRunner:
    """Runs one round and injects its faults."""

    host: Process

    def __init__(self, plan: Round, deployment: Deployment, *, shield: bool) -> None:
        self.plan, self.deployment, self._shield = plan, deployment, shield
        self.actors = [RunScript(run) for run in plan.runs]
        self.struck: dict[str, float] = {}  # when each run's own fault did
        self.crashed: float | None = None
        self.restarted: float | None = None
        self._queue = f"round-{plan.number}"

    async def play(self) -> bool:
        """Run the round. Return whether it finished."""
        with suppress(TimeoutError):
            async with asyncio.timeout(STUCK), asyncio.TaskGroup() as group:
                await self._begin()
                group.create_task(self._strike_processes())
                for actor in self.actors:
                    group.create_task(self._see_through(actor))
                    if actor.plan.flow:
                        group.create_task(until(partial(self._decide, actor)))
            async with asyncio.timeout(STUCK):
                await self._let_hosts_leave()
            return True
        return False

    async def _begin(self) -> None:
        self.host = await self._start_host(again=False)
        if self.plan.hosted != "worker":
            return
        await until(partial(self.host.logged, "host is ready"), every=0.1)
        for run in self.plan.runs:
            await self.deployment.client.start_workflow(
                "GraphRun",
                json.loads(self._graph(run)),
                id=run.id,
                task_queue=self._queue,
                task_timeout=timedelta(seconds=3),  # as `retinue run --remote` sets it
            )

    async def _start_host(self, *, again: bool) -> Process:
        first = self.plan.runs[0]
        if self.plan.hosted == "worker":
            faulty = ["-m", "benchmarks.chaos.host", *([] if self._shield else ["--no-shield"])]
            plain = self._shield and not any(r.fault in PROVIDER_FAULTS for r in self.plan.runs)
            words = ["worker.py"] if plain else faulty
        elif again and self.plan.hosted == "resume":
            words = ["-m", "retinue", "resume", first.id, "--json"]
        else:
            (file := self.deployment.folder / f"{first.id}.json").write_text(self._graph(first))
            words = ["-m", "retinue", "run", str(file), "--id", first.id, "--json"]
        return await self.deployment.start(
            self._queue, self._queue, *words, continuing=self.plan.continuing
        )

    def _graph(self, run: RunPlan) -> str:
        return json.dumps(run.graph()).replace('"REPO"', json.dumps(str(self.deployment.repo)))

    async def _strike_processes(self) -> None:
        fault, first = self.plan.fault, self.actors[0]
        if fault is None:
            return
        if self.plan.strikes_at_gate:
            await until(
                partial(gate_waits, self.deployment.client.get_workflow_handle(first.plan.id))
            )
        else:
            await first.reach(self.plan.moment)
        during = {
            "model-503": outages.model_answering_503(self.actors),
            "store-outage": outages.store_refusing_writes(self.deployment),
            "freeze-server": outages.server_frozen(self.deployment),
        }
        if fault in during:
            with during[fault]:
                self.crashed = time.time()
                first.lead_may_end.set()
                await asyncio.sleep(self.plan.nap)
            return
        old = self.host
        self.deployment.strike("kill-host-and-server" if fault == "reboot" else fault, old)
        if fault == "reboot":
            outages.kill_sandboxes(self.deployment)
        self.crashed = self.restarted = time.time()
        first.lead_may_end.set()
        if fault == "kill-server":
            return  # the host starts it again
        await (old.handle.wait() if fault == "sigterm" else asyncio.sleep(self.plan.outage))
        self.restarted = time.time()
        self.host = await self._start_host(again=True)
        if fault == "freeze-host":
            await asyncio.sleep(self.plan.nap)
            old.signal(signal.SIGCONT)

    async def _see_through(self, actor: RunScript) -> None:
        run = actor.plan
        if run.fault not in ("vanish", "terminate-worker"):
            actor.workers_may_end.set()
        await self._strike_run(actor)
        actor.workers_may_end.set()
        if run.ending != "cancelled" and not (self.plan.fault and actor is self.actors[0]):
            actor.lead_may_end.set()
        await until(lambda: self._is_closed(run.id))
        actor.lead_may_end.set()

    async def _decide(self, actor: RunScript) -> bool:
        """Answer the run's gate if it waits. Returns whether the run has closed."""
        if await self._is_closed(actor.plan.id):
            return True
        run = self.deployment.client.get_workflow_handle(actor.plan.id)
        held = self.plan.strikes_at_gate and actor is self.actors[0] and not self.crashed
        if not held and await gate_waits(run):
            await answer_gate(run)
        return False

    async def _strike_run(self, actor: RunScript) -> None:
        """Faults that are not injected here come from the graph or from the provider."""
        run = actor.plan
        strike = {
            "cancel": self._cancel,
            "cancel-in-create": self._cancel,
            "terminate-run": self._terminate,
            "terminate-worker": self._terminate_worker,
            "vanish": self._kill_sandbox,
        }.get(run.fault or "")
        if strike is None:
            return
        if run.fault == "cancel-in-create":
            await until(lambda: run.id in self.injected(), every=0.05)
        else:
            await actor.reach(run.moment)
        await until(lambda: strike(run.id), every=0.05)
        self.struck[run.id] = time.time()

    def injected(self) -> set[str]:
        """The runs that the provider has misbehaved for."""
        return {line["run"] for line in self.deployment.logged("fault injected")}

    async def _cancel(self, run_id: str) -> bool:
        if self.plan.hosted == "worker":
            await self.deployment.client.get_workflow_handle(run_id).cancel(rpc_timeout=_TIMEOUT)
        else:
            self.host.signal(signal.SIGINT)
        return True

    async def _terminate(self, workflow_id: str) -> bool:
        if not await self._is_closed(workflow_id):  # as it is if only the reply was lost
            await self.deployment.client.get_workflow_handle(workflow_id).terminate(
                rpc_timeout=_TIMEOUT
            )
        return True

    async def _terminate_worker(self, run_id: str) -> bool:
        return await self._terminate(f"{run_id}:s0")

    async def _kill_sandbox(self, run_id: str) -> bool:
        owner = next(run.first_owner for run in self.plan.runs if run.id == run_id)
        for record in self.deployment.home.path.glob("sandboxes/local/*/record"):
            with suppress(OSError, ValueError):
                if f'"{owner}"' in record.read_text():
                    os.killpg(int(record.with_name("group").read_text()), signal.SIGKILL)
                    return True
        return False

    async def _is_closed(self, workflow_id: str) -> bool:
        """Also the delegations that a terminated run leaves to clean up."""
        found = await self.deployment.client.get_workflow_handle(workflow_id).describe(
            rpc_timeout=_TIMEOUT
        )
        if found.status in (
            WorkflowExecutionStatus.RUNNING,
            WorkflowExecutionStatus.CONTINUED_AS_NEW,
        ):
            return False
        temporal = Temporal(self.deployment.client, "", None, None)
        return found.workflow_type != "GraphRun" or not await open_children(found, temporal)

    async def _let_hosts_leave(self) -> None:
        for process in self.deployment.processes:
            if self.plan.hosted == "worker" and process.handle.returncode is None:
                await until(partial(process.logged, "host is ready"))
                process.signal(signal.SIGTERM)
            await process.handle.wait()


async def until(condition: Callable[[], Any], every: float = 0.4) -> None:
    while True:
        with suppress(RPCError):  # the server is down, or the workflow is yet to come
            value = condition()
            if await value if isinstance(value, Awaitable) else value:
                return
        await asyncio.sleep(every)
