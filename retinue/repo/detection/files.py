"""The files of a repository that say how it is built, as they are in the base commit."""

import asyncio
import configparser
import io
import os
import posixpath
import re
import tempfile
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from retinue.core.errors import BadInput
from retinue.core.graph.models.workspace import Workspace
from retinue.core.user_files import BadFile, decode
from retinue.core.yaml_files import read_yaml
from retinue.repo.workspaces.git import Git
from retinue.repo.workspaces.remote import Remote
from retinue.repo.workspaces.rules import matching
from retinue.repo.workspaces.sources import find

WORKFLOWS = (
    *(f"/.{forge}/workflows/*.y*ml" for forge in ("github", "gitea", "forgejo")),
    "/.gitlab-ci.yml",
)
COMPOSE = ("/*compose*.y*ml", "/*/*compose*.y*ml", "!/example*/*", "!/docs/*", "!/deploy*/*")
# The only files whose text is read: at the top, and then in each project's folder too.
_READ_AT_TOP = (*WORKFLOWS, *COMPOSE, "/.pre-commit-config.yaml", "/.env")
_READ = (
    *("/*.toml", "/*.cfg", "/*.ini", "/setup.py", "/*requirements*.txt", "/requirements/*.txt"),
    *("/tests/requirements*.txt", "/package.json", "/pnpm-lock.yaml", "/yarn.lock", "/go.mod"),
    *("/go.work", "/build.rs", "/Makefile", "/.*-version", "/.nvmrc", "/.tool-versions"),
    *("/rust-toolchain", "/.devcontainer.json", "/.devcontainer/**/devcontainer.json"),
    *("/pnpm-workspace.yaml", "/.config/nextest.toml", "/*.sh", "/.flake8"),
    *(f"/scripts/*{word}*" for word in ("lint", "check", "format", "type", "style")),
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
_NOT_A_PROJECT = re.compile(
    r"(^|/)(\.[^/]*|docs?|documentation|website|(example|sample|demo|bench|template)[^/]*|tests?"
    r"|__\w+__|e2e|fixtures?|testdata|playground|vendor|third.party|node_modules|[^/]*\{\{[^/]*)/"
)
_EXPANDED_BYTES = 16 << 20  # of a YAML file, with its aliases written out
_DEEPEST = 3  # folders below the top
_MOST_FOLDERS = 60
_MOST_FILES = 80  # of each folder
_MOST_BYTES = 1 << 20  # of each


@dataclass(frozen=True)
class RepoFiles:
    """A repository's paths, and the text of the files that detection reads."""

    paths: Sequence[str]
    texts: Mapping[str, str]
    folders: Sequence[str] = ()  # below the top, where a project may be
    commit: str | None = None
    committed: date | None = None
    folder: str = "."  # of these files, in the repository
    _top: "RepoFiles | None" = None
    _folders_seen: dict[str, "RepoFiles"] = field(default_factory=dict, init=False, repr=False)

    @property
    def top(self) -> "RepoFiles":
        return self._top or self

    def released_before(self, earliest: date = date.min) -> date | None:
        """The day before which a dependency that is not locked should have been released.

        A later release may have broken the project. It is the first of a month, so that the commits
        of one month share an install, and None for a commit of this month.
        """
        if (committed := self.top.committed) is None:
            return None
        day = max(earliest, (committed.replace(day=28) + timedelta(days=4)).replace(day=1))
        return day if day <= datetime.now(UTC).date() else None

    def under(self, folder: str) -> "RepoFiles":
        """The files as seen from a folder. The top's version files apply there too."""
        if folder != "." and folder not in self._folders_seen:
            shared = {path: self.texts[path] for path in matching(self.texts, _SHARED)}
            own = {path: self.texts[f"{folder}/{path}"] for path in _inside(folder, self.texts)}
            paths, folders = _inside(folder, self.paths), _inside(folder, self.folders)
            place = folder if self.folder == "." else f"{self.folder}/{folder}"
            self._folders_seen[folder] = RepoFiles(
                paths, shared | own, folders, folder=place, _top=self.top
            )
        return self._folders_seen.get(folder, self)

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
            whole = posixpath.normpath(f"{self.folder}/{path}")
            raise BadInput(f"cannot read the repository's {whole}: {error}") from None


def ini(text: str) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise ValueError(error.message) from None
    return {name: dict(section) for name, section in parser.items()}


def yaml_data(text: str) -> Any:
    """Compose and GitLab have tags of their own. A version such as 3.10 must stay text."""
    try:
        return read_yaml(text, _EXPANDED_BYTES, as_text=("float",), strict=False)
    except BadFile as problem:
        raise ValueError(f"it {problem}") from None


def strings(value: Any) -> list[str]:
    """The strings in a list, or the keys of a mapping."""
    return (
        [each for each in value if isinstance(each, str)] if isinstance(value, list | dict) else []
    )


def texts(value: Any) -> dict[str, str]:
    """The single values of a mapping, as text."""
    return {
        key: str(each).lower() if isinstance(each, bool) else str(each)
        for key, each in (value.items() if isinstance(value, dict) else ())
        if isinstance(key, str) and isinstance(each, str | int)
    }


def members(files: RepoFiles, included: Any, excluded: Any = None) -> list[str]:
    """The project folders that a workspace's lists of globs take in. "!" excludes too."""
    globs = [posixpath.normpath(each) for each in strings(included)]
    others = [posixpath.normpath(each) for each in strings(excluded)]
    others += [each[1:] for each in globs if each.startswith("!")]
    return [
        folder
        for folder in files.folders
        if any(fnmatchcase(folder, each) for each in globs)
        and not any(fnmatchcase(folder, each) for each in others)
    ]


def project_folders(paths: Sequence[str], manifests: Sequence[str] = MANIFESTS) -> list[str]:
    """The folders below the top that have a manifest, and are not examples, tests or the like."""
    near = [path for path in paths if 0 < path.count("/") <= _DEEPEST and path.isprintable()]
    found = (path for path in matching(near, manifests) if not _NOT_A_PROJECT.search(path))
    folders = dict.fromkeys(path.rpartition("/")[0] for path in found)
    return sorted(folders, key=lambda folder: folder.count("/"))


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
    folders, contents = _folders(paths, asked), {}
    wanted = _to_read(paths, folders)
    request = os.fsencode("".join(f"{commit}:{path}\n" for path in wanted))
    answer = io.BytesIO(await git.run("cat-file", "--batch", "--follow-symlinks", stdin=request))
    for path in wanted:
        *kind, size = answer.readline().split()
        content = answer.read(int(size) + 1) if size.isdigit() else b""
        if kind[1:] == [b"blob"]:
            contents[path] = _decoded(content[:-1])
    seconds = await git.text("show", "--no-patch", "--no-show-signature", "--format=%ct", commit)
    committed = datetime.fromtimestamp(min(int(seconds or 0), 2**32), UTC).date()
    return RepoFiles(paths, contents, folders, commit, committed)


def _folders(paths: Sequence[str], asked: Sequence[str]) -> list[str]:
    """With a folder that was `asked` for, only that one and those in it."""
    inside = [f"{top}/{each}" for top in asked for each in project_folders(_inside(top, paths))]
    return [*asked, *(inside if asked else project_folders(paths))][:_MOST_FOLDERS]


def _read_folder(root: Path, listed: Sequence[str], asked: Sequence[str]) -> RepoFiles:
    paths = [path for path in listed if os.path.lexists(root / path)]
    folders, contents = _folders(paths, asked), {}
    for path in _to_read(paths, folders):
        with suppress(OSError):  # a link that leads nowhere
            contents[path] = _decoded((root / path).read_bytes())
    return RepoFiles(paths, contents, folders)


def _to_read(paths: Sequence[str], folders: Sequence[str]) -> list[str]:
    found = matching(paths, _READ)[:_MOST_FILES] + matching(paths, _READ_AT_TOP)[:_MOST_FILES]
    for folder in folders:
        found += [f"{folder}/{p}" for p in matching(_inside(folder, paths), _READ)[:_MOST_FILES]]
    return [path for path in found if path.isprintable()]


def _inside(folder: str, paths: Iterable[str]) -> list[str]:
    return [path[len(folder) + 1 :] for path in paths if path.startswith(f"{folder}/")]


def _decoded(data: bytes) -> str:
    return re.sub(r"\r\n?", "\n", decode(data[:_MOST_BYTES], "replace"))
