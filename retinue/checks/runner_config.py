"""Finding the files of a patch that change how tests or linters are run."""

import configparser
import json
import re
import tomllib
from collections.abc import Awaitable, Callable, Sequence
from pathlib import PurePosixPath
from typing import Any

from retinue.checks.test_files import DATA_FOLDERS
from retinue.core.json_values import at
from retinue.repo.workspaces.rules import matching

# Files of which any change counts.
_CONFIG_FILES = (
    "conftest.py",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "tox.ini",
    "noxfile.py",
    "sitecustomize.py",
    "usercustomize.py",
    "*.pth",
    "/pytest.py",  # `python -m` finds these before the real modules
    "/pytest/",
    "/unittest.py",
    "/unittest/",
    "jest.config.*",
    "jest.setup.*",
    "vitest.config.*",
    "vitest.setup.*",
    "vitest.workspace.*",
    "vite.config.*",
    "ava.config.*",
    ".mocharc*",
    "mocha.opts",
    ".taprc",
    ".npmrc",
    "**/node_modules/.bin/",
    "**/.config/nextest.toml",
    "**/.cargo/config*",
    *("ruff.toml", ".ruff.toml", "mypy.ini", ".mypy.ini", "pyrightconfig.json", "ty.toml"),
    *(".flake8", ".pylintrc", "pylintrc", ".isort.cfg", ".coveragerc"),
    *(".eslintrc*", ".eslintignore", "eslint.config.*", ".oxlintrc*", "biome.json", "biome.jsonc"),
    *(".prettierrc*", ".prettierignore", "prettier.config.*", "tsconfig.json", "tsconfig.*.json"),
    *(".codespellrc", "typos.toml", "_typos.toml", ".typos.toml", ".yamllint*", "pyrefly.toml"),
    *(".pydocstyle*", ".bandit", "doc8.ini", "xo.config.*", ".xo-config*", ".oxfmtrc*"),
    *(".stylelintrc*", ".stylelintignore", "stylelint.config.*", ".markdownlint*"),
    *("knip.json*", ".knip.json*", "knip.[jt]s", "knip.config.*", "dprint.json*", ".dprint.json*"),
    *(".golangci.*", "clippy.toml", ".clippy.toml", "rustfmt.toml", ".rustfmt.toml"),
)
# The check keeps the base's packages, so it would not notice that one of these is gone.
_REQUIREMENTS = ("*requirements*.txt", "**/requirements/*.txt")
_TASK_FILES = {"make": ("Makefile", "makefile", "GNUmakefile"), "just": ("justfile", "Justfile")}
_SCRIPT = re.compile(r".*\.sh|(run|check|verify|ci)[^/]*|tests?(\.\w+)?")
_RUNNER = re.compile(r"test|check|verify|lint")
# Scripts of package.json that count even if no command names them.
_PACKAGE_SCRIPT = re.compile(r"test|lint|check|format|type|^(pre|post)?install$|^prepare$")
_PYTHON_TOOLS = (
    *("pytest", "tox", "coverage", "poetry.plugins"),
    *("ruff", "mypy", "pyright", "ty", "black", "isort", "pylint", "flake8"),
    *("basedpyright", "pyrefly", "codespell", "typos", "pydocstyle", "interrogate", "bandit"),
    "doc8",
)
_MOST_MANIFESTS = 20  # that are compared; any more count as changed


def _ini(text: str) -> dict[str, Any]:
    parser = configparser.RawConfigParser()
    parser.read_string(text)
    tools: dict[str, Any] = {}
    for name, section in parser.items():  # a tool may have several, as in [mypy-app.*]
        tools.setdefault(re.split("[-.]", name)[0], {})[name] = dict(section)
    return tools


