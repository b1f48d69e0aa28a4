"""Linters, formatters and type checkers: recognizing them, and making them change no file."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from retinue.core.errors import BadInput
from retinue.core.json_values import at
from retinue.repo.detection.ci import Job
from retinue.repo.detection.files import RepoFiles, ini, strings
from retinue.repo.detection.scripts import Call, calls_in, quoted


@dataclass(frozen=True)
class Linter:
    """How one tool is run so that it only reports."""

    language: str
    flags: tuple[str, ...] = ()  # added
    writes: tuple[str, ...] = ()  # removed, as those in `_WRITES` are
    default: tuple[str, ...] = (".",)  # its arguments, if the project's own are not known


_WRITES = re.compile(
    r"--(fix|fix-only|(un)?safe(-fixes)?|show-fixes|exit-non-zero-on-\w+|write(-changes)?"
    r"|apply(-unsafe)?|in-place|watch|cache|install-types|non-interactive)(=.*)?"
)
_PRETTIER = Linter("node", ("--check",), ("-w", "-c", "-l", "--list-different"))
_TSC = Linter("node", ("--noEmit",), ("-w",), ())
# By the words that start the command.
LINTERS = {
    "ruff check": Linter("python", ("--no-fix",)),
    "ruff format": Linter("python", ("--diff",), ("--check",)),
    "black": Linter("python", ("--check", "--diff", "--quiet")),
    "isort": Linter("python", ("--check-only", "--diff"), ("--check", "-c")),
    "codespell": Linter("python", (), ("-w",), ()),
    "typos": Linter("python", (), ("-w",), ()),
    **dict.fromkeys(
        ("flake8", "pycodestyle", "pydocstyle", "pylint", "mypy", "interrogate", "yamllint"),
        Linter("python"),
    ),
    **dict.fromkeys(
        ("pyright", "basedpyright", "ty check", "pyrefly check", "bandit", "doc8"),
        Linter("python", default=()),
    ),
    **dict.fromkeys(("prettier", "oxfmt"), _PRETTIER),
    **dict.fromkeys(("tsc", "tsgo", "vue-tsc"), _TSC),
    **dict.fromkeys(
        ("eslint", "oxlint", "stylelint", "markdownlint", "markdownlint-cli2"), Linter("node")
    ),
    **dict.fromkeys(
        ("xo", "standard", "semistandard", "tsd", "knip", "svelte-check", "dprint check"),
        Linter("node", default=()),
    ),
    **{f"biome {verb}": Linter("node") for verb in ("check", "ci", "lint", "format")},
    "cargo fmt": Linter("rust", ("--check",), default=()),
    "cargo clippy": Linter("rust", ("--offline",), default=()),
    "go vet": Linter("go", default=("./...",)),
    "gofmt": Linter("go", ("-d",), ("-w", "-l")),
}
# Given ".", these would also check the packages in `.venv`, which CI keeps outside the checkout.
_FILES_IN_PLACE_OF_TOP = dict.fromkeys(("pycodestyle", "pylint", "bandit"), ("*.py",)) | {
    "yamllint": ("*.yml", "*.yaml"),
    "doc8": ("*.rst",),
    "isort": ("*.py", "*.pyi"),  # if the project sets `skip`, which replaces the default
}
_ACTIONS = {"astral-sh/ruff-action": "ruff check", "chartboost/ruff-action": "ruff check"}
_ACTIONS["psf/black"] = "black"
_LOOKS_LIKE_ONE = re.compile(r"lint|fmt$|format$|check$")
_NOT_KNOWN = re.compile(r"[$`{]\w*[({]|[$`]|^\{\w+\}")


def name_of(call: Call) -> str | None:
    """The call's key in `LINTERS`."""
    words = [call.program, *(word for word in call.words[1:] if not word.startswith("+"))]
    if {"--version", "--help", "--init", "--install"} & {*words}:
        return None
    return next((name for name in (" ".join(words[:2]), words[0]) if name in LINTERS), None)


def only_reporting(call: Call) -> Call:
    """A linter's call, without what would change a file or has a meaning only in CI."""
    name = name_of(call)
    assert name is not None
    linter, arguments = LINTERS[name], list[str]()
    for word in [word for word in call.words if not word.startswith("+")][len(name.split()) :]:
        if re.match(r"\d?[<>]", word):
            break
        if placeholder := re.fullmatch(r"\{(?:pos)?args(?::(.*))?\}", word):
            arguments += filter(None, [placeholder[1]])
        elif not (_WRITES.fullmatch(word) or word in (*linter.writes, *linter.flags)):
            arguments.append(word.removesuffix(")") if "(" not in word else word)
    if any(_NOT_KNOWN.search(word) for word in arguments):
        arguments = list(linter.default)
    builds = linter is _TSC and {"-b", "--build"} & {*arguments}  # which must be its first option
    words = (*name.split(), *(() if builds else linter.flags), *arguments)
    variables = tuple(word for word in call.variables if "$" not in word)
    return replace(call, words=words, variables=variables)


