"""The one scripted model that every contender talks to, in a process of its own."""

import asyncio
import json
import sys
import time
from pathlib import Path

from starlette.types import Message, Receive, Scope, Send

from benchmarks.child_protocol import Json, serve_commands
from benchmarks.work import PAGE_BYTES, Task, page_text
from retinue.host.bridge.listeners import serve_app
from retinue.testing import Call, Reply, Request, ScriptedModel

DRIP_SECONDS = 0.1
_DRIP = "x-drip"


class Model(ScriptedModel):
    """The scripted model of the benchmarks. It counts calls and can delay replies."""

    def __init__(self) -> None:
        super().__init__(self._reply, keep_requests=False)
        self._calls = 0
        self._held: asyncio.Queue[asyncio.Event] = asyncio.Queue()
        self._gathered: list[asyncio.Event] = []

    async def handle_command(self, order: Json) -> Json:
        """Release the workers that were held, hold as many as requested, and count the calls."""
        for worker in self._gathered:
            worker.set()
        self._gathered = [await self._held.get() for _ in range(order.get("gather", 0))]
        return {"calls": self._calls}

    async def _reply(self, request: Request) -> Reply:
        if not request.tools:  # the gateway's probe
            return Reply("word " * 40, headers={_DRIP: "1"} if request.task == "drip" else {})
        self._calls += 1
        if "spawn_worker" in request.tools:
            return _lead(request, Task.read(request.task))
        order = json.loads(request.task)
        if 0 < request.turn <= order["prints"] and len(request.results[0]) < PAGE_BYTES:
            raise ValueError(f"the shell's output did not arrive in full in turn {request.turn}")
        if request.turn < order["prints"]:
            command = f"seq {request.turn + 1}000 99999 | head -c {PAGE_BYTES}; echo ."
            return Reply(calls=[Call("bash", {"command": command})])
        if request.turn == order["prints"]:
            return Reply(calls=[Call("bash", {"command": order["command"]})])
        if order["held"]:
            self._held.put_nowait(let_go := asyncio.Event())
            await let_go.wait()
        return Reply(request.results[0])

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        dripping = False

        async def paced(message: Message) -> None:
            nonlocal dripping
            if dripping:
                await _drip(message["body"], send)
            else:
                dripping = _DRIP.encode() in dict(message.get("headers", ()))
                await send(message)

        await super()._serve(scope, receive, paced)


def _lead(request: Request, task: Task) -> Reply:
    turn = request.turn
    if 0 < turn <= task.pages:
        sizes = [len(message.text) for message in request.messages if message.role == "tool"]
        if sizes != [PAGE_BYTES] * turn or request.results != [page_text(turn - 1)]:
            raise ValueError(f"the transcript of turn {turn} does not hold every page in full")
    if turn < task.pages:
        return Reply(calls=[Call("page", {"number": turn})])
    if turn == task.pages:
        spawn = Call("spawn_worker", {"worker": "coder", "task": worker_task(task)})
        return Reply(calls=[spawn] * task.workers)
    if sum(task.answer in result for result in request.results) != task.workers:
        raise ValueError(f"not every worker brought the answer: {request.results[0][:200]}")
    return Reply(task.answer)


def worker_task(task: Task) -> str:
    return json.dumps({"command": task.command, "held": task.held, "prints": task.prints})


async def _drip(stream: bytes, send: Send) -> None:
    """Send a stream's events one by one, each stamped with the time at which it left."""
    for event in stream.split(b"\n\n")[:-1]:
        stamped = event.replace(b'"created": 0', b'"created": %d' % time.time_ns())
        await send({"type": "http.response.body", "body": stamped + b"\n\n", "more_body": True})
        await asyncio.sleep(DRIP_SECONDS)
    await send({"type": "http.response.body"})


async def main(socket_folder: Path) -> None:
    """The socket is for an agent that runs bare, in a sandbox with no network."""
    async with Model() as model, serve_app(socket_folder, model._serve, tcp=False):
        await serve_commands({"url": model.url}, model.handle_command)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
