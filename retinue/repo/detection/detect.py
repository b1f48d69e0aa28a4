"""Combining the guesses for each project into the keys of a graph."""

import asyncio
import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from pydantic.alias_generators import to_camel

from retinue.core.errors import BadInput
from retinue.core.graph.models.workspace import Workspace
from retinue.repo.detection import linters, pre_commit
from retinue.repo.detection.ci import read_jobs
from retinue.repo.detection.devcontainer import Devcontainer, read_devcontainer
from retinue.repo.detection.files import MANIFESTS, RepoFiles, project_folders, read_repo
from retinue.repo.detection.go import plan_go
from retinue.repo.detection.node import plan_node
from retinue.repo.detection.plan import Plan, Runtime, Tests, joined
from retinue.repo.detection.python import DEFAULT_VERSION, install_linters, plan_python
from retinue.repo.detection.rust import plan_rust
from retinue.repo.detection.scripts import Call
from retinue.repo.detection.services import find_services
from retinue.repo.detection.versions import pinned_version
from retinue.repo.workspaces.base import some

HISTORY = 250  # commits: enough for `git log` and `git blame`, and small enough for each sandbox


@dataclass(frozen=True)
class _Language:
    plan: Callable[[RepoFiles], Plan | None]
    manifests: tuple[str, ...]
    sources: tuple[str, ...]
    package: str  # on conda-forge


_LANGUAGES = {
    "python": _Language(plan_python, MANIFESTS[:3], ("*.py",), "python"),
    "node": _Language(
        plan_node, ("package.json",), ("*.[cm][jt]s", "*.[jt]s", "*.[jt]sx"), "nodejs"
    ),
    "rust": _Language(plan_rust, ("Cargo.toml",), ("*.rs",), "rust"),
    "go": _Language(plan_go, ("go.mod",), ("*.go",), "go-cgo"),
}
_OTHER_MANIFESTS = ("pom.xml", "build.gradle*", "Gemfile", "composer.json", "mix.exs", "*.sln")
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "package.json", "build.rs", "Makefile")
# The install runs it once, so that a check reads again only the files whose content has changed.
_KEEPS_A_CACHE = re.compile(r"(^|&& |\.linters/bin/)mypy( |$)")
_READS_TAGS = re.compile(
    r"setuptools.scm|use_scm_version|hatch.vcs|versioneer|versioningit|dynamic.versioning|flit.scm"
    r"""|git.versioning|source\s*=\s*["']scm|git\W+describe"""
)


@dataclass(frozen=True)
class Detected:
    """What a graph needs to work on a repository. The mappings are as in a graph file."""

    workspace: dict[str, Any]  # `history`, and `install` and `services` where they are needed
    sandbox: dict[str, Any]
    check: dict[str, Any] | None  # None if no test command was found
    test_paths: tuple[str, ...]  # gitignore patterns, as for `newTests`
    guesses: tuple[str, ...]  # for a person to read
    left_out: tuple[str, ...] = ()  # for a person: what the project checks, and the graph does not
    commit: str | None = None  # that was read; None with `includeUncommitted`


async def detect(
    workspace: Workspace,
    *,
    check: str | None = None,
    install: str | None = None,
    services: Sequence[str] = (),
) -> Detected:
    """Read `workspace.repo` at its ref. No code of the repository is run.

    `check` and `install` are commands from the user, which replace the guessed ones. `services`
    are added to those that are found.
    """
    files = await read_repo(workspace)
    return await asyncio.to_thread(
        detect_in, files, check=check, install=install, services=services
    )


def detect_in(
    files: RepoFiles,
    *,
    check: str | None = None,
    install: str | None = None,
    services: Sequence[str] = (),
) -> Detected:
    left_out: list[str] = []
    container, jobs = read_devcontainer(files), read_jobs(files, left_out)
    hooks = pre_commit.read_hooks(files)
    projects = _projects(files, left_out)
    outside = _give_linters(projects, hooks, [*linters.in_ci(files, jobs, left_out)])
    projects = _worth_installing(projects, left_out)
    plans = [_seen_from_top(project, projects, files) for project in projects]
    plan = _combined(plans or [_without_manifest(files, container)])
    if container:
        _add_container(plan, files, container, uses_commands=not projects)
    if not plan.tests and re.search(r"^test\s*:", files.text("Makefile"), re.MULTILINE):
        plan.tests, plan.for_tests = [Tests("make test")], ["make"]
    if check is None:
        plan.tools, plan.run = plan.tools + plan.for_tests, plan.run + plan.run_for_tests
    else:
        plan.tests = [Tests(check)]
    if install is not None:  # what it reads and needs is not known
        plan.run, plan.inputs, plan.env = [install], [], {}
        plan.guesses = [guess for guess in plan.guesses if "installed with" not in guess]
    lint = _lint(plan, files, hooks, outside)
    found = find_services(files, jobs, services)
    workspace: dict[str, Any] = {"history": _history(files, plan)}
    keys = {"tools": plan.tools + found.tools, "run": plan.run, "inputs": plan.inputs}
    if keys["tools"] or plan.run:
        workspace["install"] = _filled(keys | {"path": plan.path, "env": plan.env})
    first, *others = [_as_keys(tests) for tests in plan.tests] or [{}]
    return Detected(
        workspace=workspace | _filled({"services": found.services}),
        sandbox=_filled({"env": container and container.env}),
        check=first | _filled({"projects": others, "lint": lint}) if first else None,
        test_paths=tuple(plan.test_paths or files.present("tests/", "test/")),
        guesses=(*plan.guesses, *found.guesses),
        left_out=tuple(
            dict.fromkeys([*plan.left_out, *found.left_out, *hooks.left_out, *left_out])
        ),
        commit=files.commit,
    )


