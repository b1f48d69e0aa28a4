import sys

import pytest

from retinue.core.errors import BadInput, Unavailable
from retinue.core.graph.models.sandbox import EgressPolicy
from retinue.sandboxes import Command, SandboxGone, SandboxLimitReached, SandboxSpec
from retinue.sandboxes.sandbox import Sandbox
from tests.needs import until
from tests.sandboxes.clouds.fake_sprites import FakeSprites
from tests.sandboxes.on_this_machine import processes_naming

SPEC = SandboxSpec(key="box")


@pytest.fixture
async def sprites():
    async with FakeSprites() as fake:
        yield fake


async def test_no_command_runs_before_the_policy_and_no_secret_is_in_a_url(sprites):
    provider, spec = sprites.provider(), SandboxSpec(key="box", env={"SHARED": "hush-1"})
    sprites.fail("POST", "/policy/network", 503)
    with pytest.raises(Unavailable, match="egress policy"):
        await provider.create(spec)
    assert sprites.urls == []

    sandbox = Sandbox(provider, await provider.create(spec))
    command = Command(argv=["sh", "-c", "echo $SHARED $OWN hush-3"], env={"OWN": "hush-2"})
    assert (await sandbox.run(command)).stdout == b"hush-1 hush-2 hush-3\n"
    assert "hush" not in "".join(sprites.urls)
    assert sprites.boxes["retinue-box"].rules == [{"domain": "*", "action": "deny"}]


async def test_it_stays_awake_with_no_client_until_its_lifetime_and_is_not_woken_after(sprites):
    provider = sprites.provider()
    await provider.create(SandboxSpec(key="box", lifetime_seconds=4))
    await provider.start("box", "agent", Command(argv=["sleep", "600.17"]))
    box = sprites.boxes["retinue-box"]
    await until(lambda: not box.clients and processes_naming("sleep 600.17"))
    assert box.awake

    await until(lambda: not box.awake and not processes_naming("sleep 600.17"))
    commands = len(sprites.urls)
    with pytest.raises(SandboxGone, match="lifetime"):
        await sprites.provider().attach("box", "agent")
    assert len(sprites.urls) == commands


async def test_what_sprites_refuses_is_named(sprites, monkeypatch):
    for token, said in ("", "SPRITE_TOKEN is not set"), ("wrong-token", "401.*check SPRITE_TOKEN"):
        with pytest.raises(BadInput, match=said):
            await sprites.provider(token).check(SPEC)
    by_address = EgressPolicy(mode="strict", allow_domains=("192.0.2.7",))
    with pytest.raises(BadInput, match="only by name"):
        await sprites.provider().check(SandboxSpec(key="box", egress=by_address))
    sprites.limit = 0
    with pytest.raises(SandboxLimitReached, match="concurrent_sprite_limit_exceeded"):
        await sprites.provider().create(SPEC)
    monkeypatch.setitem(sys.modules, "sprites", None)
    with pytest.raises(BadInput, match=r'pip install "\.\[sprites\]"'):
        await sprites.provider().check(SPEC)
