"""A run whose command and model wait for the test, so that it can crash at an exact point."""

import asyncio
import inspect
import signal
from collections import Counter

from tests.needs import until
from tests.runs import graph, history_of, is_lead, reaching, scheduled, team, unique

GATED = (
    "echo >> launches; until [ -e go ]; do sleep 0.05; done; "
    "echo ANSWER=42 launches=$(wc -l < launches); touch finished"
)
ANSWER = "echo ANSWER=42 launches=1"
EACH_TURN_ONCE = {("lead", 0): 1, ("coder", 0): 1, ("coder", 1): 1, ("lead", 1): 1}


async def workspace_in(home, count=1):
    """The workspace of a sandbox that runs `GATED`, once `count` of them do."""

    def launched():
        found = list(home.glob("sandboxes/local/*/files/workspace/launches"))
        return len(found) >= count and found

    return (await until(launched))[0].parent


async def holds_no_budget(client, worker_id):
    """Wait until a worker's command has an activity to itself, and so is not part of a turn."""

    async def moved():
        return scheduled(await history_of(client, worker_id), "sandbox_tool")

    await until(moved)


def open_gates(home):
    for workspace in home.glob("sandboxes/local/*/files/workspace"):
        (workspace / "go").touch()


class GatedRun:
    """A run whose command and model wait until the test releases them."""

    def __init__(self, cli, home):
        self.cli, self.home, self.id = cli, home, unique()
        self.script = team(GATED)
        self.asked = Counter()
        self._instead = {}

    async def answer(self, request):
        turn = ("lead" if is_lead(request) else "coder", request.turn)
        self.asked[turn] += 1
        reply = self._instead.pop(turn, lambda: None)()
        return (await reply if inspect.isawaitable(reply) else reply) or self.script(request)

    def at(self, agent, turn, act):
        """Call `act` when the turn is first asked for. What it gives, if anything, is the reply."""
        self._instead[agent, turn] = act

    def hold(self, agent, turn):
        """Keep a turn in flight until the event that this gives is set."""
        release = asyncio.Event()

        async def wait():
            await release.wait()

        self.at(agent, turn, wait)
        return release

    async def asked_for(self, agent, turn):
        await until(lambda: self.asked[agent, turn])

    async def retinue(self, *words, env=None, **options):
        return await self.cli.start(*words, env=reaching(self.model) | (env or {}), **options)

    async def run(self, data=None, *more, run_id=None, **options):
        file = self.cli.write("graph.json", data) if data else self.cli.folder / "graph.json"
        if not file.exists():
            self.cli.write(file.name, graph())
        words = ("run", file, "--id", run_id or self.id, "--json", *more)
        return await self.retinue(*words, **options)

    async def worker(self, script=None):
        """A shared host: `retinue worker`, or a script that calls `serve`."""
        words, program = ((), [str(script)]) if script else (("worker",), None)
        host = await self.retinue(*words, program=program, env={"RETINUE_TASK_QUEUE": self.id})
        await until(lambda: "host is ready" in host.err)
        return host

    async def submit(self, client):
        return await client.start_workflow("GraphRun", graph(), id=self.id, task_queue=self.id)


async def kill(host):
    host.signal(signal.SIGKILL)
    await host.done()


def assert_won_with_one_launch(outcome):
    assert outcome["result"]["kind"] == "winner", outcome
    assert outcome["result"]["out"]["content"].split() == ["ANSWER=42", "launches=1"]
    assert [row["status"] for row in outcome["ledger"]] == ["done"]