@dataclass(frozen=True)
class _Project:
    language: str
    folder: str
    plan: Plan  # as seen from `folder`


def _projects(files: RepoFiles, left_out: list[str]) -> list[_Project]:
    """The largest first."""
    found: list[_Project] = []
    for name, language in _LANGUAGES.items():
        covered = set[str]()
        for folder in dict.fromkeys((".", *files.folders)):
            has_manifest = any(joined(folder, file) in files.texts for file in language.manifests)
            if folder in covered or not (has_manifest or folder == "."):
                continue
            try:
                plan = language.plan(files.under(folder))
            except BadInput as error:
                if folder == ".":
                    raise
                left_out.append(f"the project in {folder}/: {error}")
                continue
            if plan:
                found.append(_Project(name, folder, plan))
                covered |= {joined(folder, each) for each in plan.covers}
    if beyond := [each for each in project_folders(files.paths) if each not in files.folders]:
        left_out.append(f"the projects in {some(beyond)}; give a folder as --repo to work on it")
    others = ["."] * files.has(*(f"/{name}" for name in _OTHER_MANIFESTS))
    if others := others + project_folders(files.paths, _OTHER_MANIFESTS):
        left_out.append(f"the projects in {some(others)}, whose languages are not detected")

    def size(project: _Project) -> int:
        return len(files.under(project.folder).find(*_LANGUAGES[project.language].sources))

    return sorted(found, key=size, reverse=True)


def _give_linters(
    projects: Sequence[_Project], hooks: pre_commit.Hooks, in_ci: Sequence[Call]
) -> list[Call]:
    """Leave in each plan the linters that run in its project. Returns those that run in none.

    A hook comes first, then CI, then a manifest. A later one is dropped if an earlier one runs the
    same tool in its folder or above.
    """
    in_manifests = [
        replace(call, folder=joined(project.folder, call.folder))
        for project in projects
        for call in project.plan.lint
    ]
    chosen: dict[tuple[str, tuple[str, ...]], Call] = {}
    earlier = {(".", name) for name in hooks.names}
    for calls in (hooks.calls, in_ci, in_manifests):
        for call in calls:
            if not any(_is_in(call.folder, top) and name == _tool(call) for top, name in earlier):
                chosen.setdefault((call.folder, call.words), call)
        earlier |= {(call.folder, _tool(call)) for call in chosen.values()}
    for project in projects:
        project.plan.lint = []
    outside = []
    for call in chosen.values():
        around = [
            project
            for project in projects
            if project.language == linters.language_of(call) and _is_in(call.folder, project.folder)
        ]
        if nearest := max(around, key=lambda each: len(each.folder.strip(".")), default=None):
            inner = posixpath.relpath(call.folder, nearest.folder)
            nearest.plan.lint.append(replace(call, folder=inner))
        else:
            outside.append(call)
    return outside


def _tool(call: Call) -> str:
    return linters.name_of(call) or call.line


def _is_in(folder: str, top: str) -> bool:
    return top == "." or f"{folder}/".startswith(f"{top}/")


def _worth_installing(projects: Sequence[_Project], left_out: list[str]) -> list[_Project]:
    """Those that have tests or linters. If none has tests, all."""
    if not any(project.plan.tests for project in projects):
        return list(projects)
    for project in projects:
        if not project.plan.tests:
            left_out += project.plan.left_out
            where = "at the top" if project.folder == "." else f"in {project.folder}/"
            left_out.append(
                f"the {project.language.title()} project {where}: it has no tests to run"
            )
    return [project for project in projects if project.plan.tests or project.plan.lint]


