"""The scripted model for one run. It also records each request and its time."""

import asyncio
import random
import re
import time
from dataclasses import dataclass

from benchmarks.chaos.plan import Moment, RunPlan
from retinue.testing import Call, Reply, Request

# Each task carries the run's id and a name for the agent that is given it.
TAG = re.compile(r"\[(chaos-[\w-]+) ([\w.]+)\]")
_LAUNCHED_TWICE = re.compile(r"launches=(?!1\b)")
_TRIES = 3
_REFUSED = "The worker was not started"


@dataclass(frozen=True)
class ModelRequest:
    """One request that the scripted model received."""

    agent: str
    turn: int
    time: float


class RunScript:
    """Answers the model requests of one run, and records them."""

    def __init__(self, plan: RunPlan) -> None:
        self.plan = plan
        self.asked: list[ModelRequest] = []
        self.launched_twice: set[str] = set()
        self.model_is_down = False
        # Delay the last reply until the fault is injected, so that the run is still open then.
        self.lead_may_end, self.workers_may_end = asyncio.Event(), asyncio.Event()
        self._heard = asyncio.Condition()

    async def reach(self, moment: Moment) -> None:
        # A flow has no request of a lead before those of its workers.
        request = max(moment.request - self.plan.flow, 0)
        async with self._heard:
            await self._heard.wait_for(lambda: len(self.asked) > request)
        await asyncio.sleep(moment.delay)

    async def answer(self, agent: str, request: Request) -> Reply | str:
        if self.model_is_down:
            return Reply("overloaded", status=503)
        self.asked.append(ModelRequest(agent, request.turn, time.time()))
        async with self._heard:
            self._heard.notify_all()
        chance = random.Random(f"{self.plan.id} {agent} {request.turn}")
        await asyncio.sleep(chance.uniform(0, 0.25))
        if agent == "lead" and self.plan.flow:
            if _LAUNCHED_TWICE.search(request.task):
                self.launched_twice.add("a command node")
            await self.lead_may_end.wait()
            return "ANSWER=42"
        if agent == "lead":
            return await self._lead(request)
        if request.turn == 0:
            seconds = 600 if self.plan.fault == "deadline" else round(chance.uniform(0.05, 0.5), 2)
            file = f"launches.{agent}"  # its own, since a flow passes files on
            work = f"echo >> {file}; sleep {seconds}; echo ANSWER=42 launches=$(wc -l < {file})"
            return Reply(calls=[Call("bash", {"command": work})])
        if _LAUNCHED_TWICE.search(request.results[0]):
            self.launched_twice.add(agent)
        await self.workers_may_end.wait()
        return request.results[0]

    async def _lead(self, request: Request) -> Reply | str:
        heard = "".join(m.text for m in request.messages if m.role in ("tool", "user"))
        spawned = sum(len(message.calls) for message in request.messages)
        if self.plan.background and heard.count('"valid":') + heard.count(_REFUSED) < spawned:
            return "Waiting."
        if '"valid": true' in heard or spawned == _TRIES * self.plan.workers:
            await self.lead_may_end.wait()
            return "Finished."
        tasks = (f"[{self.plan.id} {request.turn}.{each}]" for each in range(self.plan.workers))
        spawn = {"worker": "coder", "background": self.plan.background}
        return Reply(calls=[Call("spawn_worker", spawn | {"task": task}) for task in tasks])


class Scripts(dict[str, RunScript]):
    """The script for all runs. It sends each request to the script of its run."""

    async def __call__(self, request: Request) -> Reply | str:
        run_id, agent = TAG.findall(request.system + request.task)[-1]
        return await self[run_id].answer(agent, request)
