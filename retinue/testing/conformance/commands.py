"""Running, attaching to and stopping commands."""

import asyncio
import pickle
import random
import signal
import sys

from retinue.core.errors import BadInput
from retinue.sandboxes.protocol import Command
from retinue.sandboxes.sandbox import Sandbox
from retinue.testing.conformance.trial import (
    MIB,
    TIMEOUT_SECONDS,
    Trial,
    eventually,
    expect,
    expect_error,
    run,
    shell,
)

_AWKWARD = "a b\n'c' \"d\" $HOME `e` \\ * é;\n"

# A parent, a child, and an orphan in a session of its own. The lock is free once all are dead.
_TREE = """
import fcntl, os, sys, time
lock = open(sys.argv[1], "w")
fcntl.flock(lock, fcntl.LOCK_EX)
if os.fork() and not os.fork():
    if sys.platform == "linux":
        os.setsid()
    if os.fork():
        os._exit(0)
    print("grown", flush=True)
time.sleep(600)
"""
_TRY_LOCK = "import fcntl, sys; fcntl.flock(open(sys.argv[1]), fcntl.LOCK_EX | fcntl.LOCK_NB)"

_ELSEWHERE = """
import asyncio, os, pickle, signal, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
factory, provider, spec, command = pickle.load(sys.stdin.buffer)
async def main(provider):
    await provider.create(spec)
    await provider.start(spec.key, "detached", command)
    os.kill(os.getpid(), signal.SIGKILL)
asyncio.run(main(factory() if factory else provider))
"""


async def a_command_reports_how_it_ended(trial: Trial) -> None:
    sandbox = await trial.sandbox()
    ran = await run(sandbox, "printf out; printf err >&2; exit 3")
    found = (ran.stdout, ran.stderr, ran.exit_code, ran.timed_out)
    expect("output and status", found, (b"out", b"err", 3, False))
    ran = await run(sandbox, "kill -TERM $$", timeout=TIMEOUT_SECONDS)
    expect("after a signal", (ran.exit_code, ran.timed_out), (143, False))
    ran = await sandbox.run(Command(argv=["no-such-program"]))
    expect("a missing program", ran.exit_code, 127)


async def arguments_and_environment_arrive_unchanged(trial: Trial) -> None:
    sandbox = await trial.sandbox(env={"SHARED": _AWKWARD, "OVERRIDDEN": "sandbox"})
    script = 'printf "%s|" "$@" "$SHARED" "$OVERRIDDEN" "${OWN-unset}"'
    ran = await run(sandbox, script, _AWKWARD, "", env={"OVERRIDDEN": "command", "OWN": _AWKWARD})
    wanted = f"{_AWKWARD}||{_AWKWARD}|command|{_AWKWARD}|"
    expect("arguments and variables", ran.stdout.decode(), wanted)
    ran = await run(sandbox, script)
    expect("the next command's variables", ran.stdout.decode(), f"{_AWKWARD}|sandbox|unset|")
    script = '[ . -ef "$1" ] && [ "$HOME" = "$2" ] && touch "$HOME/file" && ls -A'
    ran = await run(sandbox, script, sandbox.info.workspace, sandbox.info.home)
    expect("starts in the workspace, with a home outside it", (ran.exit_code, ran.stdout), (0, b""))


async def large_binary_input_and_output_arrive_whole(trial: Trial) -> None:
    sandbox = await trial.sandbox()
    data = random.Random(0).randbytes(2 * MIB + 17)
    await sandbox.start("copy", shell("cat > copy; cat copy; cat copy >&2", stdin=data))
    parts = [part async for part in sandbox.follow("copy")]
    expect("stdout is stdin", b"".join(part.stdout for part in parts) == data, True)
    expect("stderr is stdin", b"".join(part.stderr for part in parts) == data, True)
    largest = max(len(stream) for part in parts for stream in (part.stdout, part.stderr))
    expect("no part is over 1 MiB", largest <= MIB, True)
    expect("stdin is closed", (await run(sandbox, "cat", timeout=TIMEOUT_SECONDS)).exit_code, 0)
    expect("stdin may be left unread", (await run(sandbox, ":", stdin=data)).exit_code, 0)


async def a_name_starts_once_and_can_be_attached_to(trial: Trial) -> None:
    sandbox = await trial.sandbox()
    provider, key = trial.provider, sandbox.info.key
    await expect_error("attach before start", provider.attach(key, "once"), LookupError)
    command = shell("echo >> runs; printf ab; printf AB >&2; until [ -e go ]; do sleep 0.05; done")
    await asyncio.gather(sandbox.start("once", command), sandbox.start("once", command))

    async def printed() -> bool:
        part = await provider.attach(key, "once", wait=0.05)
        expect("the status of a running command", part.exit_code, None)
        return (part.stdout, part.stderr) == (b"ab", b"AB")

    await eventually("output is seen while the command runs", printed)
    await sandbox.write("go", b"")
    end = await provider.attach(key, "once", stdout_at=1, stderr_at=2, wait=TIMEOUT_SECONDS)
    expect("from offsets", (end.stdout, end.stderr, end.exit_code), (b"b", b"", 0))
    again = await sandbox.run(command, name="once")
    expect("output after the end", (again.stdout, again.stderr), (b"ab", b"AB"))
    expect("times run", len(await sandbox.read("runs", limit=9)), 1)


