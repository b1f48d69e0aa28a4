"""Against the real clouds, at your cost: pytest -m live tests/sandboxes/clouds -k tangle

RETINUE_LIVE_IMAGE names an image with python3, if the cloud's default has none. RETINUE_LIVE_URL is
a public page of yours for the egress cases. RETINUE_LIVE_MODEL is a model on Tangle's router.
"""

import asyncio
import os
import shutil
import uuid
from contextlib import AsyncExitStack, aclosing
from functools import partial

import pytest

from retinue.core.records.agent import AgentEvent, AgentTask
from retinue.core.records.spend import PricedModel, Spend
from retinue.sandboxes import Command, SandboxSpec, TangleProvider
from retinue.sandboxes.registry import provider_named
from retinue.testing.conformance import CASES

pytestmark = [pytest.mark.live, pytest.mark.timeout(900)]

KEYS = {
    "tangle": "TANGLE_API_KEY",
    "daytona": "DAYTONA_API_KEY",
    "vercel": "VERCEL_TOKEN",
    "sprites": "SPRITE_TOKEN",
    "cloudflare": "CLOUDFLARE_SANDBOX_API_KEY",
}


def needs_key(name):
    if not os.environ.get(KEYS[name]):
        pytest.skip(f"{KEYS[name]} is not set")


@pytest.fixture(params=[*KEYS, "sbx"])
def factory(request, tmp_path):
    if request.param != "sbx":
        needs_key(request.param)
    elif not shutil.which("sbx"):
        pytest.skip("sbx is not installed")
    return partial(provider_named, request.param, root=tmp_path)


@pytest.fixture
async def provider(factory):
    async with AsyncExitStack() as stack:
        if hasattr(made := factory(), "aclose"):
            stack.push_async_callback(made.aclose)
        yield made


def spec_of(provider, key):
    image = os.environ.get("RETINUE_LIVE_IMAGE") if provider.capabilities.images else None
    return SandboxSpec(key=key, lifetime_seconds=600, image=image)


@pytest.mark.parametrize("case", CASES)
async def test_the_real_service_conforms(provider, factory, case):
    spec, url = spec_of(provider, "template"), os.environ.get("RETINUE_LIVE_URL")
    if reason := await CASES[case](provider, spec=spec, factory=factory, url=url):
        pytest.skip(reason)


async def test_a_command_goes_on_while_no_host_is_attached(provider):
    """Sprites and sbx stop a sandbox that has had no client for 30 s."""
    key, script = f"live-{uuid.uuid4().hex[:16]}", "for n in $(seq 80); do sleep 1; done"
    try:
        await provider.create(spec_of(provider, key))
        await provider.start(key, "count", Command(argv=["sh", "-c", script]))
        await asyncio.sleep(100)
        assert (await provider.attach(key, "count")).exit_code == 0
    finally:
        await provider.delete(key)


async def test_the_real_tangle_runs_one_turn_in_the_workspace_across_a_lost_connection():
    needs_key("tangle")
    model = PricedModel(provider="tangle-router", name=os.getenv("RETINUE_LIVE_MODEL", "glm-5.3"))
    task = "Run `sleep 10; echo ANSWER=$((6*7)) | tee -a out.txt` once, and reply with its output."
    job = AgentTask(system_prompt="", task=task, model=model.name, mcp={}, seconds=600)
    key = f"live-{uuid.uuid4().hex[:16]}"
    async with aclosing(TangleProvider()) as provider:
        try:
            await provider.create(SandboxSpec(key=key, lifetime_seconds=600, agent="opencode"))
            async with aclosing(provider.run_agent(key, "opencode", model, job)) as cut_short:
                first = await anext(cut_short)
            items = [item async for item in provider.run_agent(key, "opencode", model, job)]
            assert isinstance(items[-1], AgentEvent)
            assert (items[0], items[-1].kind) == (first, "end"), items
            assert "ANSWER=42" in items[-1].text
            assert await provider.read(key, "out.txt", limit=99) == b"ANSWER=42\n"
            assert not [item for item in items if isinstance(item, Spend)][-1].estimated
        finally:
            await provider.delete(key)
