"""Snapshots, for a provider that keeps them."""

import uuid

from retinue.sandboxes.protocol import KeepsSnapshots, SnapshotMissing
from retinue.testing.conformance.trial import Trial, expect, expect_error, run


async def a_snapshot_gives_each_sandbox_its_own_copy_of_the_files(trial: Trial) -> str | None:
    provider, name = trial.provider, uuid.uuid4().hex
    if not isinstance(provider, KeepsSnapshots):
        return "it keeps no snapshots"
    trial.cleanup.push_async_callback(provider.delete_snapshot, name)
    early = trial.provider.create(trial.spec(snapshot=name))
    await expect_error("a sandbox from a missing snapshot", early, SnapshotMissing)

    source = await trial.sandbox()
    await run(source, "mkdir dir; echo saved | tee dir/file ~/file /tmp/file")
    await provider.save_snapshot(source.info.key, name)
    await trial.provider.delete(source.info.key)
    expect("it exists", await provider.has_snapshot(name), True)

    for _ in range(2):
        copy = await trial.sandbox(snapshot=name)
        ran = await run(copy, "cat dir/file ~/file /tmp/file; echo x >> dir/file && rm ~/file")
        expect("the files, and changing them", (ran.stdout, ran.exit_code), (b"saved\nsaved\n", 0))
        await trial.provider.delete(copy.info.key)
    for _ in range(2):
        expect("deleting it", await provider.delete_snapshot(name), True)
    expect("it exists after that", await provider.has_snapshot(name), False)
    return None


CASES = [a_snapshot_gives_each_sandbox_its_own_copy_of_the_files]
