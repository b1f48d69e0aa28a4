"""Hosts that serve a queue, as processes and as other machines would see them."""

import asyncio
import socket
from contextlib import suppress

import httpx

from retinue.core.errors import RetinueError
from retinue.storage.programs import conda_program
from tests.needs import missing, until
from tests.runs import reaching

ANSWER = "echo ANSWER=$((6*7))"


async def worker(cli, model, queue, *arguments, program=None, **env):
    """A host process that is ready. By default it is `retinue worker`."""
    env = reaching(model) | {"RETINUE_TASK_QUEUE": queue} | env
    command = () if program else ("worker",)
    host = await cli.start(*command, *arguments, env=env, program=program)
    await until(lambda: "host is ready" in host.err or host.process.returncode is not None)
    assert host.process.returncode is None, host.err
    return host


async def program(package, version, name):
    try:
        return await conda_program(package, version) / "bin" / name
    except RetinueError as error:
        return missing(str(error))


async def execute(*command, **options):
    """The exit status, and all that was printed."""
    process = await asyncio.create_subprocess_exec(
        *command, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT, **options
    )
    try:
        said, _ = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    return process.returncode, said.decode()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


async def get(port, path):
    async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
        return await http.get(f"http://127.0.0.1:{port}{path}")
