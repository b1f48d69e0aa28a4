"""What the benchmark's jobs leave in history. Counts do not depend on the machine; times do."""

import uuid
from statistics import mean

import pytest

from benchmarks.contenders import retinue_host
from benchmarks.history import stored
from benchmarks.model import Model
from benchmarks.work import PAGE_BYTES, Task


@pytest.fixture
async def history_of(home, client, monkeypatch):
    monkeypatch.setattr("retinue.activities.tools._QUICK_SECONDS", 60)  # on any machine
    monkeypatch.setattr("retinue.workflows.worker.run_link._WATCH_AFTER", 600)
    async with Model() as model, retinue_host.host_for(model.url) as host:

        async def run(task):
            run_id = f"counted-{uuid.uuid4().hex[:8]}"
            assert task.answer in await retinue_host.run(host, run_id, task)
            return await stored(client, run_id)

        yield run


async def test_the_short_job_has_few_activities_and_a_small_history(history_of):
    history = await history_of(Task(number=6))

    assert history.activities == 4  # the model turns, one of them with the shell call
    assert len(history.events) <= 62
    assert history.bytes <= 31_000


async def test_each_of_200_turns_stores_as_much_as_the_first(history_of):
    history = await history_of(Task(number=6, pages=200))

    turns = history.bytes_by_turn()
    assert len(turns) == 199
    assert min(turns) > PAGE_BYTES
    assert mean(turns[-50:]) <= 1.05 * mean(turns[:50])
    assert history.bytes <= 3_000_000


async def test_the_typical_job_carries_every_shell_calls_output(history_of):
    first = f"seq 1000 9999 | head -c {PAGE_BYTES}"
    history = await history_of(Task(number=6, prints=29, first=first))

    assert history.bytes > 30 * PAGE_BYTES
    assert history.activities == 33  # one for each model turn
