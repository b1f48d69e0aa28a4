"""`gc`, on a server of its own: one unreadable history of another test's would stop it."""

import asyncio
import os
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.worker import Worker

from retinue import BadInput, Unavailable
from retinue.core.payloads.agent import AgentProgress
from retinue.core.payloads.sandbox import Labels
from retinue.core.records.agent import AgentEvent
from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.journal.chain import executions
from retinue.runtime.blob_gc import collect_blobs
from retinue.runtime.client.connection import connect
from retinue.runtime.wiring import labels_of, provider_of
from retinue.sandboxes.protocol import SandboxSpec
from retinue.storage.agent_log import AgentLog
from tests.needs import until
from tests.repo.workspaces.repositories import repository
from tests.runs import graph, run_scripted, team
from tests.storage.blobs.conftest import (
    bucket,  # noqa: F401
    server,  # noqa: F401
)

GRACE = timedelta(hours=1)
CLAIM_OF_0_1_0 = b"This store is used by the Temporal namespace with the id earlier".ljust(211)


def age(home):
    for file in home.path.glob("blobs/sha256/*/*"):
        os.utime(file, (0, 0))


async def stored(home):
    return {ref async for ref, _ in home.blobs().entries()}


async def listed(temporal, count):
    async def shown():
        return (await temporal.client.count_workflows()).count >= count

    await until(shown)


@workflow.defn(name="Delegation", sandboxed=False)
class StillAtWork:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity("run_agent", start_to_close_timeout=GRACE)


async def heartbeat_only(home, client):
    """A log of two pages, of which only the heartbeat of a dead host knows."""
    log, beaten = AgentLog(home.blobs()), asyncio.Event()
    for text in ("one", "two"):
        log.add(AgentEvent(kind="say", text=text))
        await log.save(now=True)

    @activity.defn
    async def run_agent() -> None:
        handle = client.get_async_activity_handle(task_token=activity.info().task_token)
        await handle.heartbeat(AgentProgress(log=log.last_page))
        beaten.set()
        activity.raise_complete_async()

    async with Worker(client, task_queue="q", workflows=[StillAtWork], activities=[run_agent]):
        await client.start_workflow(StillAtWork.run, id="open:s0", task_queue="q")
        await beaten.wait()


async def test_only_old_blobs_that_no_run_needs_are_deleted(own_home, tmp_path, monkeypatch):
    monkeypatch.setenv("RETINUE_HISTORY_EVENTS", "1")  # so that earlier executions count too
    home = Home(load_settings())
    blobs, temporal = home.blobs(), await connect(home)
    workspace = {"repo": str(repository(tmp_path))}
    outcome, _ = await run_scripted(team("touch new"), graph(workspace=workspace))
    await heartbeat_only(home, temporal.client)
    ours = (outcome.run_id, outcome.ledger[0].worker_id)
    chains = [len(await executions(temporal.client, name)) for name in ours]
    assert min(chains) > 1
    await listed(temporal, 1 + sum(chains))
    needed = await stored(home)
    assert outcome.ledger[0].patch in needed
    old = await blobs.put(b"of a run that has expired")
    age(home)
    fresh = await blobs.put(b"not in any history yet")

    assert await collect_blobs(blobs, temporal, grace=GRACE, dry_run=False) == [old]
    assert await stored(home) == needed | {fresh}


async def test_gc_sweeps_orphans_and_deletes_no_blob_while_in_doubt(own_home, cli):
    home = Home(load_settings())
    blobs, temporal = home.blobs(), await connect(home)
    old = await blobs.put(b"of a run that has expired")
    with pytest.raises(BadInput, match="no host of this Temporal namespace"):
        await collect_blobs(blobs, temporal, grace=GRACE, dry_run=False)
    await blobs.register_namespace(temporal.namespace_id)
    await blobs.register_namespace("elsewhere")
    await blobs.put(CLAIM_OF_0_1_0)
    age(home)
    with pytest.raises(BadInput, match="--forget earlier --forget elsewhere"):
        await collect_blobs(blobs, temporal, grace=GRACE, dry_run=False)

    run = await temporal.client.start_workflow("GraphRun", {}, id="run", task_queue="nobody")
    await run.terminate()
    owners = {Labels.RUN: "run", Labels.WORKER: "run", Labels.PURPOSE: "work"}
    owners |= dict.fromkeys((Labels.RUN_EXECUTION, Labels.WORKER_EXECUTION), run.result_run_id)
    provider = provider_of("local", home)
    await provider.create(SandboxSpec(key="rt-orphan", labels=labels_of(home, temporal) | owners))
    forget = ("--forget", "elsewhere", "--forget", "earlier")
    rehearsed = await cli("gc", "--json", *forget, "--dry-run")
    assert old in await stored(home)
    assert await provider.list({})
    done = await cli("gc", "--json", *forget)
    assert done.json == rehearsed.json | {"dryRun": False}
    assert done.json["sandboxes"] == ["rt-orphan"]
    assert await blobs.namespaces() == {temporal.namespace_id}
    assert not await stored(home)

    await blobs.put(b"of a run that has expired")
    age(home)
    sealed = await temporal.client.start_workflow("GraphRun", {}, id="sealed", task_queue="nobody")
    await sealed.signal("x", RawValue(Payload(metadata={"encoding": b"sealed"}, data=b"\xff")))
    await listed(temporal, 2)
    with pytest.raises(Unavailable, match=r'no blob was deleted.*"sealed"'):
        await collect_blobs(blobs, temporal, grace=GRACE, dry_run=False)
    assert old in await stored(home)


async def test_gc_keeps_what_a_sealed_history_needs_in_s3(own_home, bucket, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("RETINUE_BLOBS", bucket)
    without_codec = Home(load_settings())
    monkeypatch.setenv("RETINUE_CODEC", "tests.runtime.client.codec:Sealing")
    home = Home(load_settings())
    blobs, temporal = home.blobs(), await connect(home)
    workspace = {"repo": str(repository(tmp_path / "repo"))}
    outcome, _ = await run_scripted(team("touch new"), graph(workspace=workspace))
    await listed(temporal, 2)
    needed = await stored(home)
    assert outcome.ledger[0].patch in needed
    old, all_old = await blobs.put(b"of a run that has expired"), -GRACE

    with pytest.raises(Unavailable, match="RETINUE_CODEC"):
        await collect_blobs(blobs, await connect(without_codec), grace=all_old, dry_run=False)
    assert await collect_blobs(blobs, temporal, grace=all_old, dry_run=False) == [old]
    assert await stored(home) == needed
