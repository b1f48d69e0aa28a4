"""A package's `test` script, taken apart into linters and a runner that writes a JUnit report.

The linters run apart from the tests, so that one which fails on the base does not hide them.
"""

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from retinue.repo.detection.files import RepoFiles
from retinue.repo.detection.linters import name_of, only_reporting
from retinue.repo.detection.plan import Plan, Tests
from retinue.repo.detection.scripts import Call, calls_in, package_scripts

INSTALL_GLOBALLY = "npm install --global --prefix ~/.local --no-audit --no-fund"

_NEEDS_NETWORK = re.compile(r"\b(aud|audit|codecov|coveralls|snyk)\b")
_NEEDS_A_BROWSER = ("playwright", "cypress", "karma", "wdio")
_MORE_THAN_AND = re.compile(r"[|;<>(`]|(?<!&)&(?!&)|\$npm_|\b(export|source|make|sh|bash)\b")
_STARTS_A_RUNNER = ("nyc", "c8", "node", "tsx", "vitest", "jest", "mocha", "_mocha")
_TAKES_A_VALUE = re.compile(
    r"-[rtuRsgfnOj]|--(require|timeout|ui|reporter|slow|config|import|loader|file|extension"
    r"|ignore|exclude|node-option|retries|test-(concurrency|timeout|\w+-pattern))"
)
_JEST_SETTINGS = (
    "JEST_JUNIT_OUTPUT_FILE=junit.xml JEST_JUNIT_CLASSNAME={filepath} "
    "JEST_JUNIT_REPORT_TEST_SUITE_ERRORS=true"
)
_MOCHA_REPORTER_FILE = '"$HOME/.local/mocha-junit.cjs"'
# Mocha takes one reporter, and its JUnit reporter prints no failure.
_MOCHA_REPORTER = (
    'const {Dot, XUnit} = require(require.resolve("mocha", {paths: ["."]})).reporters; '
    "module.exports = class extends XUnit { constructor(runner, options) { "
    'super(runner, {reporterOptions: {output: "junit.xml"}}); new Dot(runner, options) } }'
)
# By runner: the options that make it print its failures and write junit.xml.
_REPORTERS = {
    "vitest": "--reporter=default --no-color --reporter=junit --outputFile.junit=junit.xml",
    "jest": '--reporters=default --reporters="$HOME/.local/lib/node_modules/jest-junit"',
    "mocha": f"--reporter {_MOCHA_REPORTER_FILE}",
    "--test": "--test-reporter=spec --test-reporter-destination=stdout "
    "--test-reporter=junit --test-reporter-destination=junit.xml",
}


def add_tests(plan: Plan, files: RepoFiles, folder: str, manager: str) -> None:
    """`files` are those of the package in `folder`."""
    scripts, name = package_scripts(files), "test"
    if _NEEDS_NETWORK.search(scripts.get("test", "")):
        name = next((each for each in ("tests-only", "test:unit", "unit") if each in scripts), name)
    if "no test specified" in scripts.get(name, "no test specified"):
        return
    every = calls_in(files, f"npm run {name}", source="package.json")
    if browser := next((call.program for call in every if call.program in _NEEDS_A_BROWSER), None):
        where = "" if folder == "." else f" of {folder}/"
        plan.left_out.append(f"the {browser} tests{where}, which need a browser")
    calls = [
        replace(call, launcher=plan.launcher)
        for call in every
        if runner_of(call) or not (call.program == browser or _NEEDS_NETWORK.search(call.line))
    ]
    start = "export CI=true; "  # many runners otherwise wait for changes
    if folder != ".":
        start += 'export PATH="$PWD/node_modules/.bin:$PATH"; '
    # What the install built from the base would be tested in place of the patch.
    if re.search(r"\b(build|tsc|tsup|rollup|babel)\b", scripts.get("prepare", "")):
        start += f"{manager} run prepare && "
    if any(map(runner_of, calls)) and _is_plain(scripts, name, calls):
        _add_in_parts(plan, calls, start, folder)
    elif not browser and any(call.program not in ("echo", "true", "exit") for call in calls):
        command = f"{manager} run {name}"
        if manager == "npm" and _NEEDS_NETWORK.search(scripts.get(f"post{name}", "")):
            start += f"npm run pre{name} && " if f"pre{name}" in scripts else ""
            command += " --ignore-scripts"
        plan.tests.append(Tests(start + command, folder=folder))