def _seen_from_top(project: _Project, projects: Sequence[_Project], files: RepoFiles) -> Plan:
    if project.language == "python":
        install_linters(project.plan, files.under(project.folder))
    several = sum(other.language == project.language for other in projects) > 1
    return project.plan.in_folder(project.folder, own_path=several)


def _without_manifest(files: RepoFiles, container: Devcontainer | None) -> Plan:
    guess = "no Python, Node, Rust or Go project with tests"
    if nested := files.find(*MANIFESTS):
        guess += f"; there is {some(nested, 3)}"
    return Plan(run=container.commands if container else [], guesses=[guess])


def _combined(plans: Sequence[Plan]) -> Plan:
    def every(key: str) -> list[Any]:
        return list(dict.fromkeys(each for plan in plans for each in getattr(plan, key)))

    keys = (
        "inputs",
        "path",
        "tests",
        "for_tests",
        "run_for_tests",
        "test_paths",
        "lint",
        "left_out",
    )
    whole = Plan(run=[line for plan in plans for line in plan.run])
    vars(whole).update({key: every(key) for key in keys})
    whole.env = {name: value for plan in plans for name, value in plan.env.items()}
    runtimes = [plan.runtime for plan in plans if plan.runtime]
    for package in dict.fromkeys(runtime.package for runtime in runtimes):
        _choose_version(whole, [runtime for runtime in runtimes if runtime.package == package])
    for tool in every("tools"):  # of two versions of one tool, the largest project's
        if not any(each.startswith(tool.partition("=")[0] + "=") for each in whole.tools):
            whole.tools.append(tool)
    whole.guesses += every("guesses")
    return whole


def _choose_version(plan: Plan, runtimes: Sequence[Runtime]) -> None:
    first = runtimes[0]
    common = (n for n in first.versions if all(n in other.versions for other in runtimes))
    number = next(common, None)
    if number is None:
        number = first.versions[0]
        wishes = ", ".join(dict.fromkeys(runtime.versions[0] for runtime in runtimes))
        plan.left_out.append(f"all but one version of {first.name}: the projects ask for {wishes}")
    source = first.source if number == first.versions[0] else "what all of the projects allow"
    plan.tools.append(f"{first.package}={number}")
    plan.guesses.append(f"{first.name} {number}, from {source}")
    if "UV_PYTHON" in plan.env and first.package == "python":
        plan.env["UV_PYTHON"] = number


def _lint(
    plan: Plan, files: RepoFiles, hooks: pre_commit.Hooks, outside: Sequence[Call]
) -> list[str]:
    """The check's `lint`. Linters that belong to no project are installed as the hooks' are."""
    environment, packages, calls = pre_commit.ENVIRONMENT, dict(hooks.packages), list(plan.lint)
    for call in outside:
        if linters.language_of(call) == "python":
            packages.setdefault(call.program, [call.program])
            calls.append(
                replace(call, words=(f"{environment}/bin/{call.program}", *call.words[1:]))
            )
        else:
            plan.left_out.append(linters.unknown(call.program, call.source))
    if packages:
        if not any(tool.startswith("python=") for tool in plan.tools):
            plan.tools.append(f"python={DEFAULT_VERSION}")
        # One that cannot be installed fails on the base, and is then left out and named.
        pip = f"pip --python {environment} install -q --no-cache-dir --disable-pip-version-check"
        plan.run.append(f"test -d {environment} || python -m venv --without-pip {environment}")
        plan.run += [f"{pip} {shlex.join(wanted)} || true" for wanted in packages.values()]
    sources = [pre_commit.FILE] * bool(hooks.commands) + [call.source for call in calls]
    if sources:
        plan.guesses.append(f"linters, from {', '.join(dict.fromkeys(sources))}")
    of_calls = (linters.command_of(call, files) for call in calls)
    commands = list(dict.fromkeys([*hooks.commands, *of_calls]))
    plan.run += [f"({line}) >/dev/null || true" for line in commands if _KEEPS_A_CACHE.search(line)]
    return commands


def _history(files: RepoFiles, plan: Plan) -> int | str:
    build_files = (path for path in files.texts if path.rpartition("/")[2] in _BUILD_FILES)
    if reader := next((path for path in build_files if _READS_TAGS.search(files.text(path))), None):
        plan.guesses.append(f"the whole history, since {reader} reads git's tags")
        return "full"
    return HISTORY


def _add_container(
    plan: Plan, files: RepoFiles, container: Devcontainer, *, uses_commands: bool
) -> None:
    for language in container.versions:
        package = _LANGUAGES[language].package
        if not any(tool.startswith(package) for tool in plan.tools):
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


def _as_keys(tests: Tests) -> dict[str, Any]:
    keys = asdict(tests).items()
    return {
        to_camel(key): value for key, value in keys if value and (key, value) != ("folder", ".")
    }


def _filled(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value}
