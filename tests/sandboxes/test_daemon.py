"""What local and process share: no leaks, whoever is killed and whenever."""

import asyncio
import os
import signal
import socket
import sys
from contextlib import suppress

import psutil
import pytest

from retinue.core.errors import BadInput, Unavailable
from retinue.sandboxes import process
from retinue.sandboxes.daemon import requests
from retinue.sandboxes.daemon.folder import Folder
from retinue.sandboxes.protocol import Command, SandboxGone, SandboxSpec
from retinue.sandboxes.registry import provider_named
from retinue.sandboxes.sandbox import Sandbox
from tests.needs import until
from tests.sandboxes.on_this_machine import (
    cgroups_of,
    leave_a_daemon,
    new_spec,
    processes_naming,
    sandbox_of,
    sh,
    traces,
    usable,
)

CREATOR = """
import asyncio, os, signal, sys
from pathlib import Path
from retinue.sandboxes.daemon import supervisor
from retinue.sandboxes.protocol import SandboxSpec
from retinue.sandboxes.registry import provider_named
backend, root, key, fate = sys.argv[1:]
if fate == "killed":
    supervisor.subprocess = type("Kill", (), {**vars(supervisor.subprocess), "Popen": staticmethod(
        lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))})
provider = provider_named(backend, root=Path(root))
spec = SandboxSpec(key=key, labels={"by": "creator"}, lifetime_seconds=180)
async def main():
    await provider.check(spec)
    print("ready", file=sys.stderr, flush=True)
    sys.stdin.read()
    await provider.create(spec)
asyncio.run(main())
"""


@pytest.fixture(params=["local", "process"])
async def provider(request, tmp_path):
    provider = await usable(provider_named(request.param, root=tmp_path))
    yield provider
    for info in await provider.list({}):
        await provider.delete(info.key)


async def ready_creator(provider, root, key, fate):
    pipe = asyncio.subprocess.PIPE
    creator = await asyncio.create_subprocess_exec(
        sys.executable, "-c", CREATOR, provider.name, root, key, fate, stdin=pipe, stderr=pipe
    )
    await creator.stderr.readuntil(b"ready")
    return creator


def supervisors(key):
    named = processes_naming("retinue-sandbox", key)
    with suppress(psutil.NoSuchProcess):
        return [each for each in named if each.parent() not in named]  # not its subshells
    return supervisors(key)


def server(key):
    [supervisor] = supervisors(key)
    return next(each for each in supervisor.children(recursive=True) if each.cmdline()[1] == "-I")


