"""Commands and files over a plain exec call, beyond what the conformance suite asks."""

import pytest

from retinue.core.errors import BadInput, Unavailable
from retinue.sandboxes.protocol import Command, SandboxSpec
from retinue.sandboxes.sandbox import Sandbox


@pytest.fixture
async def sandbox(tangle):
    provider = tangle.provider()
    return Sandbox(provider, await provider.create(SandboxSpec(key="box")))


def shell(script, **options):
    return Command(argv=["sh", "-c", script], **options)


@pytest.mark.parametrize(
    ("script", "status"), [("exit 124", 124), ("kill -INT $$", 130), ("kill -KILL 0", 137)]
)
async def test_a_command_that_ends_oddly_has_not_timed_out(sandbox, script, status):
    ran = await sandbox.run(shell(script, timeout=60))
    assert (ran.exit_code, ran.timed_out) == (status, False)


async def test_a_timeout_kills_what_ignores_signals_and_clears_its_environment(sandbox):
    ran = await sandbox.run(shell("trap '' TERM; env -i sleep 601 & sleep 602", timeout=0.3))
    assert ran.timed_out
    assert b"sleep\x0060" not in (await sandbox.run(shell("cat /proc/*/cmdline"))).stdout


async def test_output_after_the_end_is_left_out(sandbox):
    script = "(until [ -e go ]; do sleep 0.02; done; echo late; touch said) & echo early"
    await sandbox.run(shell(script), name="parent")
    await sandbox.run(shell("touch go; until [ -e said ]; do sleep 0.02; done"))
    assert (await sandbox.run(shell(script), name="parent")).stdout == b"early\n"


async def test_a_command_whose_supervisor_dies_is_ended(sandbox):
    await sandbox.start("orphan", shell("echo up; sleep 600"))
    await sandbox.run(shell("kill -KILL $(cat ~/.retinue-commands/orphan/pid)"))
    assert (await sandbox.provider.attach("box", "orphan", wait=60)).exit_code == 137


async def test_a_forged_record_is_an_error_and_not_a_result(sandbox):
    await sandbox.run(shell(":"), name="done")
    await sandbox.run(shell("echo nonsense > ~/.retinue-commands/done/exit"))
    with pytest.raises(Unavailable, match="reading command done failed"):
        await sandbox.provider.attach("box", "done")


async def test_a_pipe_in_place_of_a_file_does_not_hang_the_host(sandbox):
    await sandbox.run(shell("mkfifo pipe"))
    assert await sandbox.read("pipe", limit=9) == b""
    with pytest.raises(OSError, match="pipe"):
        await sandbox.write("pipe", b"x")


async def test_file_errors_are_those_of_the_sandbox_user(sandbox):
    await sandbox.run(shell("touch locked; chmod 0 locked"))
    with pytest.raises(PermissionError):
        await sandbox.read("locked", limit=1)
    with pytest.raises(IsADirectoryError):
        await sandbox.write(".", b"")


async def test_a_large_write_that_breaks_off_leaves_the_file_as_it_was(sandbox, tangle):
    await sandbox.write("file", b"before")
    tangle.fail("POST", "/spawn", 502)
    with pytest.raises(Unavailable):
        await sandbox.write("file", bytes(2 << 20))
    assert await sandbox.read("file", limit=9) == b"before"


async def test_a_start_whose_reply_was_lost_runs_once(sandbox, tangle):
    command = shell("echo >> runs")
    tangle.fail("POST", "/spawn", 502, after=True)
    with pytest.raises(Unavailable):
        await sandbox.start("once", command)
    await sandbox.run(command, name="once")
    assert await sandbox.read("runs", limit=9) == b"\n"


async def test_a_command_that_cannot_be_written_down_is_refused(sandbox):
    for name, command, said in (
        ("../up", shell(":"), "is not a command name"),
        ("fine", Command(argv=[]), "argv is empty"),
        ("fine", shell("\0"), "null byte"),
        ("fine", shell(":", env={"A;B": ""}), "cannot name a variable"),
    ):
        with pytest.raises(BadInput, match=said):
            await sandbox.start(name, command)


async def test_an_image_without_the_tools_is_refused_by_their_names(tangle):
    provider = tangle.provider()
    spec = SandboxSpec(key="box", env={"PATH": "/home/agent/bin:/usr/bin:/bin"})
    sandbox = Sandbox(provider, await provider.create(spec))
    await sandbox.run(shell("mkdir ~/bin; echo exit 1 > ~/bin/setsid; chmod +x ~/bin/*"))
    with pytest.raises(BadInput, match=r"it lacks setsid; set sandbox\.image"):
        await provider.create(spec)
