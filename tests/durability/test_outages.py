"""An outage of the blob store delays a run, which says so, and loses none of its work."""

import re

import pytest
from temporalio import activity

from retinue import Host
from retinue.journal.view import View
from retinue.storage.blobs.directory import DirectoryStore
from retinue.storage.blobs.store import StoreUnavailable
from retinue.testing import ScriptedModel
from tests.repo.workspaces.repositories import repository
from tests.runs import ANSWER, graph, team

pytestmark = pytest.mark.usefixtures("home")


@pytest.mark.parametrize("harness", ["cli-base", "codex"])
async def test_every_write_and_read_waits_for_the_store(harness, monkeypatch, tmp_path):
    put, pieces = DirectoryStore.put, DirectoryStore._pieces
    refused, shown = set(), []

    def refuse_once(what):
        if what not in refused:
            refused.add(what)
            raise StoreUnavailable("no space left")

    async def flaky_put(self, content):
        if not isinstance(content, bytes):
            content = b"".join([piece async for piece in content])
        if content.startswith(b"diff --git") and not shown:
            raise StoreUnavailable("no space left")
        refuse_once(content[:8])
        return await put(self, content)

    def flaky_pieces(self, ref):
        if activity.in_activity():
            refuse_once(ref.digest)
        return pieces(self, ref)

    monkeypatch.setattr(DirectoryStore, "put", flaky_put)
    monkeypatch.setattr(DirectoryStore, "_pieces", flaky_pieces)
    repo = {"repo": str(repository(tmp_path / "repo"))}
    data = graph(harness, workspace=repo, check={"command": "grep two file"})
    async with (
        ScriptedModel(team(f"echo two > file; {ANSWER}")) as model,
        Host(providers={"openai": model.endpoint}) as host,
    ):
        run = await host.start(data)
        async for entry in run.follow():
            if entry.kind == "step" and "blob store" in entry.doing and ":s0" in entry.worker_id:
                shown += [each.doing for each in View(run.id, await run.journal()).at_work]
        outcome = await run.outcome()

        assert b"+two" in await run.blob(outcome.result.out.patch)
    assert re.fullmatch(r"waiting for the blob store since [\d:]+ UTC: no space left", shown[0])
    assert [row.warnings for row in outcome.ledger] == [()]
    assert outcome.result.spent_total.tokens == model.billed


async def test_a_run_says_since_when_it_waits_for_a_slot_and_for_a_host(monkeypatch):
    monkeypatch.setenv("RETINUE_MAX_SANDBOXES", "1")
    monkeypatch.setattr("retinue.journal.reading._NO_HOST_SECONDS", 2)
    monkeypatch.setenv("RETINUE_DRAIN_SECONDS", "0.1")

    async def wait_for(what):
        async for entry in run.follow():
            if re.match(rf"waiting for {what} since [\d:]+ UTC: ", getattr(entry, "doing", "")):
                return entry.doing
        return None

    data = graph()
    async with ScriptedModel(team(["sleep 600"] * 2)) as model:
        async with Host(providers={"openai": model.endpoint}) as host:
            run = await host.start(data)
            assert "RETINUE_MAX_SANDBOXES" in await wait_for("room for a sandbox")
        assert await wait_for("a host")
        await run.cancel()
        async with Host(providers={"openai": model.endpoint}) as host:
            assert (await host.run(data, run_id=run.id)).result.reason == "cancelled"