def is_dead(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_delete_leaves_no_process_folder_cgroup_or_zombie(provider, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir(0o500)
    async with sandbox_of(provider) as sandbox:
        key = sandbox.info.key
        daemon = await leave_a_daemon(sandbox)
        deep = "import os\nfor _ in range(1500): os.mkdir('deep'); os.chdir('deep')"
        script = 'python3 -c "$1" && ln -s "$2" link && mkfifo pipe && chmod 0 deep/deep deep . ~'
        assert (await sh(sandbox, script, deep, str(outside))).exit_code == 0
        cgroups, [supervisor] = cgroups_of(tmp_path, key), supervisors(key)
    assert is_dead(daemon)
    assert list(tmp_path.iterdir()) == [outside]
    assert outside.stat().st_mode & 0o777 == 0o500
    await until(lambda: not supervisor.is_running())
    assert traces(tmp_path, key, cgroups) == []


async def test_a_sandbox_clears_itself_away_at_its_lifetime(provider, tmp_path):
    sandbox = Sandbox(provider, await provider.create(new_spec(lifetime_seconds=2)))
    cgroups = cgroups_of(tmp_path, sandbox.info.key)
    await leave_a_daemon(sandbox)
    await until(lambda: not traces(tmp_path, sandbox.info.key, cgroups))


async def test_two_processes_that_create_at_once_make_one_sandbox(provider, tmp_path):
    spec = new_spec()
    creator = await ready_creator(provider, tmp_path, spec.key, "lives")
    creator.stdin.close()
    await until(lambda: list(tmp_path.iterdir()))
    await asyncio.gather(*(provider.create(spec) for _ in range(5)))
    assert await creator.wait() == 0
    assert len(supervisors(spec.key)) == 1


async def test_what_a_killed_creator_left_is_listed_and_made_whole(provider, tmp_path):
    spec = new_spec()
    creator = await ready_creator(provider, tmp_path, spec.key, "killed")
    creator.stdin.close()
    assert await creator.wait() == -signal.SIGKILL
    assert [info.key for info in await provider.list({"by": "creator"})] == [spec.key]
    cgroups = cgroups_of(tmp_path, spec.key)
    assert (await sh(Sandbox(provider, await provider.create(spec)), "echo up")).stdout == b"up\n"
    await provider.delete(spec.key)
    await until(lambda: not traces(tmp_path, spec.key, cgroups))


@pytest.mark.parametrize("cancel", [False, True])
async def test_a_delete_during_a_create_leaves_nothing(provider, tmp_path, cancel):
    for turns in (1, 2, 5):
        spec = new_spec()
        creating = asyncio.create_task(provider.create(spec))
        for _ in range(turns):
            await asyncio.sleep(0)
        if cancel:
            creating.cancel()
        await provider.delete(spec.key)
        await asyncio.wait([creating])
        assert list(tmp_path.iterdir()) == []
        await until(lambda key=spec.key: not processes_naming(key))


async def test_a_sandbox_that_died_is_gone_and_not_made_again(provider, tmp_path):
    spec = new_spec()
    sandbox = Sandbox(provider, await provider.create(spec))
    await leave_a_daemon(sandbox)
    cgroups = cgroups_of(tmp_path, spec.key)
    server(spec.key).kill()
    await until(lambda: not supervisors(spec.key))
    with pytest.raises(SandboxGone, match="has ended"):
        await provider.create(spec)
    with pytest.raises(SandboxGone):
        await sh(sandbox, ":")
    assert await provider.list({}) == [sandbox.info]
    await provider.delete(spec.key)
    await until(lambda: not traces(tmp_path, spec.key, cgroups))


@pytest.mark.parametrize("provider", ["local"], indirect=True)
async def test_a_sandbox_that_is_still_ending_is_restarted_on_its_files(provider):
    """Its socket takes connections until the processes around the server have ended too."""
    async with sandbox_of(provider, keeps_files=True) as sandbox:
        await sh(sandbox, "echo work > kept")
        key = sandbox.info.key
        [outermost], serving = supervisors(key)[0].children(), server(key)
        outermost.suspend()
        serving.kill()
        await until(lambda: is_dead(serving))

        restarting = asyncio.create_task(provider.restart(key))
        await asyncio.sleep(0)
        outermost.resume()

        assert await restarting
        assert (await sh(sandbox, "cat kept")).stdout == b"work\n"


async def test_delete_signals_no_process_that_took_over_the_id(provider, tmp_path):
    bystander = await asyncio.create_subprocess_exec("sleep", "60", start_new_session=True)
    async with sandbox_of(provider) as sandbox:
        await sh(sandbox, ":")
        [supervisor], serving = supervisors(sandbox.info.key), server(sandbox.info.key)
        everyone = [supervisor, *supervisor.children(recursive=True)]
        supervisor.kill()
        serving.kill()
        await until(lambda: all(map(is_dead, everyone)))
        (next(tmp_path.iterdir()) / "group").write_text(f"{bystander.pid}\n")
    assert list(tmp_path.iterdir()) == []
    bystander.terminate()
    assert await bystander.wait() == -signal.SIGTERM


async def test_a_frozen_sandbox_holds_nobody_up_and_is_deleted(provider, tmp_path, monkeypatch):
    async with sandbox_of(provider) as sandbox:
        key = sandbox.info.key
        await leave_a_daemon(sandbox)
        cgroups = cgroups_of(tmp_path, key)
        server(key).suspend()
        monkeypatch.setattr(requests, "TIMEOUT_SECONDS", 0.1)
        with pytest.raises(Unavailable, match="does not answer"):
            await sh(sandbox, ":")
    await until(lambda: not traces(tmp_path, key, cgroups))


@pytest.mark.parametrize(
    "reply", [b"x" * 100_000, b"0 0 0 99999999999 0\n", b"0 0 0 -1 0\n", b"0 0\n"], ids=len
)
async def test_a_malformed_or_huge_reply_is_refused(tmp_path, reply):
    folder = Folder("key", tmp_path)
    listener = socket.socket(socket.AF_UNIX)
    with folder.address() as address:
        listener.bind(address)
    writers = []

    def answer(_, writer):
        writers.append(writer)
        writer.write(reply)

    async with await asyncio.start_server(answer, sock=listener):
        with pytest.raises(Unavailable, match="malformed reply"):
            await requests.ask(folder, "stop", "name")
        writers[0].transport.abort()


async def test_a_pipe_or_device_is_not_read_or_written_as_a_file(provider):
    async with sandbox_of(provider) as sandbox:
        await sh(sandbox, "mkfifo pipe; ln -s /dev/zero endless")
        for path in ("pipe", "endless"):
            with pytest.raises(OSError, match=path):
                await sandbox.read(path, limit=1 << 40)
            with pytest.raises(OSError, match=path):
                await sandbox.write(path, b"x")


async def test_the_hosts_environment_stays_out_and_ours_off_command_lines(provider, monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "host-value")
    canary = os.urandom(8).hex()
    async with sandbox_of(provider, env={"SHARED": canary}) as sandbox:
        await sandbox.start("busy", Command(argv=["sleep", "60"], env={"OWN": canary}))
        env = (await sh(sandbox, "env")).stdout.decode()
        assert canary in env
        assert "host-value" not in env
        assert processes_naming(canary) == []


async def test_a_command_starts_as_it_would_in_a_shell(provider):
    async with sandbox_of(provider) as sandbox:
        ran = await sh(sandbox, "echo a; echo b > /dev/stdout; yes | head -1; kill -INT $$")
        assert (ran.stdout, ran.stderr, ran.exit_code) == (b"a\nb\ny\n", b"", 130)
        await sandbox.write("plain", b"")
        assert (await sandbox.run(Command(argv=["./plain"]))).exit_code == 126


async def test_a_long_root_with_odd_characters_works(provider, tmp_path):
    root = tmp_path / ("é [x] $y 'z' " * 9)
    async with sandbox_of(provider_named(provider.name, root=root)) as sandbox:
        assert (await sh(sandbox, "echo up")).stdout == b"up\n"
        assert await sandbox.provider.list({}) == [sandbox.info]
    assert list(root.iterdir()) == []


async def test_bad_input_is_refused_and_leaves_nothing(provider, tmp_path):
    for spec, message in (
        (SandboxSpec(key="../up"), "sandbox key"),
        (new_spec(env={"A=B": "c"}), "environment variable 'A=B'"),
        (new_spec(image="debian"), "sandbox.image"),
    ):
        with pytest.raises(BadInput, match=message):
            await provider.create(spec)
    assert list(tmp_path.iterdir()) == []
    async with sandbox_of(provider) as sandbox:
        for argv in ([], ["echo", "a\0b"]):
            with pytest.raises(BadInput, match="NUL"):
                await sandbox.run(Command(argv=argv))


async def test_process_groups_are_ended_where_there_are_no_marks(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "_HAS_MARKS", False)
    async with sandbox_of(process.ProcessProvider(tmp_path)) as sandbox:
        stopped, left = [
            psutil.Process(int((await sandbox.run(command, name=name)).stdout))
            for command in [Command(argv=["sh", "-c", "sleep 60 & echo $!"])]
            for name in ("stopped", "left")
        ]
        await sandbox.stop("stopped")
        await until(lambda: is_dead(stopped))
        assert not is_dead(left)
    await until(lambda: is_dead(left))
