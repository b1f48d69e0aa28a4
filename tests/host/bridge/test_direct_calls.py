"""MCP clients that reach the bridge with no relay."""

import asyncio

import pytest

from retinue import tool
from retinue.host.bridge import direct_calls
from tests.host.bridge.paused_run import paused_run, rpc
from tests.needs import until

pytestmark = pytest.mark.usefixtures("home")


async def test_a_slow_tool_sends_progress_and_runs_once_for_a_client_that_gave_up(monkeypatch):
    monkeypatch.setattr(direct_calls, "PROGRESS_SECONDS", 0.05)
    ran, progress, done = [], [], asyncio.Event()

    @tool
    async def slow() -> str:
        ran.append(1)
        await until(done.is_set)
        return "the result"

    async def note(count, *_):
        progress.append(count)

    async with paused_run(monkeypatch, [slow]) as paused:
        for mode in "legacy", "auto":
            async with paused.worker.official_client(mode) as client:
                progress.clear()
                impatient = asyncio.create_task(
                    client.call_tool("slow", {}, progress_callback=note)
                )
                await until(lambda: ran and len(progress) >= 3)
                impatient.cancel()
                await asyncio.gather(impatient, return_exceptions=True)
            await asyncio.sleep(0.3)  # for the bridge to see the connection close
        async with paused.worker.official_client("legacy") as client:
            progress.clear()
            again = asyncio.create_task(client.call_tool("slow", {}, progress_callback=note))
            await until(lambda: progress)
            done.set()
            assert ((await again).content[0].text, len(ran)) == ("the result", 1)

            await client.call_tool("slow", {})  # the result was delivered, so this is a new call
            assert len(ran) == 2

        from_a_page = await paused.worker.post(rpc("slow", {}), origin="https://example.org")
        assert (from_a_page.status_code, len(ran)) == (403, 2)
