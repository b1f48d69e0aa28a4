"""What a local sandbox can and cannot see and do."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from retinue.core.errors import BadInput
from retinue.core.graph.models.sandbox import Resources
from retinue.sandboxes.local import LocalProvider, machine, view
from retinue.sandboxes.local.cgroups import Hierarchy, candidates
from retinue.sandboxes.protocol import Command, SandboxGone
from retinue.storage.programs.cache import cache_folder
from tests.needs import missing, until
from tests.sandboxes.on_this_machine import (
    cgroups_of,
    leave_a_daemon,
    new_spec,
    sandbox_of,
    sh,
    traces,
    usable,
)

NOBODY = 65534


@pytest.fixture
async def provider(tmp_path):
    return await usable(LocalProvider(tmp_path / "root"))


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    for each in (path, path.parent, path.parent.parent):
        each.chmod(0o755)


async def python(sandbox, code, **options):
    return await sandbox.run(Command(argv=["python3", "-c", code], **options))


async def enforceable(provider, **limits):
    try:
        await provider.check(new_spec(resources=Resources(**limits)))
    except BadInput as reason:
        if os.geteuid():
            pytest.skip(str(reason))
        missing(str(reason))
    return Resources(**limits)


async def test_everyday_tools_work(provider):
    async with sandbox_of(provider) as sandbox:
        ran = await sh(
            sandbox, "bash -c 'git init -q && whoami && id -gn' && echo x | awk 1 && mktemp"
        )
        assert ran.stdout.startswith(b"agent\nagent\nx\n/tmp/"), ran.stderr
        ran = await python(
            sandbox,
            "import multiprocessing, os, socket, ssl; multiprocessing.Lock(); os.openpty()\n"
            "assert ssl.create_default_context().get_ca_certs()\n"
            "print(socket.gethostbyname('localhost'))",
        )
        assert ran.stdout == b"127.0.0.1\n", ran.stderr


async def test_nothing_private_is_seen_and_the_system_is_read_only(provider, tmp_path):
    (tmp_path / "private").write_text("private")
    unseen = [tmp_path / "private", "/etc/shadow", "/etc/ssl/private", "/etc/machine-id", __file__]
    async with sandbox_of(provider) as sandbox:
        ran = await sh(sandbox, 'for p; do [ ! -e "$p" ] || echo "$p"; done', *map(str, unseen))
        assert ran.stdout == b""
        fixed = ["/", "/usr", "/etc", "/etc/passwd", "/proc/sys/kernel/core_pattern"]
        ran = await sh(sandbox, 'for p; do [ ! -w "$p" ] || echo "$p"; done', *fixed)
        assert ran.stdout == b""
        ran = await python(sandbox, "import socket; print(socket.if_nameindex())")
        assert b"'lo'" in ran.stdout
        assert b"'e" not in ran.stdout


async def test_commands_run_unprivileged(provider):
    async with sandbox_of(provider) as sandbox:
        daemon = await leave_a_daemon(sandbox)
        assert 0 not in (*daemon.uids(), *daemon.gids())
        status = (await sh(sandbox, "cat /proc/self/status /proc/1/status")).stdout
        for line in (b"CapPrm:\t0000000000000000", b"NoNewPrivs:\t1", b"Seccomp:\t2"):
            assert status.count(line) == 2


async def test_the_filter_refuses_key_rings(provider):
    keyctl = {"x86_64": 250, "aarch64": 219}[os.uname().machine]
    code = (
        "import ctypes, errno; libc = ctypes.CDLL(None, use_errno=True)\n"
        f"libc.syscall({keyctl}, -1); print(errno.errorcode[ctypes.get_errno()])"
    )
    async with sandbox_of(provider) as sandbox:
        assert (await python(sandbox, code)).stdout == b"ENOSYS\n"


async def test_a_link_leads_nowhere_outside(provider, tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("untouched")
    async with sandbox_of(provider) as sandbox:
        await sh(sandbox, 'ln -s "$1" link', str(outside))
        with pytest.raises(FileNotFoundError):
            await sandbox.read("link", limit=99)
        with pytest.raises(FileNotFoundError):
            await sandbox.write("link", b"changed")
    assert outside.read_text() == "untouched"


async def test_the_server_survives_a_command_that_kills_everything(provider):
    async with sandbox_of(provider) as sandbox:
        await sandbox.start("victim", Command(argv=["sleep", "60"]))
        assert (await sh(sandbox, "uname -n; echo $PPID")).stdout == b"sandbox\n1\n"
        ran = await sh(sandbox, "for s in INT TERM STOP KILL; do kill -$s 1; done; kill -9 -1")
        assert ran.exit_code == 0
        assert (await provider.attach(sandbox.info.key, "victim", wait=60)).exit_code == 137
        assert (await sh(sandbox, "ls /proc/1/fd/")).exit_code != 0


async def test_the_lifetime_holds_even_if_the_server_is_frozen(provider, tmp_path, monkeypatch):
    monkeypatch.setattr("retinue.sandboxes.local.provider._OVERTIME_SECONDS", 0)
    async with sandbox_of(provider, lifetime_seconds=2) as sandbox:
        cgroups = cgroups_of(tmp_path / "root", sandbox.info.key)
        (await leave_a_daemon(sandbox)).parent().suspend()
        await until(lambda: len(traces(tmp_path / "root", sandbox.info.key, cgroups)) == 1)
        assert list(tmp_path.glob("root/*/files")) == []


async def test_a_toolchain_under_a_private_home_is_read_only_and_on_the_path(tmp_path):
    tools = tmp_path / "home" / ".tools"
    script(tools / "bin" / "first", "echo first")
    script(tools / "shims" / "second", "echo second")
    (tools / "bin").chmod(0o777)
    (tmp_path / "home" / "private").touch()
    (tmp_path / "home").chmod(0o700)
    provider = LocalProvider(tmp_path / "home" / "root", mounts=[tools], path=[f"{tools}/shims"])
    async with sandbox_of(await usable(provider)) as sandbox:
        ran = await sh(sandbox, 'first; second; ls -A "$1/.."; touch "$1/bin/new"', str(tools))
        assert ran.stdout == b"first\nsecond\n.tools\n"
        assert b"Read-only" in ran.stderr


@pytest.mark.usefixtures("provider")
async def test_a_mount_that_cannot_work_or_shows_too_much_is_refused(tmp_path):
    for mount, message in (
        (tmp_path / "absent", "does not exist"),
        (tmp_path, "would show"),
        (Path.home(), "would show"),
        (Path("/run"), "a folder of its own there"),
    ):
        with pytest.raises(BadInput, match=message):
            await LocalProvider(tmp_path / "root", mounts=[mount]).check(new_spec())


def test_a_private_folder_under_usr_is_covered():
    assert view.hidden([Path("/usr/share"), Path("/usr/sbin"), Path("/tmp")]) == [
        "--tmpfs",
        "/usr/share",
    ]


async def test_a_failure_to_start_is_told_to_the_first_caller(provider, tmp_path):
    async with sandbox_of(provider, bridge_dir=tmp_path / "absent") as sandbox:
        with pytest.raises(SandboxGone, match=r"bwrap: .*absent"):
            await sh(sandbox, ":")


async def test_a_command_over_the_memory_limit_is_killed_and_the_sandbox_lives(provider):
    resources = await enforceable(provider, memory_mb=64)
    async with sandbox_of(provider, resources=resources) as sandbox:
        assert (await python(sandbox, "b'x' * (200 << 20)")).exit_code == 137
        assert (await python(sandbox, "b'x' * (20 << 20)")).exit_code == 0


async def test_the_processor_limit_throttles(provider, tmp_path):
    resources = await enforceable(provider, cpu_cores=0.2)
    async with sandbox_of(provider, resources=resources) as sandbox:
        await sandbox.start("busy", Command(argv=["sh", "-c", "while :; do :; done"]))
        cgroups = cgroups_of(tmp_path / "root", sandbox.info.key)
        [stat] = [group / "cpu.stat" for group in cgroups if (group / "cpu.stat").exists()]
        await until(lambda: "nr_throttled 0\n" not in stat.read_text())
    assert not any(group.exists() for group in cgroups)


async def test_each_sandbox_has_its_own_process_limit(provider):
    resources = await enforceable(provider, max_processes=10)
    fill = (
        "import os, time\nfor count in range(1, 50):\n"
        "    try: os.fork() or (time.sleep(60), os._exit(0))\n"
        "    except BlockingIOError: break\nprint(count)"
    )
    async with (
        sandbox_of(provider, resources=resources) as one,
        sandbox_of(provider, resources=resources) as other,
    ):
        assert [(await python(each, fill)).stdout for each in (one, other)] == [b"10\n"] * 2
        assert (await sh(one, "echo up")).stdout == b"up\n"


@pytest.mark.usefixtures("provider")
async def test_a_limit_that_cannot_be_enforced_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_known", {})
    monkeypatch.setattr(machine, "find_hierarchy", lambda _: None)
    provider = LocalProvider(tmp_path)
    await provider.check(new_spec())
    with pytest.raises(BadInput, match=r"sandbox\.resources\.memoryMB cannot be enforced"):
        await provider.check(new_spec(resources=Resources(memory_mb=64)))


def test_version_2_groups_go_under_the_nearest_that_hands_the_controller_down(tmp_path):
    (tmp_path / "user/app/terminal").mkdir(parents=True)
    for group, enabled in (
        ("user", "cpu memory"),
        ("user/app", "memory"),
        ("user/app/terminal", ""),
    ):
        (tmp_path / group / "cgroup.subtree_control").write_text(enabled)
    for controller, parent in (("memory", "user/app"), ("cpu", "user")):
        found = next(candidates(controller, "0::/user/app/terminal\n", tmp_path))
        assert found == Hierarchy(tmp_path / parent, unified=True)


@pytest.mark.usefixtures("provider")
async def test_a_bubblewrap_that_is_too_old_is_passed_over(tmp_path, monkeypatch):
    script(tmp_path / "bin" / "bwrap", "echo bubblewrap 0.4.0")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    async with sandbox_of(LocalProvider(tmp_path / "root")) as sandbox:
        assert (await sh(sandbox, "echo up")).stdout == b"up\n"


@pytest.mark.usefixtures("provider")
async def test_where_bubblewrap_cannot_run_check_says_why_and_what_to_do(tmp_path, monkeypatch):
    refuse = '[ "$1" = --version ] && exec echo bubblewrap 0.9.0; echo no uid map >&2; exit 1'
    script(tmp_path / "bin" / "bwrap", refuse)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    with pytest.raises(BadInput, match=r"no uid map\nAllow .*--backend docker"):
        await LocalProvider(tmp_path / "root").check(new_spec())
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(BadInput, match=r"needs Linux.*--backend docker"):
        await LocalProvider(tmp_path / "root").check(new_spec())


@pytest.mark.usefixtures("provider")
async def test_python_comes_from_the_cache_if_the_system_has_none(tmp_path, monkeypatch):
    in_system = machine._in_system
    monkeypatch.setattr(machine, "_known", {})
    monkeypatch.setattr(machine, "_in_system", lambda name: name != "python3" and in_system(name))
    async with sandbox_of(LocalProvider(tmp_path)) as sandbox:
        ran = await python(sandbox, "import ssl, sys; print(sys.executable)")
        assert ran.stdout.decode().startswith(str(cache_folder()))


def opened_to_all(needed):
    """Bubblewrap's arguments for this machine, with these folders out from under private ones."""
    closed = {up for path in needed for up in path.parents if not up.stat().st_mode & 0o001}
    arguments = ["--dev-bind", "/", "/"]
    for folder in sorted(closed):
        arguments += ["--tmpfs", folder]
    return [*arguments, *view.read_only(needed)]


