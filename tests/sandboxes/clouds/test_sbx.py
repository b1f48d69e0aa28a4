import asyncio

import pytest
from starlette.responses import PlainTextResponse

from retinue.core.errors import BadInput
from retinue.core.graph.models.sandbox import EgressPolicy
from retinue.host.bridge.listeners import serve_app, start_relay
from retinue.sandboxes import Command, SandboxGone, SandboxSpec
from retinue.sandboxes.sandbox import Sandbox
from tests.needs import until
from tests.sandboxes.clouds.fake_sbx import FakeSbx
from tests.sandboxes.on_this_machine import processes_naming

SPEC = SandboxSpec(key="box")
FETCH = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())"


@pytest.fixture
async def sbx():
    async with FakeSbx() as fake:
        yield fake


def supervisors(sbx):
    return processes_naming("supervisor.py", str(sbx.factory.args[0]))


async def test_one_port_leads_to_each_host_in_turn_and_nothing_else_is_allowed(
    sbx, tmp_path, page, monkeypatch
):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(tmp_path / "agent"))  # the fake refuses to get it
    provider = sbx.provider()
    sandbox = Sandbox(provider, await provider.create(SandboxSpec(key="box", bridge_dir=tmp_path)))
    box, relay = sbx.boxes["retinue-box"], await start_relay(sandbox)

    async def fetch(url):
        ran = await sandbox.run(Command(argv=["python3", "-c", FETCH, url]))
        return (ran.stdout + ran.stderr).decode()

    for host in "first", "second":
        async with serve_app(tmp_path, PlainTextResponse(host), tcp=True):
            assert await fetch(f"{relay.url}/mcp") == f"{host}\n"
    assert "403" in await fetch(page.replace("127.0.0.1", "host.docker.internal"))
    assert not sbx.allows(box, "kit.example.org:443")
    assert box.options.skills == "off"

    await provider.delete("box")
    assert supervisors(sbx) == []


async def test_it_runs_with_no_host_and_is_gone_once_its_supervisor_is(sbx):
    await sbx.provider().create(SPEC)
    box = sbx.boxes["retinue-box"]
    await until(lambda: box.clients)
    sbx.idle_seconds = 0.01
    await sbx.provider().write("box", "file", b"")
    await asyncio.wait([box.idle])
    assert not box.stopped

    [supervisor] = supervisors(sbx)
    for process in supervisor, *supervisor.children():
        process.kill()
    await until(lambda: box.stopped)
    with pytest.raises(SandboxGone, match="supervisor"):
        await sbx.provider().read("box", "file", limit=1)
    await sbx.provider().delete("box")
    assert sbx.boxes == {}


@pytest.mark.parametrize("host", ["localhost", "*.localhost", "127.0.0.1", "0.0.0.0/0", "::1"])
async def test_all_ports_of_this_machine_are_never_allowed(sbx, host):
    egress = EgressPolicy(mode="strict", allow_domains=(host,))
    with pytest.raises(BadInput, match="every port of this machine"):
        await sbx.provider().create(SandboxSpec(key="box", egress=egress))
    assert sbx.requests == []


async def test_a_machine_that_is_not_set_up_is_refused_with_the_fix(sbx, tmp_path, monkeypatch):
    provider = sbx.provider()
    sbx.governed = True
    with pytest.raises(BadInput, match="organization's policy"):
        await provider.create(SandboxSpec(key="box", bridge_dir=tmp_path))
    await provider.delete("box")

    sbx.settings["ssh.agentSocketPath"] = "/run/agent.sock"
    with pytest.raises(BadInput, match="lets every sandbox use your SSH keys"):
        await provider.check(SPEC)
    sbx.settings["ssh.agentForwardingEnabled"] = False
    await provider.check(SPEC)
    sbx.version = "0.50.2"
    with pytest.raises(BadInput, match=r"your MCP servers; upgrade sbx to 0\.51"):
        await provider.check(SPEC)
    sbx.version = "0.51.0"

    sbx.machine_rules = [("allow", "**.example.org")]
    with pytest.raises(BadInput, match=r"reach \*\*\.example\.org.*sbx policy init deny-all"):
        await provider.check(SPEC)
    sbx.logged_in = False
    with pytest.raises(BadInput, match="run `sbx login`"):
        await provider.check(SPEC)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BadInput, match="`sbx` command on PATH"):
        await provider.check(SPEC)
