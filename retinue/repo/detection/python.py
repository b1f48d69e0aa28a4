"""Python projects: uv, Poetry, Pipenv, requirements files, extras and dependency groups."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from retinue.core.errors import BadInput
from retinue.core.json_values import at
from retinue.repo.detection.ci import read_jobs
from retinue.repo.detection.files import RepoFiles, ini, members, strings, texts
from retinue.repo.detection.linters import as_call
from retinue.repo.detection.plan import Plan, Runtime, Tests, joined, patterns_in
from retinue.repo.detection.scripts import Call, plain_lines
from retinue.repo.detection.versions import pinned_version, set_runtime

DEFAULT_VERSION = "3.12"

_VERSIONS = (DEFAULT_VERSION, "3.13", "3.11", "3.14", "3.15", "3.10", "3.9", "3.8")
_FOR_TESTS = re.compile(r"(unit-?)?test(s|ing)?")
_FOR_DEVELOPMENT = re.compile(r"dev(el|elop|elopment)?")
_REQUIREMENTS = ("/*requirements*.txt", "/requirements/*.txt", "/tests/requirements*.txt")
_MANIFESTS = ("/pyproject.toml", "/setup.py", "/setup.cfg", "/uv.lock", "/poetry.lock", "/Pipfile*")
_COMPILED = ("*.c", "*.h", "*.cc", "*.cpp", "*.hpp", "*.pyx", "*.pxd", "*.rs", "Cargo.*")
_TEST_FILES = ("test_*.py", "*_test.py", "test*.py")
_VENV = "python -m venv .venv"
_NEW_PIP = "pip install --upgrade pip"  # for --group and --uploaded-prior-to
_VENV_WITH_NEW_PIP = ("python -m venv --without-pip .venv", "pip --python .venv install -U pip")


_PYTEST = "python -m pytest -q --continue-on-collection-errors --junitxml=junit.xml"
# Linters that a project uses if it has settings for them: in a section, or in a file of their own.
_CONFIGURED = {
    "ruff check .": (r"^\[tool\.ruff\b", "/ruff.toml", "/.ruff.toml"),
    "ruff format .": (r"^\[tool\.ruff\.format\]|^\[format\]",),
    "black .": (r"^\[tool\.black\]",),
    "isort .": (r"^\[(tool[.:])?isort\]", "/.isort.cfg"),
    "flake8": (r"^\[flake8\]", "/.flake8"),
    "mypy .": (r"^\[(tool\.)?mypy\]",),
}


def plan_python(files: RepoFiles) -> Plan | None:
    project = files.parsed("pyproject.toml")
    declared = _is_package(files, project) or files.has("/uv.lock", "/Pipfile", *_REQUIREMENTS)
    if not (declared or files.has("/test_*.py", "/*_test.py", "/test*/**/test*.py")):
        return None
    plan = Plan(path=[".venv/bin"], inputs=files.present(*_MANIFESTS, *_REQUIREMENTS))
    _set_version(plan, files, project)
    plan.lint = list(_configured(files))
    manager = _manager(files, project)
    if manager == "uv":
        _with_uv(plan, files, project)
    elif manager == "poetry":
        _with_poetry(plan, project)
    elif manager == "pipenv":
        _with_pipenv(plan)
    else:
        _with_pip(plan, files, project)
    if manager != "pip":
        plan.run.append(f"test -x .venv/bin/pytest || {_pip_install(manager)} pytest")
    if manager in ("uv", "poetry"):  # they write no bytecode, so each sandbox would compile it
        plan.run.append("python -c 'import pytest' || true")
    _add_compilers(plan, files, project)
    _add_tests(plan, files, project)
    return plan


def _manager(files: RepoFiles, project: Any) -> str:
    if files.has("/uv.lock") or {"sources", "workspace"} & {*strings(at(project, "tool", "uv"))}:
        return "uv"
    if files.has("/poetry.lock") or at(project, "tool", "poetry"):
        return "poetry"
    return "pipenv" if files.has("/Pipfile") else "pip"


def _pip_install(manager: str) -> str:
    return "uv pip install --python .venv" if manager == "uv" else "pip install"


def _configured(files: RepoFiles) -> Iterator[Call]:
    settings = [path for path in files.texts if re.fullmatch(r"[^/]+\.(toml|cfg|ini)", path)]
    for line, (section, *own_files) in _CONFIGURED.items():
        with_section = (p for p in settings if re.search(section, files.text(p), re.MULTILINE))
        if source := next(with_section, None) or next(iter(files.find(*own_files)), None):
            has_targets = re.search(r"^(files|packages)\s*=", files.text(source), re.MULTILINE)
            yield as_call("mypy" if line == "mypy ." and has_targets else line, source)


def install_linters(plan: Plan, files: RepoFiles) -> None:
    """Add `plan.lint` to the project's environment, at the versions that it asks for.

    One that cannot be installed fails on the base, and is then left out and named.
    """
    project = files.parsed("pyproject.toml")
    manager = _manager(files, project)
    pip = _pip_install(manager)
    for program in dict.fromkeys(call.program for call in plan.lint):
        ways = [*_declared(files, project, manager, program)[:1], f"{pip} {program}"]
        plan.run.append(" || ".join([f"test -x .venv/bin/{program}", *ways, "true"]))
    for needs in dict.fromkeys(call.needs for call in plan.lint if call.needs):
        lists = [each[2:].strip() for each in needs if each.startswith("-r")]
        packages = [each for each in needs if not re.match(r"-|tox\b", each)]
        plan.inputs += files.present(*(f"/{path}" for path in lists))
        plan.run.append(f"{pip} {shlex.join([*_flags('-r', lists), *packages])} || true")
    if any(call.program == "pyright" for call in plan.lint):
        plan.tools.append("nodejs")  # which its first use would download
        plan.run.append("pyright --version || true")  # an older release downloads itself then


def _declared(files: RepoFiles, project: Any, manager: str, program: str) -> list[str]:
    """Commands that install a group, an extra or a file that lists `program`. Smallest first."""
    sync = "uv sync --inexact" + " --frozen" * files.has("/uv.lock")
    poetry, pip = "poetry install --no-cache", _pip_install(manager)
    group, extra = {
        "uv": (f"{sync} --group {{}}", f"{sync} --extra {{}}"),
        "poetry": (f"{poetry} --with {{}}", f"{poetry} --extras {{}}"),
    }.get(manager, (f"({_NEW_PIP} && pip install --group {{}})", "pip install -e '.[{}]'"))
    own_groups = at(project, "tool", "poetry", "group")
    kinds = [
        (group, at(project, "dependency-groups")),
        (group, {name: at(own_groups, name, "dependencies") for name in strings(own_groups)}),
        (extra, at(project, "project", "optional-dependencies")),
        (f"{pip} -r {{}}", {p: files.text(p).splitlines() for p in files.find(*_REQUIREMENTS)}),
    ]
    requirement = re.compile(rf"\s*{re.escape(program)}(?![\w.-])", re.IGNORECASE)
    found = [
        (len(listed), command.format(name))
        for command, lists in kinds
        for name in strings(lists)
        if re.fullmatch(r"\w[\w./-]*", name)
        and any(map(requirement.match, listed := strings(at(lists, name))))
    ]
    return [command for _, command in sorted(found)]


def _is_package(files: RepoFiles, project: Any) -> bool:
    declared = (
        at(project, "project") or at(project, "build-system") or at(project, "tool", "poetry")
    )
    return bool(declared) or files.has("/setup.py")


def _set_version(plan: Plan, files: RepoFiles, project: Any) -> None:
    in_setup = re.search(
        r"""python_requires\s*=\s*["']?([^"'\n#]+)""",
        files.text("setup.cfg") + files.text("setup.py"),
    )
    wanted = at(project, "project", "requires-python")
    wanted = wanted or at(project, "tool", "poetry", "dependencies", "python")
    wanted = (
        wanted
        or (in_setup and in_setup[1])
        or at(files.parsed("Pipfile"), "requires", "python_version")
    )
    wanted = wanted if isinstance(wanted, str) else None
    choices = wanted.split("||") if wanted else ()
    allowed = [each for each in _VERSIONS if any(_allows(choice, each) for choice in choices)]
    pinned = pinned_version(files, "python")
    runtime = Runtime("Python", "python", _VERSIONS, "Retinue's default")
    set_runtime(plan, runtime, pinned if pinned and "." in pinned.number else None, wanted, allowed)