def runner_of(call: Call) -> str | None:
    """The call's key in `_REPORTERS`, if it has one."""
    names = _names(call) if call.program in _STARTS_A_RUNNER else []
    return next((name for name in names if name in _REPORTERS), None)


def _names(call: Call) -> list[str]:
    return [re.sub(r"^_|\.c?js$", "", posixpath.basename(word)) for word in call.words]


def _is_plain(scripts: dict[str, str], name: str, calls: Sequence[Call]) -> bool:
    """Whether the calls, joined by `&&`, do all that their scripts do."""
    used, waiting = {}, [name]
    while waiting:
        if (each := waiting.pop()) in scripts and each not in used:
            used[each] = re.sub(r"""'[^']*'|"[^"]*\"""", "", scripts[each])
            waiting += [f"pre{each}", f"post{each}", *used[each].split()]
    has_more = any(map(_MORE_THAN_AND.search, used.values()))
    return not has_more and all(call.folder == "." for call in calls)


def _add_in_parts(plan: Plan, calls: Sequence[Call], start: str, folder: str) -> None:
    """The last runner writes the report. What comes after it is checked as a linter is."""
    last = max(number for number, call in enumerate(calls) if runner_of(call))
    before, after = calls[:last], calls[last + 1 :]
    lint = [only_reporting(call) for call in before if _only_checks(call)]
    if all(map(_only_checks, after[:-1])) and all(map(name_of, after[-1:])):
        lint += map(only_reporting, after)
    else:  # one may build what the next reads
        lines = [(only_reporting(call) if _only_checks(call) else call).line for call in after]
        lint.append(Call((" && ".join(lines),), source="package.json"))
    plan.lint += [replace(call, folder=folder) for call in lint]
    start += "".join(f"{call.line} && " for call in before if not _only_checks(call))
    for_all, for_files = _with_report(plan, calls[last])
    plan.tests.append(Tests(start + for_all, "junit.xml", start + for_files, folder))


def _only_checks(call: Call) -> bool:
    builds = call.program in ("tsc", "tsgo") and "--noEmit" not in call.words
    return name_of(call) is not None and not builds


def _with_report(plan: Plan, call: Call) -> tuple[str, str]:
    """The commands for all tests and for some files."""
    runner = runner_of(call)
    assert runner is not None
    split = _names(call).index(runner) + 1
    program, reporters = replace(call, words=call.words[:split]).line, _REPORTERS[runner]
    arguments = [word for word in call.words[split:] if not word.startswith("--watch")]
    if runner == "vitest":  # whose arguments only select among the files of its settings
        arguments = [word for word in arguments if word not in ("run", "watch")]
        command = " ".join([program, "run", *arguments, reporters])
        return command, f"{command} {{files}}"
    if runner == "jest":
        plan.run_for_tests.append(f"{INSTALL_GLOBALLY} jest-junit@16")
        command = " ".join([_JEST_SETTINGS, program, *arguments, reporters])
        return command, f"{command} --runTestsByPath {{files}}"
    if runner == "mocha":
        write = f"echo {shlex.quote(_MOCHA_REPORTER)} > {_MOCHA_REPORTER_FILE}"
        plan.run_for_tests.append(f"mkdir -p ~/.local && {write}")
    options, paths = list[str](), list[str]()
    for word, before in zip(arguments, ["", *arguments], strict=False):
        is_value = _TAKES_A_VALUE.fullmatch(before)
        if "--test-reporter" not in word and not re.fullmatch("--test-reporter[^=]*", before):
            (options if word.startswith("-") or is_value else paths).append(word)
    command = " ".join([program, *options, reporters])
    return " ".join([command, *paths]), f"{command} {{files}}"
