"""Creating, listing, deleting and expiring."""

import asyncio
import time
import uuid
from contextlib import suppress
from functools import partial

from retinue.sandboxes.protocol import RestartsSandboxes, SandboxGone
from retinue.sandboxes.sandbox import Sandbox
from retinue.testing.conformance.trial import Trial, eventually, expect, expect_error, run, shell

_LISTED = 5  # give a fake service a smaller page than this
_LIFETIME = 3
_COARSEST_CLOCK = 180  # clouds count lifetimes in minutes


async def create_is_idempotent(trial: Trial) -> None:
    batch = uuid.uuid4().hex
    spec = trial.spec(labels={"batch": batch})
    await trial.provider.check(spec)
    expect("sandboxes after check", await trial.listed(batch=batch), [])
    first, second = await asyncio.gather(trial.provider.create(spec), trial.provider.create(spec))
    expect("two creates at once", second, first)
    expect("key and labels", (first.key, first.labels), (spec.key, dict(spec.labels)))
    sandbox = Sandbox(trial.provider, first)
    expect("a new workspace", (await run(sandbox, "ls -A")).stdout, b"")
    await sandbox.write("kept", b"kept")
    expect("a later create", await trial.provider.create(spec), first)
    expect("a file after a later create", await sandbox.read("kept", limit=9), b"kept")
    expect("sandboxes with the key", await trial.listed(batch=batch), [spec.key])


async def delete_is_idempotent_and_final(trial: Trial) -> None:
    await trial.provider.delete(trial.spec().key)
    batch = uuid.uuid4().hex
    sandbox = await trial.sandbox(labels={"batch": batch})
    provider, key = trial.provider, sandbox.info.key
    await sandbox.start("busy", shell("sleep 600"))
    await asyncio.gather(provider.delete(key), provider.delete(key))
    await provider.delete(key)
    expect("sandboxes after delete", await trial.listed(batch=batch), [])
    await expect_error("start after delete", sandbox.start("late", shell(":")), SandboxGone)
    await expect_error("attach after delete", provider.attach(key, "busy"), SandboxGone)
    await expect_error("read after delete", sandbox.read("file", limit=1), SandboxGone)
    await expect_error("write after delete", sandbox.write("file", b""), SandboxGone)


async def list_finds_all_with_the_labels(trial: Trial) -> None:
    batch = uuid.uuid4().hex
    odd = 'run: "é" a=b,c/d'
    specs = [
        trial.spec(labels={"batch": batch, "run": odd if index < 2 else "other"})
        for index in range(_LISTED)
    ]
    await trial.provider.check(specs[0])
    made = [await trial.provider.create(spec) for spec in specs]
    keys = [spec.key for spec in specs]
    found = await trial.provider.list({"batch": batch})
    expect("one label", {info.key: info for info in found}, {info.key: info for info in made})
    expect("no sandbox twice", len(found), _LISTED)
    expect("two labels", await trial.listed(batch=batch, run=odd), sorted(keys[:2]))
    expect("part of a value", await trial.listed(batch=batch[:-1]), [])
    expect("missed with no labels", set(keys) - set(await trial.listed()), set())


async def a_sandbox_ends_at_its_lifetime(trial: Trial) -> None:
    """The parts only wait for a clock, so they wait together."""
    parts = (_ends_at_its_lifetime(trial), _restarts_on_the_files_that_it_kept(trial))
    for result in await asyncio.gather(*parts, return_exceptions=True):
        if result:
            raise result


async def _has_ended(sandbox: Sandbox) -> bool:
    try:
        await sandbox.start("busy", shell("sleep 600"))  # work does not prolong it
    except SandboxGone:
        return True
    return False


async def _restarts_on_the_files_that_it_kept(trial: Trial) -> None:
    if not isinstance(restarts := trial.provider, RestartsSandboxes):
        return
    sandbox = await trial.sandbox(lifetime_seconds=_LIFETIME, keeps_files=True)
    key, restarted = sandbox.info.key, False

    async def output_of(script: str) -> bytes:
        """On a busy machine, so short a lifetime may end at any step."""
        nonlocal restarted
        for _ in range(10):
            with suppress(SandboxGone):
                return (await run(sandbox, script)).stdout
            expect("a restart", restarted := await restarts.restart(key), True)
        raise AssertionError("it was restarted, but is still gone")

    await output_of("echo work > kept")
    if not restarted:  # or it has stopped once already, and may now have a longer lifetime
        await eventually("it has stopped", partial(_has_ended, sandbox), _COARSEST_CLOCK)
    expect("its file after a restart", await output_of("cat kept"), b"work\n")
    await trial.provider.delete(key)
    expect("a restart after delete", await restarts.restart(key), False)


async def _ends_at_its_lifetime(trial: Trial) -> None:
    batch = uuid.uuid4().hex
    spec = trial.spec(labels={"batch": batch}, lifetime_seconds=_LIFETIME)
    await trial.provider.check(spec)
    began = time.monotonic()
    sandbox = Sandbox(trial.provider, await trial.provider.create(spec))

    async def unlisted() -> bool:
        return not await trial.listed(batch=batch)

    await eventually("the sandbox is gone", partial(_has_ended, sandbox), _COARSEST_CLOCK)
    expect("it lived its lifetime", time.monotonic() - began > _LIFETIME - 1, True)
    if trial.provider.capabilities.lifetime == "stops":
        expect("stopped sandboxes", await trial.listed(batch=batch), [spec.key])
        await trial.provider.delete(spec.key)
    await eventually("the sandbox is not listed", unlisted, _COARSEST_CLOCK)


CASES = (
    create_is_idempotent,
    delete_is_idempotent_and_final,
    list_finds_all_with_the_labels,
    a_sandbox_ends_at_its_lifetime,
)