def _allows(requirement: str, number: str) -> bool:
    """`requirement` is a version specifier, or Poetry's ^3.9, ~3.9 or 3.9.*."""
    text = re.sub(r"^~?(\d+\.\d+)[\d.*]*$", r"==\1.*", requirement.strip()).replace("^", ">=")
    try:
        return any(SpecifierSet(text).contains(f"{number}.{patch}") for patch in (0, 99))
    except InvalidSpecifier:
        return False


def _for_tests(*kinds: Iterable[str]) -> list[list[str]]:
    """Of each kind of names, those for tests. If no kind has any, those for development."""
    listed = [list(names) for names in kinds]
    for pattern in (_FOR_TESTS, _FOR_DEVELOPMENT):
        chosen = [[name for name in names if pattern.fullmatch(name.lower())] for names in listed]
        if any(chosen):
            break
    return chosen


def _extras_and_groups(project: Any) -> tuple[list[str], list[str]]:
    extras = at(project, "project", "optional-dependencies")
    return strings(extras), strings(at(project, "dependency-groups"))


def _flags(flag: str, names: Iterable[str]) -> list[str]:
    return [word for name in names for word in (flag, name)]


def _released_before(plan: Plan, files: RepoFiles) -> date | None:
    """Packages support Python 3.12 from 2024 on, and each later version a year later."""
    assert plan.runtime is not None
    minor = int(plan.runtime.versions[0].partition(".")[2])
    return files.released_before(date(2012 + min(minor, 99), 1, 1))


