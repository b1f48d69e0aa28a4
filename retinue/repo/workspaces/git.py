"""Git on the host: it never prompts, runs no hook, and refreshes no index."""

import asyncio
import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from retinue.core.errors import Unavailable
from retinue.core.payloads.workspace import Pack
from retinue.core.redaction import redact
from retinue.storage.agent_log import BlobSource
from retinue.subprocesses import run_program

# Git sets these for hooks and aliases, so Retinue may inherit them from some other repository.
_INHERITED = {
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
}
_ENV = {
    "GCM_INTERACTIVE": "never",
    "GIT_ALLOW_PROTOCOL": "none",  # or a partial clone would fetch what it lacks into itself
    "GIT_ASKPASS": "",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
    "SSH_ASKPASS_REQUIRE": "never",
}
_CONFIG = {
    "core.fsmonitor": "",
    "core.fsync": "none",
    "core.hooksPath": os.devnull,
    "core.splitIndex": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "pack.packSizeLimit": "0",
}


class GitFailed(Unavailable):
    """The message is what git said."""


@dataclass(frozen=True)
class Git:
    """Runs git on the host, in one folder."""

    folder: Path
    env: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)

    def with_env(self, **env: str) -> Self:
        return replace(self, env={**self.env, **env})

    async def text(self, *args: str, timeout: float = 1800) -> str:
        return os.fsdecode(await self.run(*args, timeout=timeout)).removesuffix("\n")

    async def succeeds(self, *args: str) -> bool:
        try:
            await self.run(*args)
        except GitFailed:
            return False
        return True

    async def run(self, *args: str, stdin: bytes = b"", timeout: float = 1800) -> bytes:
        env = {name: value for name, value in os.environ.items() if name not in _INHERITED}
        config = {**_CONFIG, **self.config}
        options = [word for name, value in config.items() for word in ("-c", f"{name}={value}")]
        try:
            status, stdout, stderr = await run_program(
                ["git", "-C", str(self.folder), *options, *args],
                stdin,
                timeout=timeout,
                env={**env, **_ENV, **self.env},
            )
        except TimeoutError:
            raise GitFailed(f"git {args[0]} timed out after {timeout:g} s") from None
        except FileNotFoundError:
            raise Unavailable("workspace.repo needs git on the host; install git") from None
        if status:
            said = redact(stderr.decode(errors="replace")).strip()[-2000:]
            raise GitFailed(said or f"git {args[0]} ended with status {status}")
        return stdout

    async def patched(self, tree: str, patch: bytes) -> str:
        """The id of a tree or a commit's tree with `patch` applied. It uses an index of its own."""
        with tempfile.TemporaryDirectory(prefix="retinue-index-") as folder:
            index = self.with_env(GIT_INDEX_FILE=f"{folder}/index")
            await index.run("read-tree", tree)
            if patch:
                await index.run("apply", "--cached", "--whitespace=nowarn", stdin=patch)
            return await index.text("write-tree")

    async def add_packs(self, packs: Iterable[Pack], blobs: BlobSource) -> None:
        """For a repository from `new_repository`."""
        for pack in packs:
            stem = self.folder / "objects" / "pack" / f"pack-{pack.objects.digest[-40:]}"
            for suffix, ref in ((".pack", pack.objects), (".idx", pack.index)):
                await asyncio.to_thread(stem.with_suffix(suffix).write_bytes, await blobs.get(ref))


async def new_repository(folder: Path, like: str) -> Git:
    """An empty bare repository for objects whose ids are as long as `like`."""
    hashed = {"GIT_DEFAULT_HASH": "sha256" if len(like) == 64 else "sha1"}
    await Git(folder.parent, hashed).run("init", "--quiet", "--bare", "--template=", str(folder))
    env = {"GIT_DIR": str(folder), "GIT_ATTR_NOSYSTEM": "1"}
    return Git(folder, env, {"core.attributesFile": os.devnull})


def quoted(path: bytes) -> bytes:
    """A path in C quotes, which git reads where a plain one would be ambiguous."""
    return b'"%s"' % b"".join(
        b"%c" % byte if 32 <= byte < 127 and byte not in b'"\\' else b"\\%03o" % byte
        for byte in path
    )