# Files of which only some settings count: how to parse each, and the paths of those settings.
_MANIFESTS: dict[str, tuple[Callable[[str], Any], tuple[str, ...]]] = {
    "pyproject.toml": (
        tomllib.loads,
        ("project.entry-points.pytest11", *(f"tool.{name}" for name in _PYTHON_TOOLS)),
    ),
    "setup.cfg": (_ini, ("tool:pytest", "tool:isort", "pycodestyle", *_PYTHON_TOOLS)),
    "package.json": (
        json.loads,
        (
            *("jest", "jest-junit", "mocha", "ava", "tap", "eslintConfig", "eslintIgnore"),
            *("prettier", "xo", "standard", "semistandard", "stylelint", "tsd", "knip"),
        ),
    ),
    "Cargo.toml": (
        tomllib.loads,
        ("test", "lib.test", "lib.doctest", "lib.harness", "package.autotests", "lints"),
    ),
}


def config_files(changed: Sequence[str]) -> list[str]:
    """Those that count by their name alone. pytest loads a conftest.py even among test data."""
    data = set(matching(changed, DATA_FOLDERS)) - set(matching(changed, ["conftest.py"]))
    return [path for path in matching(changed, _CONFIG_FILES) if path not in data]


async def changed_runner_config(
    commands: str, changed: Sequence[str], versions: Callable[[str], Awaitable[tuple[bytes, bytes]]]
) -> list[str]:
    """`versions` gives a file's content before and after the patch, empty where it is absent."""
    words = _words(commands)
    task_files = {file for word in words for file in _TASK_FILES.get(word, ())}
    # A script whose output the command reads is the program under test.
    read = re.findall(r"\$\([^)]{0,500}\)|[^|;&\n]{1,500}\|", commands.replace("||", ";"))
    tested = {word for part in read for word in _words(part) if not _RUNNER.search(word)}
    by_name, data = set(config_files(changed)), set(matching(changed, DATA_FOLDERS))
    lists = set(matching(changed, _REQUIREMENTS)) - data
    found, compared = [], 0
    for path in changed:
        name = PurePosixPath(path).name
        # A command may name a script from a project's folder. A new one is the task's result.
        named = _SCRIPT.fullmatch(name) and any(
            f"/{path}".endswith(f"/{w}") for w in words - tested
        )
        if name in task_files or path in by_name or (named and (await versions(path))[0]):
            found.append(path)
        elif path in lists:
            compared += 1
            if compared > _MOST_MANIFESTS or _is_emptied(*await versions(path)):
                found.append(path)
        elif name in _MANIFESTS and path not in data:
            compared += 1
            if compared > _MOST_MANIFESTS or _settings_differ(name, words, *await versions(path)):
                found.append(path)
    return found


def _words(commands: str) -> set[str]:
    return {word.removeprefix("./") for word in re.findall(r"[\w./:-]+", commands)}


def _is_emptied(before: bytes, after: bytes) -> bool:
    return bool(before.strip()) and not after.strip()


def _settings_differ(name: str, words: set[str], before: bytes, after: bytes) -> bool:
    parse, settings = _MANIFESTS[name]
    try:
        old, new = (parse(data.decode("utf-8-sig")) if data else None for data in (before, after))
    except (ValueError, configparser.Error, RecursionError):
        return True
    if name == "package.json" and _scripts_used(old, words) != _scripts_used(new, words):
        return True
    return any(at(old, *keys) != at(new, *keys) for keys in (each.split(".") for each in settings))


def _scripts_used(package: Any, words: set[str]) -> dict[str, Any]:
    """The scripts that test, lint or install, or that the commands name; and those they call."""
    scripts = at(package, "scripts")
    scripts = scripts if isinstance(scripts, dict) else {}
    used: dict[str, Any] = {}
    todo = [*words, *filter(_PACKAGE_SCRIPT.search, scripts)]
    while todo:
        if (name := todo.pop()) in scripts and name not in used:
            used[name] = scripts[name]
            todo += [f"pre{name}", f"post{name}", *re.findall(r"[\w:-]+", str(scripts[name]))]
    return used
