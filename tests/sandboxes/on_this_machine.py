"""For tests of the local and process providers, which verify with the operating system."""

import uuid
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from retinue.core.errors import BadInput
from retinue.sandboxes.protocol import Command, SandboxSpec
from retinue.sandboxes.sandbox import Sandbox
from tests.needs import missing


async def usable(provider):
    try:
        await provider.check(new_spec())
    except BadInput as reason:
        missing(str(reason))
    return provider


def new_spec(**options):
    return SandboxSpec(key=uuid.uuid4().hex, **{"lifetime_seconds": 180, **options})


@asynccontextmanager
async def sandbox_of(provider, **options):
    spec = new_spec(**options)
    try:
        yield Sandbox(provider, await provider.create(spec))
    finally:
        await provider.delete(spec.key)


async def sh(sandbox, script, *arguments, **options):
    return await sandbox.run(Command(argv=["sh", "-c", script, "sh", *arguments], **options))


async def leave_a_daemon(sandbox):
    """An orphan in a session of its own, with no environment and the key on its command line."""
    daemon = "import os, time; os.setsid(); open('up', 'w'); time.sleep(180)"
    script = (
        'env -i "$(command -v python3)" -c "$1" daemon-$2 & until [ -e up ]; do sleep .02; done'
    )
    await sh(sandbox, script, daemon, sandbox.info.key)
    [process] = processes_naming(f"daemon-{sandbox.info.key}")
    return process


def processes_naming(*texts):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if all(text in " ".join(process.cmdline()) for text in texts):
                found.append(process)
    return found


def cgroups_of(root, key):
    listed = next(root.glob(f"*.{key}")) / "cgroups"
    return (
        [Path(line).parent for line in listed.read_text().splitlines()] if listed.exists() else []
    )


def traces(root, key, cgroups=()):
    groups = [group for group in cgroups if group.exists()]
    return [*root.glob(f"*{key}"), *processes_naming(key), *groups]
