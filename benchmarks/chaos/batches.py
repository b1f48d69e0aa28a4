"""A round that is one batch under `retinue batch`: its plan, its backlog and its faults."""

import asyncio
import json
import random
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from temporalio.service import RPCError

from benchmarks.chaos import outages
from benchmarks.chaos.deployment import Deployment, Process
from benchmarks.chaos.plan import OUTAGES, PROCESS_FAULTS, Moment, dealt
from benchmarks.chaos.play import STUCK, until
from retinue.core.errors import RetinueError
from retinue.journal.batch import read_batch
from retinue.testing import Call, Reply, Request, ScriptedModel

BATCH_FAULTS = ("terminate-merge", "terminate-item", "cancel-batch")
PARALLEL = 2
# The first three write to one file, so they conflict. "fails" changes nothing.
ITEMS = {"a": (), "b": (), "c": (), "fails": (), "d": (), "after-a": ("a",), "blocked": ("fails",)}
ITEMS |= {"last": ("after-a", "d")}
_SHARING = ("a", "b", "c")
_CAP, _CEILING = 10_000, 8_000  # tokens; the whole backlog needs over twice the cap
_REMOVE_MARKERS = "sed -i -E '/^(<{7}|={7}|>{7}|[|]{7})/d' shared"
_TIMEOUT = timedelta(seconds=2)
_NAP = 6  # seconds that an outage lasts, or that a frozen host sleeps on


@dataclass(frozen=True)
class BatchRound:
    """The plan of one round that runs a batch, with the faults to inject."""

    number: int
    fault: str  # strikes its processes
    moment: Moment
    own_fault: str | None  # strikes a workflow
    own_moment: Moment
    outage: float  # seconds until the next host is started
    cap: int | None  # tokens
    continuing: bool  # its workflows continue as new at every chance
    resumed: bool  # the next host is `retinue resume`, and not the same command

    @property
    def id(self) -> str:
        return f"chaos-batch-{self.number}"


def batch_rounds(seed: int, count: int, first_number: int) -> list[BatchRound]:
    chance = random.Random(f"{seed} batches")
    faults = dealt([*PROCESS_FAULTS, *(each for each in OUTAGES if each != "reboot")], chance)
    own = dealt([*BATCH_FAULTS, None, None], chance)

    def moment(capped: bool) -> Moment:
        """The delay is long enough to reach the merge that follows an item's last request."""
        return Moment(chance.randint(1, 4 if capped else 12), chance.uniform(0, 1.5))

    return [
        BatchRound(
            number=first_number + index,
            fault=next(faults),
            moment=moment(capped := index % 3 == 1),
            own_fault=None if capped else next(own),  # so that the cap is what ends it
            own_moment=moment(capped),
            outage=chance.uniform(0, 1),
            cap=_CAP if capped else None,
            continuing=index % 2 == 1,
            resumed=chance.random() < 0.5,
        )
        for index in range(count)
    ]


def file_of(item: str) -> str:
    """Each item appends its id as one line, so work that is in the tree twice shows."""
    return "shared" if item in _SHARING else f"file.{item}"


