"""Giving work a host of its own in the background, for a process that must not host it."""

import asyncio
import sys

from retinue.core.errors import BadInput, Unavailable
from retinue.core.records.text import cut
from retinue.host.config.home import Home
from retinue.runtime.client.connection import Temporal
from retinue.runtime.client.handle import describe_workflow
from retinue.runtime.leases import has_live_owner


async def run_detached(command: str, *arguments: str, options: tuple[str, ...] = ()) -> None:
    """Run a command with `--detach`. It returns once the work has begun, or raises its error."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "retinue", command, "--detach", *options, "--", *arguments),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    said = (await process.communicate())[1].decode(errors="replace").strip()
    if process.returncode not in (0, 1):  # 1: it had ended already, with no winner
        raise (BadInput if process.returncode == 2 else Unavailable)(cut(said, 4000))


async def ensure_host(name: str, home: Home, temporal: Temporal) -> None:
    """Resume open work that this home began, if it has no host. Shared hosts serve other work."""
    found = await describe_workflow(name, temporal)
    if not found or found.close_time or not found.task_queue.startswith(home.private_queues):
        return
    if not has_live_owner(home.folder("leases") / found.task_queue):
        await run_detached("resume", name)
