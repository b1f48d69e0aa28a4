"""What Retinue needs to know about an agent CLI. `retinue.testing.check_harness` tests it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from retinue.core.records.agent import AgentEvent, AgentTask
from retinue.core.records.spend import Api


@dataclass(frozen=True, kw_only=True)
class AgentEnvironment:
    """Where the agent runs, as seen from inside its sandbox."""

    workspace: str
    home: str
    model_url: str  # the gateway; the API's paths, such as /v1/chat/completions, are under it
    token: str = field(repr=False)  # the API key to send to the gateway
    # The files of the conversation to resume, as sorted absolute paths. Empty for a new one.
    conversation: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How to start a CLI. It starts in the workspace. Paths are absolute."""

    argv: Sequence[str]  # other processes can read it, so it must hold no secret
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # written first
    links: Mapping[str, str] = field(default_factory=dict)  # symlinks, made if the target exists
    stdin: bytes = field(default=b"", repr=False)


class Reader(Protocol):
    """Translates the output of one launch. After a crash, a new reader reads it from the start."""

    def read(self, event: dict[str, Any]) -> Iterable[AgentEvent]:
        """Translate the next JSON line of the CLI's stdout. Never raises, whatever its shape."""


class Installer(Protocol):
    """The two ways in which a CLI gets into a sandbox."""

    async def folder(self, platform: Literal["native", "linux"]) -> Path:
        """A folder on the host with the program in it, for sandboxes on the host's machine.

        It is mounted read-only and put on PATH. `linux` is for a container, also on a Mac.
        """

    @property
    def script(self) -> str:
        """For remote sandboxes: a `sh` script that puts the program in `$HOME/.retinue/bin`."""


class Harness(Protocol):
    """An agent CLI that a graph can name in `profile.harness`."""

    @property
    def name(self) -> str: ...

    @property
    def apis(self) -> Sequence[Api]:
        """The model APIs that it speaks. `AgentTask.api` is one of them."""

    @property
    def installer(self) -> Installer: ...

    @property
    def conversation_files(self) -> Sequence[str]:
        """Where it keeps its conversation: UTF-8 files, by path under the home folder.

        A `*` matches within one part of the path. They are saved when the CLI ends, and put back
        at the same paths to resume it, so they must not include its settings.
        """

    def launch(self, task: AgentTask, environment: AgentEnvironment) -> Launch: ...

    def reader(self) -> Reader: ...
