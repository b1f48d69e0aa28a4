import io
import tarfile
import uuid

import pytest

from retinue.core.errors import RetinueError
from retinue.core.graph.models.workspace import Workspace
from retinue.repo import workspaces
from retinue.sandboxes.local import LocalProvider
from retinue.sandboxes.protocol import Command, SandboxSpec
from retinue.sandboxes.sandbox import Sandbox
from retinue.storage.blobs.directory import DirectoryStore
from tests.needs import missing


class AgentSandbox(Sandbox):
    """A real sandbox, in which a test plays the agent."""

    async def sh(self, script):
        done = await self.run(Command(argv=["sh", "-ec", script]))
        assert done.exit_code == 0, done.stderr.decode(errors="replace")
        return done.stdout.decode().strip()

    async def tree(self):
        done = await self.run(Command(argv=["tar", "-c", "--exclude=.git", "."]), keep=1 << 26)
        with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
            return {
                entry.name.removeprefix("./"): (
                    entry.linkname
                    if entry.issym()
                    else (bool(entry.mode & 0o100), archive.extractfile(entry).read())
                )
                for entry in archive
                if entry.isfile() or entry.issym()
            }


@pytest.fixture(autouse=True)
def plain_git(tmp_path, monkeypatch):
    """Keep the developer's own git settings and credentials out of the tests."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def blobs(tmp_path):
    return DirectoryStore(tmp_path / "blobs")


@pytest.fixture
def pin(blobs, tmp_path):
    async def pin(repo, *, allowed=None, **fields):
        workspace = Workspace(repo=str(repo), **fields)
        return await workspaces.pin(workspace, blobs, allowed=allowed, scratch=tmp_path / "scratch")

    yield pin
    assert not list(tmp_path.glob("scratch/*"))


@pytest.fixture
async def new_sandbox(tmp_path):
    provider, keys = LocalProvider(tmp_path / "sandboxes"), []

    async def new_sandbox(**fields):
        spec = SandboxSpec(key=uuid.uuid4().hex, lifetime_seconds=300, **fields)
        try:
            await provider.check(spec)
        except RetinueError as error:
            missing(f"local sandboxes: {error}")
        keys.append(spec.key)
        return AgentSandbox(provider, await provider.create(spec))

    yield new_sandbox
    for key in keys:
        await provider.delete(key)


@pytest.fixture
def laid(new_sandbox, blobs):
    async def laid(base, *setup):
        sandbox = await new_sandbox()
        await workspaces.checkout(sandbox, base, blobs)
        await workspaces.set_up(sandbox, setup, env={}, timeout=60)
        return sandbox

    return laid
