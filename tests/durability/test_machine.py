"""A disk that fills, and a reboot."""

import asyncio
import subprocess

import pytest

from retinue.cli.doctor_checks import _disk
from retinue.core.errors import Unavailable
from retinue.core.graph.models.sandbox import Resources
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.runtime.lifecycle import enforce_disk_limits
from retinue.sandboxes.local.provider import LocalProvider
from retinue.sandboxes.protocol import Command, SandboxGone, SandboxSpec
from retinue.sandboxes.sandbox import Sandbox
from retinue.testing import Call, Reply
from tests.repo.workspaces.repositories import repository
from tests.runs import (
    ANSWER,
    graph,
    is_lead,
    processes_with,
    run_scripted,
    shell_worker,
    spawn,
)


@pytest.fixture
def small_disk(tmp_path):
    """Mounts a tmpfs of the given size, so that no test fills a real disk."""
    mounted = []

    def mount(folder, size):
        folder.mkdir(exist_ok=True)
        argv = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]
        if subprocess.run(argv, capture_output=True).returncode:
            pytest.skip("this user cannot mount a tmpfs")
        mounted.append(folder)
        return folder

    yield mount
    for folder in mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)


async def test_a_worker_that_fills_the_disk_is_stopped_and_the_others_go_on(home, small_disk):
    disk = small_disk(home / "sandboxes", "64m")

    def script(request):
        if not is_lead(request):
            return shell_worker(request)
        fill = "head -c 64000000 /dev/zero > large; sleep 600"
        calls = [spawn(f"Run `{command}`") for command in (fill, f"sleep 2; {ANSWER}")]
        return "Finished." if request.turn else Reply(calls=calls)

    outcome, _ = await run_scripted(script, graph())

    filler, other = outcome.ledger
    assert (filler.status, other.valid) == ("down", True)
    assert f"filled the disk that holds {disk}" in filler.reason


async def test_a_local_sandbox_is_held_to_its_disk_limit(tmp_path, small_disk):
    provider = LocalProvider(small_disk(tmp_path / "disk", "64m"))
    info = await provider.create(SandboxSpec(key="limited", resources=Resources(disk_gb=1)))
    limit = tmp_path / "disk" / "local.limited" / "disk"
    assert int(limit.read_text()) == 1 << 30
    limit.write_text(str(1 << 20))  # the smallest that a graph can ask for is too much for a test
    watching = asyncio.create_task(enforce_disk_limits({"local": provider}, reserve=0))
    try:
        sandbox = Sandbox(provider, info)
        await sandbox.run(Command(argv=["sh", "-c", "head -c 500000 /dev/zero > a; sleep 0.6"]))
        with pytest.raises(SandboxGone, match="diskGB"):
            await sandbox.run(Command(argv=["sh", "-c", "cat a a > /tmp/b; sleep 60"]))
    finally:
        watching.cancel()
        await provider.delete("limited")


async def test_doctor_reports_a_disk_that_is_into_its_reserve(tmp_path, small_disk):
    home = Home(Settings.model_construct(home=small_disk(tmp_path / "disk", "1m")))
    (home.path / "large").write_bytes(bytes(980_000))

    with pytest.raises(Unavailable, match=f"free on the disk that holds {home.path}, less than"):
        await _disk(home)


@pytest.mark.parametrize("backend", ["local", "process"])
async def test_after_a_reboot_the_next_attempt_starts_from_the_patch(backend, home, tmp_path):
    def reboot():
        keepers = processes_with(f"retinue-sandbox {home}/sandboxes/")
        for process in [*keepers, *(each for k in keepers for each in k.children(recursive=True))]:
            process.kill()

    def script(request):
        if not is_lead(request):
            if request.turn == 1 and "half" in request.task:
                reboot()
                return Reply(calls=[Call("bash", {"command": "true"})])
            return shell_worker(request)
        if request.turn == 0:
            return Reply(calls=[spawn("Run `echo half > file`")])
        if request.turn == 1:
            assert "reboot" in request.results[0]
            return Reply(calls=[spawn(f"Run `grep -q hal. file && {ANSWER}`", startFrom="s0")])
        return "Finished."

    data = graph(workspace={"repo": str(repository(tmp_path / "repo"))})
    outcome, _ = await run_scripted(script, data, backend=backend)

    first, second = outcome.ledger
    assert (first.status, first.warnings, second.valid) == ("down", (), True)
    assert first.patch == second.patch is not None
