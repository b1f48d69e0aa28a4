import asyncio

import pytest

from retinue.host import run_queue
from retinue.host.run_queue import RunQueue
from tests.needs import until


@pytest.mark.parametrize("ends", [True, False])
async def test_a_slow_run_keeps_its_place_until_it_ends_or_only_waits(monkeypatch, ends):
    monkeypatch.setattr(run_queue, "IDLE_SECONDS", 0)
    due, asked = {"first"}, []

    async def has_tasks_due(run_id):
        asked.append(run_id)
        return run_id in due

    queue = RunQueue(1, has_tasks_due)
    assert (queue.enter("first"), queue.enter("second")) == (True, False)
    second = asyncio.create_task(queue.wait_to_enter("second"))
    await until(lambda: len(asked) > 1)
    assert not second.done()

    queue.leave("first") if ends else due.clear()

    assert not queue.enter("third")  # which came later
    await second
