"""Graphs, scripts and processes for tests of whole runs."""

import asyncio
import itertools
import json
import os
import sys
import uuid
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from retinue import run_graph
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.runtime.client.embedded_server import EmbeddedServer
from retinue.testing import Call, Reply, ScriptedModel
from tests.forked import can_fork, start_forked

ROOT = Path(__file__).parent.parent
NEW_INTERPRETER = ("-m", "retinue")
ANSWER = "echo ANSWER=$((6*7))"
SPAWN = "agent_runtime_coordination_spawn_worker"


@asynccontextmanager
async def embedded_server(home):
    server = EmbeddedServer(Home(Settings.model_construct(home=home)))
    try:
        yield await server.start()
    finally:
        await server.stop()


def unique(stem="run"):
    return f"{stem}-{uuid.uuid4().hex[:8]}"


def node(name, harness="cli-base", tools=(), **profile):
    model = {"provider": "openai", "default": "scripted"}
    granted = dict.fromkeys(tools, True)
    profile = {"name": name, "harness": harness, "model": model, "tools": granted} | profile
    return {"id": name, "profile": profile}


def graph(harness="cli-base", *, check=None, tools=(), lead_tools=(), edge=None, **keys):
    """A lead and a `coder`, who wins by saying ANSWER=42. `keys` replace top-level keys."""
    delegates = {"kind": "delegates", "from": "lead", "to": "coder"}
    return {
        "nodes": [node("lead", tools=(SPAWN, *lead_tools)), node("coder", harness, tools)],
        "edges": [delegates | {"directive": "delegates/worker-brief/v1"} | (edge or {})],
        "deliverable": {
            "describe": "Find the answer.",
            "check": check or {"contains": "ANSWER=42"},
        },
        "budget": {"maxIterations": 10, "maxTokens": 2_000_000, "deadlineMs": 150_000},
    } | keys


def spawn(task, **more):
    return Call("spawn_worker", {"worker": "coder", "task": task, **more})


def is_lead(request):
    return any(name.endswith("spawn_worker") for name in request.tools)


def shell_worker(request):
    """Runs the text between its task's backticks, and replies with what that printed."""
    if request.turn == 0:
        return Reply(calls=[Call("bash", {"command": request.task.split("`")[-2]})])
    return request.results[0]


def team(*turns, worker=shell_worker):
    """A script whose lead spawns, in each turn, one coder for each of that turn's commands."""

    def script(request):
        if not is_lead(request):
            return worker(request)
        if request.turn >= len(turns):
            return "Finished."
        commands = turns[request.turn]
        commands = [commands] if isinstance(commands, str) else commands
        return Reply(calls=[spawn(f"Run `{command}`") for command in commands])

    return script


async def run_scripted(script, data, **options):
    """The outcome of a run in this process, and the model that served it."""
    async with ScriptedModel(script, strict=True) as model:
        return await run_graph(data, providers={"openai": model.endpoint}, **options), model


def told_to_lead(model):
    return [result for request in model.requests if is_lead(request) for result in request.results]


def processes_with(text):
    """The processes of this machine whose command line holds `text`."""
    found = []
    for process in psutil.process_iter(["cmdline", "status"]):
        if process.info["status"] != "zombie" and text in " ".join(process.info["cmdline"] or ()):
            found.append(process)
    return found


def leftovers(home):
    """What the operating system still has of a home's sandboxes: folders and processes."""
    folders = [*home.glob("sandboxes/*/*rt-*"), *home.glob("seats/*")]
    return folders + processes_with(f"{home}/sandboxes/")


async def history_of(client, workflow_id):
    return list((await client.get_workflow_handle(workflow_id).fetch_history()).events)


async def pending_work(client, workflow_id):
    """A workflow's pending activities, without the one that watches its parent."""
    described = await client.get_workflow_handle(workflow_id).describe()
    pending = described.raw_description.pending_activities
    return [each for each in pending if each.activity_type.name != "cancel_with_parent"]


def scheduled(events, activity):
    kinds = (event.activity_task_scheduled_event_attributes.activity_type.name for event in events)
    return [event for event, kind in zip(events, kinds, strict=True) if kind == activity]


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


class Running:
    def __init__(self, process, out, err):
        self.process, self._out, self._err = process, out, err

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def signal(self, number):
        self.process.send_signal(number)

    async def done(self):
        return Done(await self.process.wait(), self.out, self.err)


class Cli:
    def __init__(self, folder):
        self.folder = folder
        self._started = []
        self._numbers = itertools.count()

    def write(self, name, data):
        file = self.folder / name
        file.write_text(data if isinstance(data, str) else json.dumps(data))
        return file

    async def start(self, *arguments, env=None, program=None):
        """Start a command. With `program`, such as NEW_INTERPRETER, it is not a fork."""
        out, err = self._output_files()
        words, whole = [*map(str, arguments)], os.environ | (env or {})
        if program is None and can_fork(whole):
            process = await start_forked(words, self.folder, whole, out, err)
        else:
            with out.open("w") as stdout, err.open("w") as stderr:
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, *(program or NEW_INTERPRETER), *words),
                    cwd=self.folder,
                    env=whole,
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                )
        self._started.append(process)
        return Running(process, out, err)

    async def __call__(self, *arguments, **options):
        """Run a command to its end, in a process of its own."""
        return await (await self.start(*arguments, **options)).done()

    def _output_files(self):
        number = next(self._numbers)
        return [self.folder / f"{stream}-{number}" for stream in ("out", "err")]

    async def aclose(self):
        for process in self._started:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def reaching(model):
    """The variables that point a `retinue` process at a scripted model."""
    return {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "sk-dummy-key-for-tests"}