def _within(tool: str, wanted: Any) -> str:
    """The conda-forge package, in the range of versions that the project requires."""
    text = wanted.replace(" ", "") if isinstance(wanted, str) else ""
    text = f"=={text}" if text[:1].isdigit() else text
    return tool + text if re.fullmatch(r"([<>=!~]=?[\d.*]+,?)+", text) else tool


def _with_uv(plan: Plan, files: RepoFiles, project: Any) -> None:
    """The project's default groups are kept, as `uv run pytest` keeps them."""
    workspace = at(project, "tool", "uv", "workspace")
    plan.covers = members(files, at(workspace, "members"), at(workspace, "exclude"))
    manifests = [project, *(files.under(each).parsed("pyproject.toml") for each in plan.covers)]
    chosen = [_for_tests(*_extras_and_groups(manifest)) for manifest in manifests]
    extras, groups = (sorted({name for each in chosen for name in each[kind]}) for kind in (0, 1))
    options = [*_flags("--extra", extras), *_flags("--group", groups)]
    sync = shlex.join(["uv", "sync", *(["--all-packages"] if workspace else []), *options])
    settings = files.parsed("uv.toml") or at(project, "tool", "uv")
    plan.tools.append(_within("uv", at(settings, "required-version")))
    plan.env = {"UV_PYTHON": DEFAULT_VERSION, "UV_NO_CACHE": "1", "UV_LINK_MODE": "copy"}
    plan.inputs += ["pyproject.toml"] if workspace else []
    if files.has("/uv.lock"):  # a patch may change a manifest and not the lock file
        plan.run = [f"{sync} --frozen", f"git diff --quiet HEAD -- '*pyproject.toml' || {sync}"]
    else:
        plan.run = [plan.as_of(_released_before(plan, files), sync, "--exclude-newer")]
    plan.guesses.append(_installed("uv", extras, groups))


def _with_poetry(plan: Plan, project: Any) -> None:
    extras, groups = _extras_and_groups(project)
    extras, groups = _for_tests(
        extras + strings(at(project, "tool", "poetry", "extras")),
        strings(at(project, "tool", "poetry", "group")) + groups,
    )
    options = [*_flags("--extras", extras), *_flags("--with", groups)]
    install = shlex.join(["poetry", "install", "--no-cache", *options])
    plan.tools.append(_within("poetry", at(project, "tool", "poetry", "requires-poetry")))
    plan.env = {"POETRY_VIRTUALENVS_IN_PROJECT": "true", "POETRY_NO_INTERACTION": "1"}
    plan.run = [_VENV, f"{install} || {{ poetry lock && {install}; }}"]
    plan.guesses.append(_installed("Poetry", extras, groups))


