"""The files of a repository that say how it is built, as they are in the base commit."""

import asyncio
import os
import tempfile
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retinue.core.errors import BadInput
from retinue.core.graph.models.workspace import Workspace
from retinue.core.user_files import decode
from retinue.repo.workspaces.git import Git
from retinue.repo.workspaces.remote import Remote
from retinue.repo.workspaces.rules import matching
from retinue.repo.workspaces.sources import find

# The only files whose text is read.
_READ = (
    *("/*.toml", "/*.cfg", "/*.ini", "/setup.py", "/*requirements*.txt", "/requirements/*.txt"),
    *("/tests/requirements*.txt", "/package.json", "/pnpm-lock.yaml", "/yarn.lock", "/go.mod"),
    *("/go.work", "/build.rs", "/Makefile", "/.*-version", "/.nvmrc", "/.tool-versions"),
    *("/rust-toolchain", "/.devcontainer.json", "/.devcontainer/**/devcontainer.json"),
)
MANIFESTS = (
    "pyproject.toml",
    "setup.py",
    "requirements.txt",
    "package.json",
    "Cargo.toml",
    "go.mod",
)
_SHARED = (
    "/.*-version",
    "/.nvmrc",
    "/.tool-versions",
    "/*mise.toml",
    "/rust-toolchain*",
    "/.devc*",
)
_NOT_PROJECTS = ("!/doc*/*", "!/example*/*", "!/test*/*", "!/bench*/*")
_MOST_FOLDERS = 8
_MOST_FILES = 50  # of each folder
_MOST_BYTES = 1 << 20  # of each


@dataclass(frozen=True)
class RepoFiles:
    """A repository's paths, and the text of the files that detection reads."""

    paths: Sequence[str]
    texts: Mapping[str, str]
    folders: Sequence[str] = ()  # below the top, where a project may be

    def under(self, folder: str) -> "RepoFiles":
        """The files as seen from a folder. The top's version files apply there too."""
        shared = {path: self.texts[path] for path in matching(self.texts, _SHARED)}
        own = {path: self.texts[f"{folder}/{path}"] for path in _inside(folder, self.texts)}
        return RepoFiles(_inside(folder, self.paths), shared | own)

    def has(self, *patterns: str) -> bool:
        return bool(self.find(*patterns))

    def find(self, *patterns: str) -> list[str]:
        """The paths that match gitignore patterns."""
        return matching(self.paths, patterns)

    def present(self, *patterns: str) -> list[str]:
        """The patterns that match a file."""
        found = self.find(*patterns)
        return [pattern for pattern in patterns if matching(found, [pattern])]

    def text(self, path: str) -> str:
        return self.texts.get(path, "")

    def parsed(self, path: str, parse: Callable[[str], Any] = tomllib.loads) -> Any:
        """A file's data, or None if there is no such file."""
        try:
            return parse(self.texts[path]) if path in self.texts else None
        except (ValueError, RecursionError) as error:
            raise BadInput(f"cannot read the repository's {path}: {error}") from None


def at(value: Any, *keys: str) -> Any:
    """The value under nested keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def strings(value: Any) -> list[str]:
    """The strings in a list, or the keys of a mapping."""
    return (
        [each for each in value if isinstance(each, str)] if isinstance(value, list | dict) else []
    )


def project_folders(paths: Sequence[str]) -> list[str]:
    """The folders just below the top that have a manifest."""
    manifests = matching(paths, [*(f"/*/{name}" for name in MANIFESTS), *_NOT_PROJECTS])
    return list(dict.fromkeys(path.partition("/")[0] for path in manifests))[:_MOST_FOLDERS]


async def read_repo(workspace: Workspace) -> RepoFiles:
    assert workspace.repo is not None
    source = await find(workspace.repo, workspace.ref, None)
    if isinstance(source, Remote):
        with tempfile.TemporaryDirectory() as folder:
            return await _read_commit(*await source.fetch(workspace, Path(folder)), asked=[])
    git, commit = Git(source.root), await source.resolve(workspace)
    asked = [] if source.asked == source.root else [str(source.asked.relative_to(source.root))]
    if not workspace.include_uncommitted:
        return await _read_commit(git, commit, asked)
    listing = await git.text("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return await asyncio.to_thread(_read_folder, source.root, listing.split("\0")[:-1], asked)


async def _read_commit(git: Git, commit: str, asked: Sequence[str]) -> RepoFiles:
    paths = (await git.text("ls-tree", "-r", "-z", "--name-only", commit)).split("\0")[:-1]
    folders, texts = asked or project_folders(paths), {}
    for path in _to_read(paths, folders):
        request = os.fsencode(f"{commit}:{path}\n")
        answer = await git.run("cat-file", "--batch", "--follow-symlinks", stdin=request)
        header, _, content = answer.partition(b"\n")
        if b" blob " in header:
            texts[path] = _decoded(content[:-1])
    return RepoFiles(paths, texts, folders)


def _read_folder(root: Path, listed: Sequence[str], asked: Sequence[str]) -> RepoFiles:
    paths = [path for path in listed if os.path.lexists(root / path)]
    folders, texts = asked or project_folders(paths), {}
    for path in _to_read(paths, folders):
        with suppress(OSError):  # a link that leads nowhere
            texts[path] = _decoded((root / path).read_bytes())
    return RepoFiles(paths, texts, folders)


def _to_read(paths: Sequence[str], folders: Sequence[str]) -> list[str]:
    found = matching(paths, _READ)[:_MOST_FILES]
    for folder in folders:
        found += [f"{folder}/{p}" for p in matching(_inside(folder, paths), _READ)[:_MOST_FILES]]
    return [path for path in found if path.isprintable()]


def _inside(folder: str, paths: Iterable[str]) -> list[str]:
    return [path[len(folder) + 1 :] for path in paths if path.startswith(f"{folder}/")]


def _decoded(data: bytes) -> str:
    return decode(data[:_MOST_BYTES], "replace")
