"""Records a home, with a finished and an open batch, by running the code of a release.

    python -m tests.compatibility.stored.record COMMIT

It drives the release through its command line. What it stored is never recorded again.
"""

import asyncio
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest
from temporalio.client import Client

from retinue.testing import ScriptedModel
from tests.compatibility.stored.batches import (
    FINISHED,
    GRAPH,
    HOLD,
    OPEN,
    OPEN_STATUSES,
    RECORDED_IN,
    REPO,
    coder,
    item_of,
)
from tests.needs import until
from tests.repo.workspaces.repositories import repository
from tests.runs import ROOT, Cli, processes_with, reaching

HOME, SOURCE = RECORDED_IN / "home", RECORDED_IN / "source"
# Histories name the host, so it gets a neutral name.
LAUNCHER = (
    "-c",
    "import runpy, socket; socket.gethostname = lambda: 'example'; "
    "runpy.run_module('retinue', run_name='__main__')",
)
# Live sandboxes and the server's log, locks and ports belong to one machine.
KEPT = ("format", "machine", "secret", "blobs", "launches", "server/temporal.db")


class Holding:
    """`coder`, with replies held back so that the open batch's items get to their statuses."""

    def __init__(self):
        self.seen, self.stuck = set(), set()

    async def __call__(self, request):
        name = item_of(request)
        self.seen.add(name)
        tool_results = sum(message.role == "tool" for message in request.messages)
        if tool_results == {"running": 1, "sent-back": 2}.get(name):
            self.stuck.add(name)
            await asyncio.Event().wait()
        # An item starts only when those in its `after` are merged.
        if later := {"sent-back": "second", "queued": "running", "next": "running"}.get(name):
            await until(lambda: later in self.seen, 240)
        if name == "queued":
            await until(lambda: len(self.stuck) == 2, 240)
        if name == "next":
            await until(lambda: processes_with("sleep 3.21"), 240)
        return coder(request)


async def keep_closed_runs(address):
    """With the usual 90 days, the restored server would delete the finished batch."""
    config = NamespaceConfig()
    config.workflow_execution_retention_ttl.FromTimedelta(timedelta(days=36_500))
    service = (await Client.connect(address)).workflow_service
    await service.update_namespace(UpdateNamespaceRequest(namespace="default", config=config))


async def record(cli, folder):
    async def retinue(*words, status=0, **options):
        done = await cli(*words, program=LAUNCHER, **options)
        assert done.status == status, done.err
        return done

    def batch(name, items):
        cli.write(f"{name}.json", items)
        return ("batch", "graph.json", f"{name}.json", "--id", name, "--max-usd", "40")

    cli.write("graph.json", GRAPH)
    await retinue("server", "start")
    port = json.loads((HOME / "server/state.json").read_text())["port"]
    await keep_closed_runs(f"127.0.0.1:{port}")
    await retinue("server", "stop")  # it reads the retention when it starts

    async with ScriptedModel(coder) as model:
        words = (*batch("finished", FINISHED), "--parallel", "1", "--json")
        done = await retinue(*words, env=reaching(model), status=1)
    (folder / "finished.outcome.json").write_text(json.dumps(done.json, indent=1) + "\n")

    async def has_its_statuses():
        assert host.process.returncode is None, host.err
        if not processes_with("sleep 3.21"):
            return False
        shown = (await retinue("show", "open", "--json")).out
        (folder / "open.shown.json").write_text(shown)
        return {item["id"]: item["status"] for item in json.loads(shown)["items"]} == OPEN_STATUSES

    async with ScriptedModel(Holding().__call__) as model:
        env = reaching(model) | {"RETINUE_HISTORY_EVENTS": "100"}  # so that it continues as new
        words = (*batch("open", OPEN), "--parallel", "6", "--patch", "open.patch")
        host = await cli.start(*words, env=env, program=LAUNCHER)
        await until(has_its_statuses, 240)
        host.process.kill()
        await host.done()
        for name in ("finished", "open"):
            await retinue("export", name, "--output", folder / f"{name}.retinue.zip")


def pack(folder):
    with closing(sqlite3.connect(HOME / "server/temporal.db")) as database:
        database.execute("VACUUM")
    for name, root, parts in (("home", HOME, KEPT), ("repo", REPO, ["."])):
        with tarfile.open(folder / f"{name}.tar.xz", "w:xz") as archive:
            for part in parts:
                archive.add(root / part, part, filter=without_owner)


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


async def main(commit):
    folder = Path(__file__).with_name(commit)
    folder.mkdir(exist_ok=True)
    shutil.rmtree(RECORDED_IN, ignore_errors=True)
    repository(REPO, "echo one > shared", init="--template=")
    for made in (SOURCE, HOLD.parent):
        made.mkdir()
    HOLD.touch()
    subprocess.run(f"git archive {commit} | tar -xC {SOURCE}", shell=True, cwd=ROOT, check=True)
    # Stack traces in histories name the folders of the source and of its libraries.
    (RECORDED_IN / "venv").symlink_to(sys.prefix)
    sys.executable = str(RECORDED_IN / "venv/bin/python")
    os.environ.update(
        PATH="/usr/bin:/bin",
        PYTHONPATH=str(SOURCE),
        RETINUE_HOME=str(HOME),
        RETINUE_BACKEND="local",
        RETINUE_MOUNTS=str(HOLD.parent),
    )
    cli = Cli(RECORDED_IN)
    try:
        await record(cli, folder)
    finally:
        await cli.aclose()
        await cli("server", "stop")
        for process in processes_with(f"{HOME}/sandboxes/"):
            process.kill()
    pack(folder)
    shutil.rmtree(RECORDED_IN)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