@pytest.mark.skipif(os.geteuid() != 0, reason="every test here runs as an ordinary user")
@pytest.mark.usefixtures("provider")
async def test_an_ordinary_user_gets_the_same_sandbox():
    project = Path(__file__).parents[2]
    programs = [path for path in [cache_folder() / "programs"] if path.exists()]
    needed = [Path(sys.base_prefix), Path(sys.prefix), project, *programs]
    become = (
        f"import os, sys; os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})\n"
        "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    )
    chosen = (
        "everyday or nothing_private or toolchain or unprivileged or kills_everything"
        " or own_process_limit"
        " or (local and (delete_leaves or that_died or strict_egress or files_keep or a_snapshot))"
    )
    files = [f"tests/sandboxes/test_{name}.py" for name in ("local", "daemon", "conformance")]
    tests = await asyncio.create_subprocess_exec(
        (await machine.this_machine()).bubblewrap[0],
        *opened_to_all(needed),
        *("--perms", "1777", "--tmpfs", "/var/tmp", "--chdir", project),
        *("--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", sys.executable, "-c", become),
        *("-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest", "-k", chosen, *files),
        env={
            "PATH": os.environ["PATH"],
            "HOME": "/var/tmp",
            "TMPDIR": "/var/tmp",
            "RETINUE_CACHE": str(cache_folder()),
            "CI": "1",
        },
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    said, _ = await tests.communicate()
    assert tests.returncode == 0, said.decode()
