"""A whole run whose worker is OpenCode, against OpenCode alone on the worker's task."""

import time
from statistics import median

from benchmarks.figure import Figure
from benchmarks.model import worker_task
from benchmarks.testbed import OURS, NotDone, Testbed
from benchmarks.work import WORKER_PROMPT, Task
from retinue.core.records.agent import AgentTask
from retinue.harnesses.protocol import AgentEnvironment
from retinue.harnesses.registry import HARNESSES, programs_for
from retinue.host.bridge.relay import start_relay
from retinue.sandboxes.protocol import Command, SandboxSpec
from retinue.sandboxes.sandbox import Sandbox

_OPENCODE = HARNESSES["opencode"]


async def opencode(testbed: Testbed) -> list[Figure]:
    """OpenCode through Retinue, and bare."""
    await _bare(testbed)  # installs it, and brings it into the page cache
    through, bare = [], []
    async with testbed.contenders(OURS) as (ours,):
        for _ in range(1 if testbed.quick else 7):
            through.append((await testbed.run(ours, Task(harness="opencode"))).seconds)
            bare.append(await _bare(testbed))
    return [
        Figure("Median time", median(through), "s"),
        Figure("Median time", median(bare), "s", "OpenCode alone"),
    ]


async def _bare(testbed: Testbed) -> float:
    """Seconds from its start to its exit. The sandbox only keeps it off the network, untimed."""
    task, provider = Task(number=next(testbed.numbers)), testbed.sandboxes
    programs = await programs_for(_OPENCODE, "native")
    spec = SandboxSpec(
        key=f"bare-{task.number}", programs=programs, bridge_dir=testbed.model_socket
    )
    try:
        sandbox = Sandbox(provider, await provider.create(spec))
        command = await _prepared(sandbox, task)
        began = time.perf_counter()
        done = await sandbox.run(command)
        seconds = time.perf_counter() - began
    finally:
        await provider.delete(spec.key)
    if done.exit_code or task.answer.encode() not in done.stdout:
        raise NotDone(f"bare OpenCode did not answer: {(done.stdout + done.stderr)[-500:]!r}")
    return seconds


async def _prepared(sandbox: Sandbox, task: Task) -> Command:
    info, relay = sandbox.info, await start_relay(sandbox)
    job = AgentTask(
        system_prompt=WORKER_PROMPT, task=worker_task(task), model="scripted", mcp={}, seconds=600
    )
    place = AgentEnvironment(
        workspace=info.workspace, home=info.home, model_url=relay.url, token="none"
    )
    launch = _OPENCODE.launch(job, place)
    for path, content in launch.files.items():
        await sandbox.write(path, content)
    return Command(argv=launch.argv, env=launch.env, stdin=launch.stdin, timeout=120)
