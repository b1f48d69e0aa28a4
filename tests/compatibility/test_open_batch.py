"""The batches that release 5b31fde stored go on under this code."""

import retinue
from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.jobs.batch_changes import finish
from retinue.jobs.hosting import BatchWork
from retinue.runtime.client.batch_handle import Batch
from retinue.runtime.client.connection import connect
from retinue.testing import ScriptedModel
from tests.compatibility.stored.batches import OPEN_STATUSES, coder, item_of
from tests.repo.workspaces.repositories import sh


async def test_an_open_batch_is_migrated_and_an_ended_one_is_changed(restored):
    home = Home(load_settings())
    before = await Batch("open", await connect(home), home.blobs()).view()

    async with ScriptedModel(coder) as model:
        host = {"providers": {"openai": model.endpoint}}
        outcome = await finish(BatchWork(None, "open"), host)
        requests = list(model.requests)
        await retinue.retry("finished.idle", "Once more.", **host)
        changed = await retinue.drop("finished.builds-on", **host)

    assert {item.id: item.status for item in outcome.items} == dict.fromkeys(
        OPEN_STATUSES, "landed"
    ) | {"failed": "failed", "blocked": "blocked"}, outcome
    assert set(map(item_of, requests)) == {"running", "sent-back", "waiting"}
    for name in ("running", "sent-back"):  # their conversations go on
        first = next(request for request in requests if item_of(request) == name)
        assert any(message.role == "assistant" for message in first.messages)
    after = await Batch("open", await connect(home), home.blobs()).view()
    assert (before.progress.version, after.progress.version, after.progress.parallel) == (2, 3, 6)
    assert outcome.spent_total.tokens.total == sum(it.spent.tokens.total for it in outcome.items)
    assert after.item("running").state.spent.tokens.total > 0
    await retinue.apply("open", branch="open", repo=restored.repo)
    assert sh(restored.repo, "git show open:shared open:waiting") == "first other\nrunning"

    assert [(item.id, item.status, len(item.retries)) for item in changed.items] == [
        ("a", "landed", 0),
        ("conflict", "landed", 1),
        ("builds-on", "dropped", 0),
        ("idle", "failed", 1),
        ("blocked", "blocked", 0),
    ]
