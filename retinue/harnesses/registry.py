"""The agent CLIs by name: built-in or published by another package, and their installation."""

import asyncio
import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import Literal

from retinue.core.errors import BadInput, RetinueError
from retinue.core.graph.models.profile import LOOP_HARNESS
from retinue.harnesses.claude_code import ClaudeCode
from retinue.harnesses.codex import Codex
from retinue.harnesses.grok_build import GrokBuild
from retinue.harnesses.launching import SET_PATH
from retinue.harnesses.opencode import OpenCode
from retinue.harnesses.package import RIPGREP
from retinue.harnesses.protocol import Harness
from retinue.sandboxes.protocol import Command

_ENTRY_POINTS = "retinue.harnesses"
_INSTALL_SECONDS = 900
_MEMBERS = ("name", "apis", "installer", "conversation_files", "launch", "reader")


class Registry(Mapping[str, Harness]):
    """A published harness is imported only when it is used, and never replaces a built-in one."""

    def __init__(self) -> None:
        built_in: tuple[Harness, ...] = (OpenCode(), Codex(), ClaudeCode(), GrokBuild())
        self._loaded = {harness.name: harness for harness in built_in}

    @functools.cached_property
    def _published(self) -> EntryPoints:
        return entry_points(group=_ENTRY_POINTS)

    def __contains__(self, name: object) -> bool:
        return name in self._loaded or (name != LOOP_HARNESS and name in self._published.names)

    def __iter__(self) -> Iterator[str]:
        return iter([*self._loaded, *sorted(self._published.names - {LOOP_HARNESS, *self._loaded})])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Harness:
        if name not in self:
            raise KeyError(name)
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        return self._loaded[name]

    @contextmanager
    def including(self, harness: Harness) -> Iterator[None]:
        """Let graphs in this process name `harness`, which need not be published."""
        before = self._loaded
        self._loaded = before | {harness.name: harness}
        try:
            yield
        finally:
            self._loaded = before

    def _load(self, name: str) -> Harness:
        entry_point = self._published[name]
        subject = f'the harness "{name}" ({entry_point.value})'
        try:
            harness: Harness = entry_point.load()()
        except RetinueError:
            raise
        except Exception as error:
            raise BadInput(
                f"{subject} failed to load: {error!r}; reinstall or fix its package"
            ) from error
        if missing := [member for member in _MEMBERS if not hasattr(harness, member)]:
            raise BadInput(f"{subject} lacks {', '.join(missing)}; see retinue.harnesses.Harness")
        if harness.name != name:
            raise BadInput(f'{subject} has the name "{harness.name}"; make the two equal')
        return harness


HARNESSES = Registry()


def harness_names() -> tuple[str, ...]:
    """Every value that `profile.harness` may have."""
    return (LOOP_HARNESS, *HARNESSES)


async def programs_for(harness: Harness, platform: Literal["native", "linux"]) -> tuple[Path, ...]:
    """The host's folders for `SandboxSpec.programs`, installed on first use."""
    installers = (harness.installer, RIPGREP)
    return tuple(await asyncio.gather(*(installer.folder(platform) for installer in installers)))


def install_command(harness: Harness) -> Command:
    """For a sandbox that takes no programs from the host: installs what it lacks, under $HOME."""
    script = f'{SET_PATH}sh -c "$1" || exit\ncommand -v rg >/dev/null || sh -c "$2"'
    argv = ["sh", "-c", script, "sh", harness.installer.script, RIPGREP.script]
    return Command(argv=argv, timeout=_INSTALL_SECONDS)