class BatchPlay:
    """Plays one round. It has a model of its own, whose bill is the batch's true spend."""

    host: Process

    def __init__(self, plan: BatchRound, deployment: Deployment) -> None:
        self.plan, self.deployment = plan, deployment
        self.model = ScriptedModel(self._answer, keep_requests=False)
        self.struck: list[str] = []
        self.seen_landed: set[str] = set()  # by a reader, while the batch ran
        self._requests, self._model_is_down = 0, False

    async def play(self) -> bool:
        """Run the round. Return whether it finished."""
        with suppress(TimeoutError):
            async with self.model, asyncio.timeout(2 * STUCK), asyncio.TaskGroup() as group:
                self.deployment = replace(self.deployment, model_url=self.model.url)
                self.host = await self._start_host(again=False)
                watching = group.create_task(self._watch())
                striking = group.create_task(self._strike_workflow())
                await self._strike_processes()
                for process in self.deployment.processes:
                    await process.handle.wait()
                watching.cancel()
                striking.cancel()
            return True
        return False

    async def _answer(self, request: Request) -> Reply | str:
        if self._model_is_down:
            return Reply("overloaded", status=503)
        self._requests += 1
        await asyncio.sleep(random.Random(f"{self.plan.id} {self._requests}").uniform(0, 0.25))
        item = re.findall(r"\[item ([\w-]+)\]", request.task)[0]
        if request.messages[-1].role != "user" or item == "fails":
            return "Done."
        command = _REMOVE_MARKERS if request.turn else f"echo {item} >> {file_of(item)}"
        return Reply(calls=[Call("bash", {"command": command})])

    async def _start_host(self, *, again: bool) -> Process:
        plan, folder = self.plan, self.deployment.folder
        (graph := folder / "graph.json").write_text(json.dumps(self._graph()))
        items = [
            {"id": name, "task": f"[item {name}]", "after": after}
            | {"check": f"grep -x {name} {file_of(name)}"}
            for name, after in ITEMS.items()
        ]
        (backlog := folder / "items.json").write_text(json.dumps(items))
        words = ["batch", str(graph), str(backlog), "--id", plan.id, "--parallel", str(PARALLEL)]
        words += ["--max-tokens", str(plan.cap)] if plan.cap else []
        words = ["resume", plan.id] if again and plan.resumed else words
        return await self.deployment.start(
            plan.id, plan.id, "-m", "retinue", *words, "--json", continuing=plan.continuing
        )

    def _graph(self) -> dict[str, Any]:
        profile = {"harness": "cli-base", "model": {"provider": "openai", "default": "scripted"}}
        return {
            "nodes": [{"id": "coder", "profile": profile}],
            "entry": ["coder"],
            "workspace": {"repo": str(self.deployment.repo)},
            "deliverable": {"check": {"command": "test -s README", "onBase": "skip"}},
            "budget": {"maxTokens": _CEILING if self.plan.cap else 10**7},
        }

    async def _reach(self, moment: Moment) -> bool:
        """False if the host has ended before then."""

        def ended() -> bool:
            return self.host.handle.returncode in (0, 1, 2, 3)

        await until(lambda: self._requests > moment.request or ended(), every=0.05)
        await asyncio.sleep(moment.delay)
        return not ended()

    async def _strike_processes(self) -> None:
        fault, old = self.plan.fault, self.host
        if not await self._reach(self.plan.moment):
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
        self.host = await self._start_host(again=True)
        if fault == "freeze-host":
            await asyncio.sleep(_NAP)
            old.signal(signal.SIGCONT)

    @contextmanager
    def _model_down(self) -> Iterator[None]:
        self._model_is_down = True
        try:
            yield
        finally:
            self._model_is_down = False

    async def _strike_workflow(self) -> None:
        if (fault := self.plan.own_fault) and await self._reach(self.plan.own_moment):
            await until(lambda: self._strike(fault), every=0.1)

    async def _strike(self, fault: str) -> bool:
        """It counts from the request on, since a request whose reply is lost may have worked."""
        client = self.deployment.client
        batch = client.get_workflow_handle(self.plan.id)
        children = (await batch.describe(rpc_timeout=_TIMEOUT)).raw_description.pending_children
        merges = (it for it in children if it.run_id and it.workflow_type_name == "Delegation")
        targets = [merge.workflow_id for merge in merges]
        if fault == "terminate-item":  # it may be the child of an earlier execution
            targets = []
            with suppress(RetinueError):
                view = await read_batch(client, self.deployment.home.blobs(), self.plan.id)
                running = (it for it in view.progress.items if it.stage == "running")
                targets = [it.run_ids[-1] for it in running if it.run_ids]
        if fault != "cancel-batch" and not targets:
            return False
        self.struck += [fault] if fault not in self.struck else []
        if fault == "cancel-batch":
            await batch.cancel(rpc_timeout=_TIMEOUT)
        else:
            await client.get_workflow_handle(targets[0]).terminate(rpc_timeout=_TIMEOUT)
        return True

    async def _watch(self) -> None:
        while True:
            with suppress(RetinueError, RPCError):  # it has not begun, or the server is down
                view = await read_batch(
                    self.deployment.client, self.deployment.home.blobs(), self.plan.id
                )
                self.seen_landed |= {each.item.id for each in view.done()}
            await asyncio.sleep(1)
