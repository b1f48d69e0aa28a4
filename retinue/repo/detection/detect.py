"""Combining the guesses for each language into the keys of a graph."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from retinue.core.graph.models.workspace import Workspace
from retinue.repo.detection.devcontainer import Devcontainer, read_devcontainer
from retinue.repo.detection.files import MANIFESTS, RepoFiles, read_repo
from retinue.repo.detection.go import plan_go
from retinue.repo.detection.node import plan_node
from retinue.repo.detection.plan import Plan
from retinue.repo.detection.python import plan_python
from retinue.repo.detection.rust import plan_rust
from retinue.repo.detection.versions import pinned_version
from retinue.repo.workspaces.base import some

# By language: how to plan it, its source files, and its package on conda-forge.
_LANGUAGES = {
    "python": (plan_python, ("*.py",), "python"),
    "node": (plan_node, ("*.js", "*.[cm]js", "*.jsx", "*.ts", "*.tsx"), "nodejs"),
    "rust": (plan_rust, ("*.rs",), "rust"),
    "go": (plan_go, ("*.go",), "go-nocgo"),
}
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "package.json", "build.rs", "Makefile")
_READS_TAGS = re.compile(
    r"setuptools.scm|use_scm_version|hatch.vcs|versioneer|versioningit|dynamic.versioning|flit.scm"
    r"""|git.versioning|source\s*=\s*["']scm|git\W+describe"""
)


@dataclass(frozen=True)
class Detected:
    """What a graph needs to work on a repository. The mappings are as in a graph file."""

    workspace: dict[str, Any]  # `install` and `history`, where they are needed
    sandbox: dict[str, Any]
    check: dict[str, Any] | None  # None if no test command was found
    test_paths: tuple[str, ...]  # gitignore patterns, as for `newTests`
    guesses: tuple[str, ...]  # for a person to read


async def detect(
    workspace: Workspace, *, check: str | None = None, install: str | None = None
) -> Detected:
    """Read `workspace.repo` at its ref. No code of the repository is run.

    `check` and `install` are commands from the user, which replace the guessed ones.
    """
    files = await read_repo(workspace)
    return await asyncio.to_thread(detect_in, files, check=check, install=install)


def detect_in(
    files: RepoFiles, *, check: str | None = None, install: str | None = None
) -> Detected:
    container = read_devcontainer(files)
    plans = _plans(files)
    plan = _combined(plans or [_without_manifest(files, container)], with_report=check is None)
    if container:
        _add_container(plan, files, container, uses_commands=not plans)
    if plan.command is None and re.search(r"^test\s*:", files.text("Makefile"), re.MULTILINE):
        plan.command = "make test"
        plan.tools.append("make")
    if install is not None:  # what it reads and needs is not known
        plan.run, plan.inputs, plan.env = [install], [], {}
        plan.guesses = [guess for guess in plan.guesses if not guess.startswith("installed with")]
    workspace: dict[str, Any] = {}
    build_files = (path for path in files.texts if path.rpartition("/")[2] in _BUILD_FILES)
    if reader := next((path for path in build_files if _READS_TAGS.search(files.text(path))), None):
        workspace["history"] = "full"
        plan.guesses.append(f"the whole history, since {reader} reads git's tags")
    keys = {"tools": plan.tools, "run": plan.run, "inputs": plan.inputs, "path": plan.path}
    if plan.tools or plan.run:
        workspace["install"] = _filled(keys | {"env": plan.env})
    tests = plan.tests or files.present("tests/", "test/")
    command = check or plan.command
    check_keys = {
        "command": command,
        "junit": plan.reporting and plan.reporting.report,
        "protectExisting": [*tests, *plan.test_config],
    }
    return Detected(
        workspace=workspace,
        sandbox=_filled({"env": container and container.env}),
        check=_filled(check_keys) if command else None,
        test_paths=tuple(tests),
        guesses=tuple(plan.guesses),
    )


def _plans(files: RepoFiles) -> list[Plan]:
    """The projects that have tests, with the largest first. If none has any, all of them.

    A language has one project: that at the top, or else the first with tests in a folder.
    """
    sized = []
    for make_plan, sources, _ in _LANGUAGES.values():
        plan = make_plan(files)
        for folder in files.folders:
            if not (plan and plan.command) and (inner := make_plan(files.under(folder))):
                plan = inner.in_folder(folder) if inner.command else plan
        if plan:
            sized.append((len(files.find(*sources)), plan))
    plans = [plan for _, plan in sorted(sized, key=lambda each: -each[0])]
    return [plan for plan in plans if plan.command] or plans


def _without_manifest(files: RepoFiles, container: Devcontainer | None) -> Plan:
    guess = "no Python, Node, Rust or Go project with tests at the top or one folder down"
    if nested := files.find(*MANIFESTS):
        guess += f"; there is {some(nested, 3)}"
    return Plan(run=container.commands if container else [], guesses=[guess])


def _combined(plans: Sequence[Plan], *, with_report: bool) -> Plan:
    """A check reads one report, so only the first language's tests are judged one by one."""
    first, *others = plans
    reporting = first.reporting if with_report else None
    commands = [reporting.command if reporting else first.command, *(p.command for p in others)]

    def joined(key: str, more: Iterable[str] = ()) -> list[str]:
        return list(
            dict.fromkeys([*(each for plan in plans for each in getattr(plan, key)), *more])
        )

    return Plan(
        tools=joined("tools", reporting.tools if reporting else ()),
        run=joined("run", reporting.run if reporting else ()),
        inputs=joined("inputs"),
        path=joined("path"),
        env={name: value for plan in plans for name, value in plan.env.items()},
        command=" && ".join(filter(None, commands)) or None,
        reporting=reporting,
        tests=joined("tests"),
        test_config=joined("test_config"),
        guesses=joined("guesses"),
    )


def _add_container(
    plan: Plan, files: RepoFiles, container: Devcontainer, *, uses_commands: bool
) -> None:
    for language in container.versions:
        package = _LANGUAGES[language][2]
        if not any(tool.startswith(package.partition("-")[0]) for tool in plan.tools):
            version = pinned_version(files, language)
            plan.tools.append(f"{package}={version.number}" if version else package)
            plan.guesses.append(f"{plan.tools[-1]}, from {container.path}")
    if container.env:
        plan.guesses.append(f"the variables {', '.join(container.env)}, from {container.path}")
    if container.commands and uses_commands:
        plan.guesses.append(f"installed with the commands of {container.path}")
    elif container.commands:
        plan.guesses.append(
            f"not used: the commands of {container.path}, {some(container.commands)}"
        )
    if container.builds_image:
        plan.guesses.append(
            f"not used: the image that {container.path} builds; with the docker backend, "
            "build it and set sandbox.image"
        )


def _filled(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value}
