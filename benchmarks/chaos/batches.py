"""Running one batch under `retinue batch`, with its faults and what a user does after them."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from benchmarks.chaos import outages
from benchmarks.chaos.batch_model import OTHER_KEY, BatchScript
from benchmarks.chaos.batch_plan import DEADLINE, BatchRound
from benchmarks.chaos.deployment import Deployment, Process, make_repository
from benchmarks.chaos.plan import Moment
from benchmarks.chaos.play import STUCK, until
from retinue.core.errors import RetinueError
from retinue.journal.batch import read_batch
from retinue.runtime.client.connection import Temporal
from retinue.runtime.client.waiting import waiting_of
from retinue.testing import ScriptedModel

_TIMEOUT = timedelta(seconds=2)
_NAP = 4  # seconds that an outage lasts, or that a frozen host sleeps on
_TINY_HARNESS = Path(__file__).parents[2] / "examples" / "harness"


class BatchPlay:
    """Plays one round. It has a model of its own, whose bill is the batch's true spend."""

    host: Process

    def __init__(self, plan: BatchRound, deployment: Deployment) -> None:
        self.plan, self.deployment = plan, deployment
        self._folder = deployment.folder / plan.id
        self._flags, self.repo = self._folder / "flags", self._folder / "repo"
        self.script = BatchScript(plan, self._flags)
        self.model = ScriptedModel(self.script, keep_requests=False, script_summaries=True)
        self.struck: list[str] = []
        self.terminated: str | None = None  # the item whose run was
        self.under_cap: tuple[int, int] | None = None  # tokens billed, and items landed
        self._variables = {
            "RETINUE_ALLOWED_REPOS": str(self.repo),
            "RETINUE_MOUNTS": str(self._flags),
        }

    async def play(self) -> bool:
        """Run the round. Return whether it finished."""
        self._write_files()
        with suppress(TimeoutError):
            async with self.model, asyncio.timeout(STUCK):
                self.deployment = replace(self.deployment, model_url=self.model.url)
                self.host = await self._start_host(*self._command())
                async with asyncio.TaskGroup() as group:
                    striking = group.create_task(self._strike())
                    await self._strike_processes()
                    await self._hosts_have_left(striking)
                    striking.cancel()
                await self._go_on()
            return True
        return False

    def _write_files(self) -> None:
        plan, folder = self.plan, self._folder
        self._flags.mkdir(parents=True)
        make_repository(self.repo)
        (folder / "graph.json").write_text(json.dumps(plan.graph(self.repo, self._flags)))
        (folder / "items.json").write_text(json.dumps(plan.items(self._flags)))
        if plan.fault == "parallel-calls":  # publish the example's harness, as installing it would
            (record := folder / "tiny_harness-1.0.dist-info").mkdir()
            (record / "METADATA").write_text("Name: tiny-harness\nVersion: 1.0\n")
            (record / "entry_points.txt").write_text("[retinue.harnesses]\ntiny=tiny_harness:Tiny")
            self._variables["PYTHONPATH"] = f"{folder}{os.pathsep}{_TINY_HARNESS}"

    def _command(self) -> list[str]:
        plan = self.plan
        words = ["batch", str(self._folder / "graph.json"), str(self._folder / "items.json")]
        words += ["--id", plan.id, "--parallel", str(plan.parallel), "--retries", "1"]
        return words + (["--max-tokens", str(plan.cap)] if plan.cap else [])

    async def _start_host(self, *words: str) -> Process:
        return await self.deployment.start(
            *(self.plan.id, self.plan.id, "-m", "retinue", *words, "--json"),
            continuing=self.plan.continuing,
            variables=self._variables,
        )

    async def _start_next_host(self) -> None:
        words = ["resume", self.plan.id] if self.plan.resumed else self._command()
        self.host = await self._start_host(*words)

    async def _hosts_have_left(self, striking: asyncio.Task[None]) -> None:
        if self.plan.fault in ("no-host", "other-key"):  # which start the next host themselves
            await striking
        for process in self.deployment.processes:
            await process.handle.wait()

    async def _go_on(self) -> None:
        """Do what the batch's last words tell its user to."""
        plan, deployment = self.plan, self.deployment
        if plan.cap:
            await deployment.server.start()
            view = await read_batch(deployment.client, deployment.home.blobs(), plan.id)
            self.under_cap = self.model.billed.total, len(view.done())
            if plan.fault == "small-cap" and view.progress.no_more_runs:
                self.struck.append(plan.fault)
        if plan.cap or {"ctrl-c", "cancel-batch"} & {*self.struck}:
            self.host = await self._start_host("resume", plan.id, "--max-tokens", str(10**7))
        elif self.terminated:
            self.host = await self._start_host("retry", plan.id)
        await self.host.handle.wait()

    def _has_ended(self) -> bool:
        return self.host.handle.returncode in (0, 1, 2, 3)

    async def _reach(self, moment: Moment) -> bool:
        """False if the host has ended before then."""
        await until(lambda: self.script.requests > moment.request or self._has_ended(), every=0.05)
        await asyncio.sleep(moment.delay)
        return not self._has_ended()

    # The fault of its processes

    async def _strike_processes(self) -> None:
        fault, old = self.plan.process_fault, self.host
        if not (fault and await self._reach(self.plan.process_moment)):
            return
        self.struck.append(fault)
        during = {
            "model-503": self._model_down(),
            "store-outage": outages.store_refusing_writes(self.deployment),
            "freeze-server": outages.server_frozen(self.deployment),
        }
        if fault in during:
            with during[fault]:
                await asyncio.sleep(_NAP)
            return
        self.deployment.strike(fault, old)
        if fault == "kill-server":
            return  # the host starts it again
        await (old.handle.wait() if fault == "sigterm" else asyncio.sleep(self.plan.outage))
        await self._start_next_host()
        if fault == "freeze-host":
            await asyncio.sleep(_NAP)
            old.signal(signal.SIGCONT)

    @contextmanager
    def _model_down(self) -> Iterator[None]:
        self.script.is_down = True
        try:
            yield
        finally:
            self.script.is_down = False

    # Its own fault. Those that are not injected here come from its graph, its items or its model

    async def _strike(self) -> None:
        fault = self.plan.fault
        if fault in ("ctrl-c", "setup-outage"):  # while an item that has passed is being merged
            await self._reach(Moment(0, 0))
            await until(self._merges, every=0.1)
        elif fault == "other-key":  # the model chooses the moment, and counts no request after it
            await self._reach(Moment(0, 0))
        elif not await self._reach(self.plan.moment):
            return
        match fault:
            case "hang-up" | "ctrl-c":
                self.host.signal(signal.SIGHUP if fault == "hang-up" else signal.SIGINT)
            case "no-host" | "sleep":
                await self._stay_away()
            case "other-key":
                await until(lambda: self._has_ended() or self._says("waiting"))
                self._variables["OPENAI_API_KEY"] = OTHER_KEY
                await self._start_next_host()
            case "setup-outage":
                (flag := self._flags / fault).touch()
                await asyncio.sleep(_NAP)
                flag.unlink()
                return
            case "moved-repo":
                self._move_repository()
            case "terminate-merge" | "terminate-item" | "cancel-batch":
                await until(self._strike_workflow, every=0.1)
                return
            case _:
                return
        self.struck.append(fault)

    async def _stay_away(self) -> None:
        """For longer than an item's deadline, and than its sandbox's lifetime."""
        is_asleep = self.plan.fault == "sleep"
        self.host.signal(signal.SIGSTOP if is_asleep else signal.SIGKILL)
        with outages.server_frozen(self.deployment) if is_asleep else nullcontext():
            await asyncio.sleep(DEADLINE + 1)
        if is_asleep:
            self.host.signal(signal.SIGCONT)
        else:
            await until(lambda: self._says("no host"))
            await self._start_next_host()

    async def _says(self, state: str) -> bool:
        """Whether `ls` and `show` give the batch this state."""
        temporal = Temporal(self.deployment.client, "", None, None)
        waiting = await waiting_of(self.plan.id, self.deployment.home, temporal)
        return waiting is not None and waiting.state == state

    def _move_repository(self) -> None:
        """Rename it. In every second round, leave a copy whose branch is switched and deleted."""
        moved = self.repo.rename(self.repo.with_name("moved"))
        if self.plan.number % 2:
            shutil.copytree(moved, self.repo)
            git(self.repo, "switch", "--orphan", "other")
            git(self.repo, "branch", "-D", git(moved, "branch", "--show-current").strip())
        self.repo = moved

    async def _merges(self) -> list[str]:
        found = await self.deployment.client.get_workflow_handle(self.plan.id).describe(
            rpc_timeout=_TIMEOUT
        )
        children = found.raw_description.pending_children
        merges = (it for it in children if it.run_id and it.workflow_type_name == "Delegation")
        return [merge.workflow_id for merge in merges]

    async def _strike_workflow(self) -> bool:
        """It counts from the request on, since a request whose reply is lost may have worked."""
        fault, client, targets = self.plan.fault, self.deployment.client, [self.plan.id]
        if fault == "terminate-merge":
            targets = await self._merges()
        elif fault == "terminate-item":  # it may be the child of an earlier execution
            targets = []
            with suppress(RetinueError):
                view = await read_batch(client, self.deployment.home.blobs(), self.plan.id)
                for item in view.progress.items:
                    is_open = item.stage == "running" and item.execution
                    if is_open and self.terminated in (None, item.id):
                        self.terminated, targets = item.id, [item.run_ids[-1]]
        if not targets:
            return False
        self.struck += [fault] if fault not in self.struck else []
        handle = client.get_workflow_handle(targets[0])
        await (handle.cancel if fault == "cancel-batch" else handle.terminate)(rpc_timeout=_TIMEOUT)
        return True


def git(repo: Path, *words: str) -> str:
    env = {"PATH": os.environ["PATH"]}
    return subprocess.run(
        ["git", *words], cwd=repo, env=env, capture_output=True, text=True, check=False
    ).stdout
