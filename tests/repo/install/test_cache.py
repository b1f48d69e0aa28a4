"""The cache key, the cache's limit, and the other parts of an install that need no Temporal."""

import os
from dataclasses import replace

import pytest

from retinue.core.graph.models.install import Install
from retinue.core.graph.models.workspace import Workspace
from retinue.core.graph.tokens import tokens_in
from retinue.core.payloads.sandbox import Archives, Environment
from retinue.core.payloads.workspace import Base
from retinue.host.agents.command_log import Lines
from retinue.repo.install.cache import CacheEntry, InstallCache, cache_key
from retinue.repo.workspaces import pin
from retinue.sandboxes import Command, LocalProvider, SandboxSpec, SnapshotMissing
from retinue.sandboxes.sandbox import Sandbox
from retinue.storage.blobs.directory import DirectoryStore
from tests.repo.workspaces.repositories import sh

INSTALL = Install(run=("make",))


async def test_the_key_covers_all_that_the_result_depends_on(tmp_path):
    (tmp_path / "mount").mkdir()
    plain = LocalProvider(tmp_path / "sandboxes")
    usual = {"install": INSTALL, "base": Base(commit="a"), "spec": SandboxSpec(key="a")}

    async def key(provider=plain, **changes):
        return await cache_key(provider=provider, **usual | changes)

    different = [
        await key(),
        await key(install=Install(run=("make all",))),
        await key(install=Install(run=("make",), tools=("uv",))),
        await key(install=Install(run=("make",), env={"A": "1"})),
        await key(base=Base(commit="b")),
        await key(base=Base(commit="a", inputs="x")),
        await key(base=Base(commit="a", inputs="y")),
        await key(spec=SandboxSpec(key="a", env={"A": "1"})),
        await key(LocalProvider(tmp_path / "sandboxes", mounts=[tmp_path / "mount"])),
    ]
    assert len(set(different)) == len(different)
    assert await key(base=Base(commit="b", inputs="x")) == different[5]
    assert await key(spec=SandboxSpec(key="b", lifetime_seconds=1)) == different[0]


async def test_inputs_are_digested_by_content_and_a_wrong_pattern_is_told(repo, tmp_path):
    async def pinned(*inputs):
        workspace = Workspace(repo=str(repo), install=Install(run=("make",), inputs=inputs))
        blobs = DirectoryStore(tmp_path / "blobs")
        return await pin(workspace, blobs, allowed=None, scratch=tmp_path / "scratch")

    first, mistyped = await pinned("requirements.txt"), await pinned("requirements.txt", "uv.lok")
    sh(repo, "echo 0 > answer; git commit -qam second")
    same = await pinned("requirements.txt")
    sh(repo, "mkdir sub; touch sub/requirements.txt; git add .; git commit -qm third")

    assert first.inputs == same.inputs != (await pinned("requirements.txt")).inputs
    assert "inputs: 'uv.lok' matches no file of the base" in mistyped.warnings[0]
    assert (first.warnings, mistyped.inputs) == ((), None)  # so the commit is the key


async def test_the_least_recently_used_goes_first_but_not_while_a_sandbox_needs_it(tmp_path):
    provider, cache = LocalProvider(tmp_path / "sandboxes"), InstallCache(tmp_path)
    blobs, names = DirectoryStore(tmp_path / "blobs"), [digit * 32 for digit in "123"]
    for age, name in enumerate(names):
        sandbox = Sandbox(provider, await provider.create(SandboxSpec(key=f"build-{age}")))
        await sandbox.write("file", name.encode())
        environment = Environment(install=INSTALL, backend="local", key=name)
        cache.write(CacheEntry(environment=environment, size=100))
        assert await cache.find(name, provider, blobs) is None  # not yet whole
        await provider.save_snapshot(sandbox.info.key, name)
        os.utime(tmp_path / f"{name}.json", (age, age))
    spec = SandboxSpec(key="user", snapshot=names[0])
    user = Sandbox(provider, await provider.create(spec))
    try:
        await cache.shrink(200, {"local": provider})
        assert [await provider.has_snapshot(name) for name in names] == [True, False, True]
        assert (await user.run(Command(argv=["cat", "file"]))).stdout == names[0].encode()
        with pytest.raises(SnapshotMissing):
            await provider.create(replace(spec, key="late", snapshot=names[1]))
    finally:
        await provider.delete("user")
    await cache.shrink(0, {"local": provider})

    assert cache.entries() == []
    assert list(tmp_path.glob("sandboxes/*")) == []


async def test_an_entry_whose_archive_was_collected_is_a_miss(tmp_path):
    blobs, cache = DirectoryStore(tmp_path / "blobs"), InstallCache(tmp_path)
    ref, provider = await blobs.put(b"archive"), LocalProvider(tmp_path / "sandboxes")
    archives = Archives(workspace=ref, home=ref, workspace_path="/w", home_path="/h")
    environment = Environment(install=INSTALL, backend="cloud", key="k", archives=archives)
    cache.write(CacheEntry(environment=environment))

    assert await cache.find("k", provider, blobs)
    await blobs.delete(ref)
    assert await cache.find("k", provider, blobs) is None


@pytest.mark.parametrize("size", [1, 2, 3, 100])
def test_output_gives_the_same_lines_however_it_arrives(size):
    data, lines, found = "é\r\n10%\r20%\n\nend".encode(), Lines(), []
    for at in range(0, len(data), size):
        found += lines.feed(data[at : at + size], last=at + size >= len(data))

    assert found == ["é", "10%", "20%", "", "end"]


def test_values_that_look_like_tokens():
    env = {
        "NPM_TOKEN": "0123456789",
        "DATABASE_URL": "postgres://me:long-password@example.org/db",
        "REMOTE": "use ghp_" + "x" * 36,
        "MAX_TOKENS": "100000000",
        "GOOGLE_APPLICATION_CREDENTIALS": "/etc/key.json",
        "PARAM_TOKEN": "a ticket about tokens",
        "PASSWORD": "test",
    }
    assert tokens_in(env) == {
        "NPM_TOKEN": "0123456789",
        "DATABASE_URL": "long-password",
        "REMOTE": "ghp_" + "x" * 36,
    }