def _with_pipenv(plan: Plan) -> None:
    plan.tools.append("pipenv")
    plan.env = {"PIPENV_VENV_IN_PROJECT": "1"}
    plan.run = [_VENV, "pipenv install --dev"]
    plan.guesses.append("installed with Pipenv, with its development packages")


def _with_pip(plan: Plan, files: RepoFiles, project: Any) -> None:
    by_purpose: dict[str, list[str]] = {}
    for path in files.find(*_REQUIREMENTS):
        purpose = re.sub(r"[/_.-]*requirements[/_.-]*", "", path.removesuffix(".txt"))
        by_purpose.setdefault(purpose, []).append(path)
    pdm = at(project, "tool", "pdm", "dev-dependencies")
    extras, groups, purposes, pdm_groups = _for_tests(
        _extras(files, project), strings(at(project, "dependency-groups")), by_purpose, strings(pdm)
    )
    lists = [path for key in ("", "base", "common", *purposes) for path in by_purpose.get(key, ())]
    packages = [each for group in pdm_groups for each in strings(pdm[group])]
    if not (extras or groups or purposes or packages):
        packages = _runner_dependencies(files, project)
        plan.inputs += files.present("/tox.ini")
    plan.env = {"PIP_NO_CACHE_DIR": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    siblings = _siblings(files)
    plan.outer_inputs = [
        joined(each, name) for each in siblings for name in files.top.under(each).find(*_MANIFESTS)
    ]
    editable = [posixpath.relpath(folder, files.folder) + "/" for folder in siblings]
    installs = [_flags("-e", editable)] if editable and lists else []
    installs += [["-r", path] for path in lists]  # a file with hashes needs a command of its own
    if _is_package(files, project):
        editable.append(f".[{','.join(extras)}]" if extras else ".")
    installs.append([*_flags("-e", editable), *_flags("--group", groups), *packages, "pytest"])
    day = _released_before(plan, files)
    plan.run = [*_VENV_WITH_NEW_PIP] if groups or day else [_VENV]
    for words in installs:
        line, pins = (
            f"pip install {shlex.join(words)}",
            _pins(files) if words is installs[-1] else (),
        )
        # A patch may remove a list, as it does when it moves the project to another manifest.
        if_there = f"test ! -e {shlex.quote(words[1])} || " if words[0] == "-r" else ""
        plan.run.append(if_there + plan.as_of(day, line, "--uploaded-prior-to", pins))
    plan.guesses.append(_installed("pip", extras, groups, lists))


def _pins(files: RepoFiles) -> list[str]:
    """The dependencies whose version CI chooses. The project may not work with a later one."""
    pins: dict[str, str] = {}
    for job in read_jobs(files.top, []):
        pins = {canonicalize_name(name): pin for name, pin in job.pins.items()} | pins
    return [pins[name] for name in sorted(_required(files) & pins.keys())]


def _siblings(files: RepoFiles) -> list[str]:
    """The folders of the repository's other projects that this one needs, directly or not.

    pip would otherwise take them from an index, and tests would not see a patch to them.
    """
    folders: dict[str, str] = {}
    for folder in (".", *files.top.folders):
        with suppress(BadInput):  # it is named where that project is planned
            other = files.top.under(folder)
            name = texts(at(other.parsed("pyproject.toml"), "project")).get("name")
            in_setup = re.search(
                r"""\bname\s*=\s*["']?([\w.-]+)""", other.text("setup.py") + other.text("setup.cfg")
            )
            if folder != files.folder and (name := name or (in_setup and in_setup[1])):
                folders[canonicalize_name(name)] = folder
    found, waiting = list[str](), [files]
    while waiting:
        for name in sorted(_required(waiting.pop()) & folders.keys()):
            found.append(folder := folders.pop(name))
            waiting.append(files.top.under(folder))
    return found


def _required(files: RepoFiles) -> set[str]:
    project = at(files.parsed("pyproject.toml"), "project")
    optional = at(project, "optional-dependencies")
    lines = strings(at(project, "dependencies"))
    lines += [line for name in strings(optional) for line in strings(at(optional, name))]
    lines += [line for path in files.find(*_REQUIREMENTS) for line in files.text(path).splitlines()]
    for listed in re.findall(r"install_requires\s*=\s*\[([^\]]*)", files.text("setup.py")):
        lines += re.findall(r"""["']([^"']+)""", listed)
    return {canonicalize_name(name[0]) for line in lines if (name := re.match(r"\w[\w.-]*", line))}


def _extras(files: RepoFiles, project: Any) -> list[str]:
    names = strings(at(project, "project", "optional-dependencies"))
    names += strings(at(files.parsed("setup.cfg", ini), "options.extras_require"))
    if "extras_require" in (setup := files.text("setup.py")):
        names += re.findall(r"""["'](\w+)["']\s*(?::|\]\s*=)\s*[\[(\w]""", setup)
    return list(dict.fromkeys(names))


def _runner_dependencies(files: RepoFiles, project: Any) -> list[str]:
    """What Hatch or tox would install for the tests, without their conditional lines."""
    environments = at(project, "tool", "hatch", "envs")
    for name in ("hatch-test", "test", "default"):
        keys = ("dependencies", "extra-dependencies")
        if found := [each for key in keys for each in strings(at(environments, name, key))]:
            return found
    lines = plain_lines(at(files.parsed("tox.ini", ini), "testenv", "deps") or "")
    return [line for line in lines if not line.startswith("-")]


def _installed(tool: str, extras: list[str], groups: list[str], lists: Iterable[str] = ()) -> str:
    parts = [*(f"the extra {name}" for name in extras), *(f"the group {name}" for name in groups)]
    parts += lists
    return f"installed with {tool}" + (f", with {' and '.join(parts)}" if parts else "")


def _add_compilers(plan: Plan, files: RepoFiles, project: Any) -> None:
    build = f"{at(project, 'build-system')} {files.text('setup.py')}".lower()
    if re.search(r"ext_modules|cython|meson|scikit.build|maturin|setuptools.rust", build):
        sources = files.present(*_COMPILED)
        plan.inputs += sources
        plan.tools += ["c-compiler"] if sources else []
        plan.tools += ["cxx-compiler"] if {"*.cc", "*.cpp"} & set(sources) else []
        plan.tools += ["rust"] if "*.rs" in sources else []
        if sources:
            plan.guesses.append("it has compiled code, so a patch to that is installed again")


def _add_tests(plan: Plan, files: RepoFiles, project: Any) -> None:
    """The members of a uv workspace share its environment, and each has its own settings."""
    apart = [
        folder
        for folder in files.folders
        if files.under(folder).has("/pyproject.toml", "/setup.py")
        or (not _is_package(files, project) and files.under(folder).has("/requirements.txt"))
    ]
    in_workspace = list(plan.covers)
    plan.covers += [folder for folder in files.folders if folder not in apart]
    for folder in (".", *in_workspace):
        inner = files.under(folder)
        ignored = apart if folder == "." else []
        own = [
            path
            for path in inner.find(*_TEST_FILES)
            if not path.startswith(tuple(f"{each}/" for each in ignored))
        ]
        if not own:
            continue
        tested = RepoFiles(own, {})
        paths = tested.present("tests/", "test/", "testing/") or tested.present(*_TEST_FILES)[:1]
        plan.test_paths += patterns_in(folder, paths)
        plan.tests.append(replace(_tests(inner, tested, ignored), folder=folder))


def _tests(files: RepoFiles, tested: RepoFiles, ignored: Sequence[str]) -> Tests:
    settings = "".join(text for path, text in files.texts.items() if not path.startswith("."))
    if files.has("/manage.py") and not re.search("pytest.django", settings):
        return Tests("python manage.py test")
    command = _PYTEST
    if not tested.has(*_TEST_FILES[:2]) and "python_files" not in settings:
        command += " -o 'python_files=test*.py'"  # the names that unittest finds
    others = "".join(f" --ignore={shlex.quote(folder)}" for folder in ignored)
    return Tests(command + others, "junit.xml", command + " {files}")