async def a_timeout_and_stop_kill_the_whole_tree(trial: Trial) -> None:
    sandbox = await trial.sandbox()
    for name, timeout in (("stopped", None), ("timed", 2)):
        await sandbox.start(name, Command(argv=["python3", "-c", _TREE, name], timeout=timeout))
        await _grown(sandbox, name)
    await _dies(sandbox, "timed")  # with nobody attached
    end = await trial.provider.attach(sandbox.info.key, "timed", wait=TIMEOUT_SECONDS)
    expect("timed out, and failed", (end.timed_out, bool(end.exit_code)), (True, True))
    expect("another command's tree is dead", await _is_dead(sandbox, "stopped"), False)
    await sandbox.stop("stopped")
    await _dies(sandbox, "stopped")
    end = await trial.provider.attach(sandbox.info.key, "stopped", wait=TIMEOUT_SECONDS)
    expect("timed out, and failed", (end.timed_out, bool(end.exit_code)), (False, True))
    await sandbox.stop("stopped")
    await sandbox.stop("never-started")


async def _grown(sandbox: Sandbox, name: str) -> None:
    async def said_so() -> bool:
        return bool((await sandbox.provider.attach(sandbox.info.key, name)).stdout)

    await eventually(f"the {name} tree has started", said_so)


async def _is_dead(sandbox: Sandbox, name: str) -> bool:
    return (await sandbox.run(Command(argv=["python3", "-c", _TRY_LOCK, name]))).exit_code == 0


async def _dies(sandbox: Sandbox, name: str) -> None:
    await eventually(f"all of the {name} tree is dead", lambda: _is_dead(sandbox, name), 30)


async def a_background_child_outlives_its_command(trial: Trial) -> None:
    sandbox = await trial.sandbox()
    script = "(until [ -e go ]; do sleep 0.05; done; echo late && touch lived) & echo started"
    await sandbox.start("parent", shell(script))
    end = await trial.provider.attach(sandbox.info.key, "parent", wait=TIMEOUT_SECONDS)
    expect("the command ends first", (end.stdout, end.exit_code), (b"started\n", 0))
    ran = await run(
        sandbox, "touch go; until [ -e lived ]; do sleep 0.05; done", timeout=TIMEOUT_SECONDS
    )
    expect("the child ran on", ran.exit_code, 0)


async def a_command_outlives_the_process_that_started_it(trial: Trial) -> None:
    spec = trial.spec()
    await trial.provider.check(spec)
    command = shell("echo >> runs; echo before; until [ -e go ]; do sleep 0.05; done; echo after")
    try:
        work = pickle.dumps(
            (trial.factory, None if trial.factory else trial.provider, spec, command)
        )
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise BadInput(
            f"the provider cannot be sent to a new process ({error}); "
            "pass as `factory` a top-level function or a `functools.partial` that makes it"
        ) from error
    creator = await asyncio.create_subprocess_exec(
        sys.executable, "-c", _ELSEWHERE, stdin=asyncio.subprocess.PIPE
    )
    await creator.communicate(pickle.dumps(sys.path) + work)
    expect("the creating process's exit status", creator.returncode, -signal.SIGKILL)
    running = await trial.provider.attach(spec.key, "detached")
    expect("the status after its starter was killed", running.exit_code, None)
    sandbox = Sandbox(trial.provider, await trial.provider.create(spec))
    await sandbox.write("go", b"")
    ran = await sandbox.run(command, name="detached")
    expect("its whole output", (ran.stdout, ran.exit_code), (b"before\nafter\n", 0))
    expect("times run", len(await sandbox.read("runs", limit=9)), 1)


async def programs_from_the_host_are_on_the_path(trial: Trial) -> str | None:
    if trial.provider.capabilities.programs is None:
        return "it takes no programs from the host"
    program = trial.folder() / "from-the-host"
    program.write_text("#!/bin/sh\necho here\n")
    program.chmod(0o755)
    sandbox = await trial.sandbox(programs=(*trial.template.programs, program.parent))
    expect("its output", (await sandbox.run(Command(argv=[program.name]))).stdout, b"here\n")
    return None


CASES = (
    a_command_reports_how_it_ended,
    arguments_and_environment_arrive_unchanged,
    large_binary_input_and_output_arrive_whole,
    a_name_starts_once_and_can_be_attached_to,
    a_timeout_and_stop_kill_the_whole_tree,
    a_background_child_outlives_its_command,
    a_command_outlives_the_process_that_started_it,
    programs_from_the_host_are_on_the_path,
)