def language_of(call: Call) -> str:
    """What is no single linter comes from a package.json."""
    return LINTERS[name].language if (name := name_of(call)) else "node"


def command_of(call: Call, files: RepoFiles) -> str:
    """From the top of the repository. gofmt exits 0 whatever it finds, but in its last releases."""
    line = _without_environments(call, files.under(call.folder))
    line = f"! {line} 2>&1 | grep ." if call.program == "gofmt" else line
    enter = f"cd {quoted(call.folder)} && " if call.folder != "." else ""
    return enter + call.before.replace("; ", " && ") + line


def _without_environments(call: Call, files: RepoFiles) -> str:
    program, *arguments = call.words
    if call.program == "flake8":  # its option replaces the setting, so that is repeated
        excluded = [".venv"]
        for path in ("setup.cfg", "tox.ini", ".flake8"):
            with suppress(BadInput):  # it then fails on the base, and is named
                for key in ("extend-exclude", "extend_exclude"):
                    listed = at(files.parsed(path, ini), "flake8", key) or ""
                    excluded += listed.replace(",", " ").split()
        option = shlex.quote(f"--extend-exclude={','.join(excluded)}")
        return replace(call, words=(program, option, *arguments)).line
    if call.program == "black" and (exclude := _black_option(arguments, files)):
        return replace(call, words=(program, shlex.quote(exclude), *arguments)).line
    if "." in arguments and (patterns := _FILES_IN_PLACE_OF_TOP.get(call.program)):
        arguments.remove(".")
        if call.program == "isort":
            arguments.append("--filter-files")  # or its `skip` would not apply to named files
        line = replace(call, words=(program, *arguments)).line
        return f"{listing_of(patterns)} | xargs -0r env {line}"
    return call.line


def _black_option(arguments: Sequence[str], files: RepoFiles) -> str | None:
    """Its setting `exclude` replaces the default. An option would replace a setting of its name."""
    used = {word.removeprefix("--").partition("=")[0] for word in arguments}
    with suppress(BadInput):
        settings = at(files.parsed("pyproject.toml"), "tool", "black")
        used |= {key.replace("_", "-") for key in strings(settings)}
    free = [name for name in ("force-exclude", "extend-exclude") if name not in used]
    return rf"--{free[0]}=/\.venv/" if "exclude" in used and free else None


def listing_of(patterns: Sequence[str]) -> str:
    """A command that prints the project's text files, new ones included, each ended by a NUL."""
    return "git grep -Ilz --untracked ''" + (f" -- {shlex.join(patterns)}" if patterns else "")


def linters_among(calls: Sequence[Call], left_out: list[str]) -> Iterator[Call]:
    """Any other call whose name sounds like a linter's is added to `left_out`."""
    for call in calls:
        if call.folder.startswith(("..", "/")) or "$" in call.folder:
            continue
        if name_of(call):
            yield only_reporting(call)
        elif _LOOKS_LIKE_ONE.search(call.program) and re.fullmatch(r"[\w.-]+", call.program):
            left_out.append(unknown(call.program, call.source))


def unknown(what: str, source: str) -> str:
    return f"{what} of {source}, which Retinue cannot set up; the check's `lint` takes any command"


def in_ci(files: RepoFiles, jobs: Sequence[Job], left_out: list[str]) -> Iterator[Call]:
    for job in jobs:
        for step in job.steps:
            run, action = step.run, step.uses.partition("@")[0]
            if name := _ACTIONS.get(action):
                given = step.inputs.get("args") or step.inputs.get("options", "")
                start = "ruff" if given.startswith(("check", "format")) else name
                run = f"{start} {given} {step.inputs.get('src', '.')}"
            elif re.search("lint", action):
                left_out.append(unknown(action, job.source))
            try:
                calls = calls_in(files, run, posixpath.normpath(step.folder), job.source)
                yield from linters_among(calls, left_out)
            except BadInput as error:
                left_out.append(f"the linters of a step of {job.source}: {error}")


def as_call(line: str, source: str) -> Call:
    return only_reporting(Call(tuple(map(shlex.quote, line.split())), source=source))
