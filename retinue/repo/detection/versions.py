"""The version of a language that a repository asks for, outside its manifest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from retinue.core.json_values import at
from retinue.repo.detection.devcontainer import read_devcontainer
from retinue.repo.detection.files import RepoFiles
from retinue.repo.detection.plan import Plan, Runtime

# By language: its own version files, and its names in .tool-versions and mise.toml.
_SOURCES = {
    "python": ((".python-version",), ("python",)),
    "node": ((".nvmrc", ".node-version"), ("nodejs", "node")),
    "rust": (("rust-toolchain.toml", "rust-toolchain"), ("rust",)),
    "go": ((".go-version",), ("golang", "go")),
}
_NODE_RELEASES = {"gallium": 16, "hydrogen": 18, "iron": 20, "jod": 22, "krypton": 24}
_NUMBER = re.compile(r"(?:v|go|python|cpython[@-])?(\d+(?:\.\d+)?)(?!\d)")


@dataclass(frozen=True)
class Version:
    """A language version, and where the repository states it."""

    number: str  # at most two parts: conda-forge does not have every patch release
    source: str


def pinned_version(files: RepoFiles, language: str) -> Version | None:
    """The first version that has a number. `stable`, `nightly` and `lts/*` have none."""
    own_files, names = _SOURCES[language]
    found = [(_in_own_file(files, file), file) for file in own_files]
    for name in names:
        line = re.search(rf"^{name}[ \t]+(\S+)", files.text(".tool-versions"), re.MULTILINE)
        found.append((line[1] if line else "", ".tool-versions"))
        found += [(_in_mise(files, file, name), file) for file in ("mise.toml", ".mise.toml")]
    if container := read_devcontainer(files):
        found.append((container.versions.get(language, ""), container.path))
    for text, source in found:
        if number := _NUMBER.match(str(_NODE_RELEASES.get(text.removeprefix("lts/"), text))):
            return Version(number[1], source)
    return None


def set_runtime(
    plan: Plan,
    runtime: Runtime,
    pinned: Version | None,
    requirement: str | None,
    allowed: Sequence[str],
) -> None:
    """`runtime` has every version that is known, and `allowed` those that fit `requirement`."""
    versions, source = runtime.versions, runtime.source
    if requirement and allowed:
        versions, source = allowed, f"the project's requirement {requirement.strip()}"
    elif requirement and not pinned:
        plan.left_out.append(
            f"the requirement of {runtime.name} {requirement.strip()}, which none of "
            f"{', '.join(sorted(runtime.versions, key=len))} fits; if the install fails, put the "
            "version in the graph's workspace.install.tools"
        )
    if pinned:
        versions, source = [pinned.number, *versions], pinned.source
    plan.runtime = Runtime(runtime.name, runtime.package, versions, source)


def _in_own_file(files: RepoFiles, file: str) -> str:
    if "[toolchain]" in files.text(file):
        return str(at(files.parsed(file), "toolchain", "channel"))
    line = re.search(r"^\s*([^#\s]+)", files.text(file), re.MULTILINE)
    return line[1].lower() if line else ""


def _in_mise(files: RepoFiles, file: str, name: str) -> str:
    value = at(files.parsed(file), "tools", name)
    first = value[0] if isinstance(value, list) and value else value
    return str(at(first, "version") or first)
