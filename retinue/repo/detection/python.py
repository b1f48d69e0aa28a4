"""Python projects: uv, Poetry, Pipenv, requirements files, extras and dependency groups."""

import configparser
import re
import shlex
from collections.abc import Iterable
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from retinue.repo.detection.files import RepoFiles, at, strings
from retinue.repo.detection.plan import Plan, Reporting
from retinue.repo.detection.versions import Version, pinned_version

_VERSIONS = ("3.12", "3.13", "3.11", "3.14", "3.10", "3.9", "3.8")  # in order of preference
_FOR_TESTS = re.compile(r"(unit-?)?test(s|ing)?")
_FOR_DEVELOPMENT = re.compile(r"dev(el|elop|elopment)?")
_REQUIREMENTS = ("/*requirements*.txt", "/requirements/*.txt", "/tests/requirements*.txt")
_MANIFESTS = ("/pyproject.toml", "/setup.py", "/setup.cfg", "/uv.lock", "/poetry.lock", "/Pipfile*")
_COMPILED = ("*.c", "*.h", "*.cc", "*.cpp", "*.hpp", "*.pyx", "*.pxd", "*.rs", "Cargo.*")
_TEST_FILES = ("test_*.py", "*_test.py", "test*.py")
_VENV = "python -m venv .venv"


def plan_python(files: RepoFiles) -> Plan | None:
    project = files.parsed("pyproject.toml")
    has_tests = files.has(*_TEST_FILES)
    declared = _is_package(files, project) or files.has("/uv.lock", "/Pipfile", *_REQUIREMENTS)
    if not (declared or files.has("/test_*.py", "/*_test.py", "/test*/**/test*.py")):
        return None
    version = _version(files, project)
    plan = Plan(tools=[f"python={version.number}"], path=[".venv/bin"])
    plan.guesses.append(f"Python {version.number}, from {version.source}")
    plan.inputs = files.present(*_MANIFESTS, *_REQUIREMENTS)
    if files.has("/uv.lock") or at(project, "tool", "uv", "sources"):
        _with_uv(plan, files, project, version)
    elif files.has("/poetry.lock") or at(project, "tool", "poetry"):
        _with_poetry(plan, project)
    elif files.has("/Pipfile"):
        _with_pipenv(plan)
    else:
        _with_pip(plan, files, project)
    _add_compilers(plan, files, project)
    if has_tests:
        _add_tests(plan, files)
    return plan


def _is_package(files: RepoFiles, project: Any) -> bool:
    declared = (
        at(project, "project") or at(project, "build-system") or at(project, "tool", "poetry")
    )
    return bool(declared) or files.has("/setup.py")


def _version(files: RepoFiles, project: Any) -> Version:
    if (pinned := pinned_version(files, "python")) and "." in pinned.number:
        return pinned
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
    for number in _VERSIONS if isinstance(wanted, str) else ():
        if any(_allows(choice, number) for choice in wanted.split("||")):
            return Version(number, f"the project's requirement {wanted.strip()}")
    return Version(_VERSIONS[0], "Retinue's default")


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


def _flags(flag: str, names: Iterable[str]) -> list[str]:
    return [word for name in names for word in (flag, name)]


def _with_uv(plan: Plan, files: RepoFiles, project: Any, version: Version) -> None:
    extras, groups = _for_tests(
        strings(at(project, "project", "optional-dependencies")),
        strings(at(project, "dependency-groups")),
    )
    members = ["--all-packages"] if at(project, "tool", "uv", "workspace") else []
    only = ["--no-default-groups", *_flags("--group", groups)] if groups else []
    sync = shlex.join(["uv", "sync", *members, *_flags("--extra", extras), *only])
    plan.tools.append("uv")
    plan.env = {"UV_PYTHON": version.number, "UV_NO_CACHE": "1", "UV_LINK_MODE": "copy"}
    plan.inputs += ["pyproject.toml"] if members else []
    plan.run = [sync]
    if files.has("/uv.lock"):  # a worker has no network, so it cannot update the lock file
        plan.run = [f"{sync} --frozen", f"git diff --quiet HEAD -- '*pyproject.toml' || {sync}"]
    plan.run.append("test -x .venv/bin/pytest || uv pip install --python .venv pytest")
    plan.guesses.append(_installed("uv", extras, groups))


def _with_poetry(plan: Plan, project: Any) -> None:
    extras, groups = _for_tests(
        strings(at(project, "project", "optional-dependencies"))
        + strings(at(project, "tool", "poetry", "extras")),
        strings(at(project, "tool", "poetry", "group")) + strings(at(project, "dependency-groups")),
    )
    options = [*_flags("--extras", extras), *_flags("--with", groups)]
    install = shlex.join(["poetry", "install", "--no-cache", *options])
    plan.tools.append("poetry")
    plan.env = {"POETRY_VIRTUALENVS_IN_PROJECT": "true", "POETRY_NO_INTERACTION": "1"}
    plan.run = [_VENV, f"{install} || {{ poetry lock && {install}; }}"]
    plan.run.append("test -x .venv/bin/pytest || pip install pytest")
    plan.guesses.append(_installed("Poetry", extras, groups))


def _with_pipenv(plan: Plan) -> None:
    plan.tools.append("pipenv")
    plan.env = {"PIPENV_VENV_IN_PROJECT": "1"}
    plan.run = [_VENV, "pipenv install --dev", "test -x .venv/bin/pytest || pip install pytest"]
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
    plan.run = [_VENV, *(["pip install 'pip>=25.1'"] if groups else [])]  # the first with --group
    # A file with hashes cannot share a command with anything else.
    plan.run += [shlex.join(["pip", "install", "-r", path]) for path in lists]
    itself = f".[{','.join(extras)}]" if extras else "."
    editable = ["-e", itself] if _is_package(files, project) else []
    words = ["pip", "install", *editable, *_flags("--group", groups), *packages, "pytest"]
    plan.run.append(shlex.join(words))
    plan.guesses.append(_installed("pip", extras, groups, lists))


def _extras(files: RepoFiles, project: Any) -> list[str]:
    names = strings(at(project, "project", "optional-dependencies"))
    names += strings(at(files.parsed("setup.cfg", _ini), "options.extras_require"))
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
    lines = (at(files.parsed("tox.ini", _ini), "testenv", "deps") or "").splitlines()
    return [line for line in map(str.strip, lines) if re.fullmatch(r"\w[^:{#]*", line)]


def _ini(text: str) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise ValueError(error.message) from None
    return {name: dict(section) for name, section in parser.items()}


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


def _add_tests(plan: Plan, files: RepoFiles) -> None:
    settings = "".join(files.texts.values())
    plan.tests = files.present("tests/", "test/", "testing/") or files.present(*_TEST_FILES)[:1]
    plan.test_config = files.present("conftest.py", "/pytest.ini", "/pytest.toml")
    if files.has("/manage.py") and not re.search("pytest.django", settings):
        plan.command = "python manage.py test"
        return
    plan.command = "python -m pytest -q --continue-on-collection-errors"
    if not files.has(*_TEST_FILES[:2]) and "python_files" not in settings:
        plan.command += " -o 'python_files=test*.py'"  # the names that unittest finds
    plan.reporting = Reporting(f"{plan.command} --junitxml=junit.xml", "junit.xml")
