"""The forwarder, on a real engine that is dressed as Docker Desktop.

The engine's own network namespace stands for the host's loopback, and the host listens there.
"""

import asyncio
import ctypes
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from starlette.responses import Response

from retinue.host.bridge import sockets
from retinue.host.bridge.listeners import serve_app
from retinue.host.bridge.relay import start_relay
from retinue.sandboxes.docker import DockerProvider
from retinue.sandboxes.protocol import Command
from retinue.serving import listen
from retinue.testing.conformance import CASES
from tests.host.bridge.raw_servers import Scripted, silence
from tests.needs import until
from tests.sandboxes.docker_engine import docker_engine, script  # noqa: F401
from tests.sandboxes.on_this_machine import new_spec, sandbox_of

CLONE_NEWNET = 0x40000000
FETCH = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
DESKTOP = """
case "$*" in create*--read-only*)
    shift; set -- create --network=host --add-host=host.docker.internal:127.0.0.1 "$@"
esac
exec {docker} "$@"
"""


@pytest.fixture
def engine(request, tmp_path, monkeypatch):
    engine = request.getfixturevalue("docker_engine")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("DOCKER_HOST")
    script(tmp_path / "docker", DESKTOP.format(docker=shutil.which("docker")))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    host, engine = engine.env["DOCKER_HOST"], replace(engine, env={})
    engine.run("context", "create", "desktop-linux", f"--docker=host={host}")
    engine.run("context", "use", "desktop-linux")

    def listen_there():
        with open(f"/proc/{engine.pid}/ns/net") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
        return listen()

    with ThreadPoolExecutor(1) as thread:
        monkeypatch.setattr(sockets, "listen", lambda: thread.submit(listen_there).result())
        monkeypatch.setattr(sockets, "_LOOK_SECONDS", 3600)  # it would look in the wrong namespace
        yield engine


@pytest.fixture
def provider(engine, tmp_path):
    provider = DockerProvider(tmp_path / "root")
    assert provider.capabilities.bridge == "tcp"
    return provider


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "bridge").mkdir()
    return folder


def leftovers(engine):
    return engine.run("ps", "--all", "--quiet") + engine.run("volume", "ls", "--quiet")


async def test_the_egress_policy_holds(engine, provider):
    assert await CASES["strict_egress_reaches_only_what_is_listed"](provider) is None
    assert leftovers(engine) == ""


async def test_a_call_leaves_a_frozen_host_for_the_one_that_replaced_it(provider, folder):
    async with (
        sandbox_of(provider, bridge_dir=folder) as sandbox,
        sockets.published(folder, "bridge", tcp=True) as listener,
        Scripted(silence).on(listener) as frozen,
    ):
        fetch = Command(argv=["python3", "-c", FETCH, (await start_relay(sandbox)).url])
        call = asyncio.create_task(sandbox.run(fetch))
        await until(lambda: frozen.seen)
        async with serve_app(folder, Response("answered"), tcp=True):
            assert (await call).stdout == b"answered\n"


async def test_a_worker_of_a_shared_sandbox_has_sockets_of_its_own(provider, folder):
    async with sandbox_of(provider, bridge_dir=folder) as sandbox:
        (folder / "s0").mkdir()
        info = sandbox.info.model_copy(update={"bridge_dir": f"{sandbox.info.bridge_dir}/s0"})
        relay = await start_relay(replace(sandbox, info=info))
        async with serve_app(folder / "s0", Response("answered"), tcp=True):
            done = await sandbox.run(Command(argv=["python3", "-c", FETCH, relay.url]))

    assert done.stdout == b"answered\n"


async def test_the_forwarder_and_its_volume_end_with_the_lifetime(
    engine, provider, folder, monkeypatch
):
    monkeypatch.setattr("retinue.sandboxes.docker.provider._FORWARDER_OVERTIME_SECONDS", 1)
    await provider.create(new_spec(bridge_dir=folder, lifetime_seconds=1))
    assert leftovers(engine)
    await until(lambda: not leftovers(engine))
