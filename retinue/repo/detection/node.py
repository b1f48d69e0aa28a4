"""Node projects: npm, pnpm, Yarn and Bun."""

import json
import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from retinue.repo.detection.files import RepoFiles, at, members, texts, yaml_data
from retinue.repo.detection.linters import linters_among, name_of, only_reporting
from retinue.repo.detection.plan import Plan, Runtime, Tests
from retinue.repo.detection.scripts import Call, calls_in, package_scripts
from retinue.repo.detection.versions import Version, pinned_version, set_runtime

_MAJORS = ("24", "22", "20", "18", "26", "16")  # in order of preference
_PNPM_FOR_LOCKFILE = {"5": "7", "6": "8"}
_GLOBAL = "npm install --global --prefix ~/.local --no-audit --no-fund"
_INPUTS = (
    *("package.json", "/package-lock.json", "/npm-shrinkwrap.json", "/pnpm-lock.yaml", "/.npmrc"),
    *("/pnpm-workspace.yaml", "/yarn.lock", "/.yarnrc.yml", "/patches/", "/bun.lock*"),
)
_TESTS = ("test/", "tests/", "__tests__/", "spec/", "*.test.*", "*.spec.*", "/test.*js")
_NEEDS_NETWORK = re.compile(r"\b(aud|audit|codecov|coveralls|snyk)\b")
_NEEDS_A_BROWSER = ("playwright", "cypress", "karma", "wdio")
_LINT_SCRIPT = re.compile(
    r"((test|check)[:-])?(lint|eslint|prettier|format|fmt|types?|tsc|type-?check|check)([:-].*)?"
)
_RUNS_MEMBERS = re.compile(r"\b(lerna|turbo|nx|workspaces?)\b| (-r|-ws|--recursive|--filter)\b")
_COVERAGE = ("nyc", "c8")
_MOCHA_VALUE = re.compile(
    r"-[rtuRsgfnOj]|--(require|timeout|ui|reporter|slow|config|import|loader|file|extension|ignore|exclude|node-option|retries)"
)
_MOCHA_REPORTER_FILE = "$HOME/.local/mocha-junit.cjs"
# Mocha takes one reporter, and its JUnit reporter prints no failure.
_MOCHA_REPORTER = (
    'const {Dot, XUnit} = require(require.resolve("mocha", {paths: ["."]})).reporters; '
    "module.exports = class extends XUnit { constructor(runner, options) { "
    'super(runner, {reporterOptions: {output: "junit.xml"}}); new Dot(runner, options) } }'
)


def plan_node(files: RepoFiles) -> Plan | None:
    package = files.parsed("package.json", json.loads)
    if package is None:
        return None
    plan = Plan(path=["node_modules/.bin"], inputs=files.present(*_INPUTS))
    _set_version(plan, files, package)
    manager = _add_install(plan, files, package)
    plan.guesses.append(f"installed with {manager}")
    plan.test_paths, plan.covers = files.present(*_TESTS), _members(files, package)
    scripts = package_scripts(files)
    top_calls = calls_in(files, scripts.get("test", ""))
    passes_on = any(_RUNS_MEMBERS.search(call.line) for call in top_calls)
    # A task runner, or a step before the members' tests, may build what those import.
    builds = "pretest" in scripts or any(call.program in ("turbo", "nx") for call in top_calls)
    folders = ["."]
    if plan.covers and (not top_calls or (passes_on and not builds)):
        folders = plan.covers
    elif not passes_on and not any(_runner(call) in ("vitest", "jest") for call in top_calls):
        folders += plan.covers
    for folder in folders:
        _add_tests(plan, files.under(folder), folder, manager)
    _add_linters(plan, files, [".", *plan.covers])
    return plan


def _members(files: RepoFiles, package: Any) -> list[str]:
    listed = at(package, "workspaces", "packages") or at(package, "workspaces")
    listed = at(files.parsed("pnpm-workspace.yaml", yaml_data), "packages") or listed
    return [each for each in members(files, listed) if f"{each}/package.json" in files.texts]


def _set_version(plan: Plan, files: RepoFiles, package: Any) -> None:
    pinned = pinned_version(files, "node")
    pinned = pinned and Version(pinned.number.partition(".")[0], pinned.source)
    wanted = texts(at(package, "volta")).get("node") or texts(at(package, "engines")).get("node")
    choices = wanted.split("||") if wanted else ()
    allowed = [each for each in _MAJORS if any(_allows(choice, int(each)) for choice in choices)]
    set_runtime(
        plan, Runtime("Node", "nodejs", _MAJORS, "Retinue's default"), pinned, wanted, allowed
    )


def _allows(choice: str, major: int) -> bool:
    """Whether some release of `major` is in a semver range that has no `||`."""
    choice = re.sub(r"(\S+) - (\S+)", r">=\1 <=\2", choice)
    for operator, digits, rest in re.findall(r"([<>]?=?)[\s^~v]*(\d+)([\w.*-]*)", choice):
        bound, partial = int(digits), bool(re.search("[1-9]", rest))
        allowed = {
            ">=": major >= bound,
            ">": major > bound or (major == bound and bool(rest)),
            "<=": major <= bound,
            "<": major < bound or (major == bound and partial),
        }
        if not allowed.get(operator, major == bound):
            return False
    return True


def _add_install(plan: Plan, files: RepoFiles, package: Any) -> str:
    """Each falls back from the lock file, which a patch may not have updated."""
    declared = re.match(r"(npm|pnpm|yarn|bun)@(\d[\d.]*)", str(at(package, "packageManager")))
    manager, version = declared.groups() if declared else (None, None)
    listed = texts(at(package, "dependencies")) | texts(at(package, "devDependencies"))
    # pnpm and Yarn copy such a folder, where npm links it.
    copied = [
        posixpath.normpath(f"{files.folder}/{text[5:]}")
        for text in listed.values()
        if text.startswith("file:")
    ]
    again = " --force" if copied else ""
    if manager == "bun" or (not manager and files.has("/bun.lock*")):
        plan.run, plan.outer_inputs = (
            [f"{_GLOBAL} bun@{version or 1}", f"bun install{again}"],
            copied,
        )
        return "bun"
    if manager == "pnpm" or (not manager and files.has("/pnpm-lock.yaml", "/pnpm-workspace.yaml")):
        lockfile = re.search(r"lockfileVersion: '?(\d)", files.text("pnpm-lock.yaml"))
        version = version or _PNPM_FOR_LOCKFILE.get(lockfile[1] if lockfile else "", "10")
        plan.run = [f"{_GLOBAL} pnpm@{version}", f"pnpm install --no-frozen-lockfile{again}"]
        plan.outer_inputs = copied
        return "pnpm"
    if manager == "yarn" or (not manager and files.has("/yarn.lock")):
        version = version or ("4" if "__metadata:" in files.text("yarn.lock") else "1")
        name = "yarn" if version.partition(".")[0] == "1" else "@yarnpkg/cli-dist"
        plan.run = [f"{_GLOBAL} {name}@{version}", f"yarn install{again * (name == 'yarn')}"]
        plan.outer_inputs = copied
        return "yarn"
    install = "npm install --no-audit --no-fund"
    if files.has("/package-lock.json", "/npm-shrinkwrap.json"):
        plan.run = [f"npm ci --no-audit --no-fund || {install}"]
    else:
        plan.run = [plan.as_of(files.released_before(), f"{install} --no-package-lock", "--before")]
    return "npm"


def _add_tests(plan: Plan, files: RepoFiles, folder: str, manager: str) -> None:
    """The linters of a test script run apart, so that one which fails does not hide the tests."""
    scripts = package_scripts(files)
    name = "test"
    if _NEEDS_NETWORK.search(scripts.get("test", "")):
        name = next((each for each in ("tests-only", "test:unit", "unit") if each in scripts), name)
    if "no test specified" in scripts.get(name, "no test specified"):
        return
    calls = calls_in(files, f"npm run {name}", source="package.json")
    calls = [call for call in calls if not _NEEDS_NETWORK.search(call.line)]
    if all(call.program in ("echo", "true", "exit") for call in calls):
        return
    if browser := next((call.program for call in calls if call.program in _NEEDS_A_BROWSER), None):
        where = "" if folder == "." else f" of {folder}/"
        plan.left_out.append(f"the {browser} tests{where}, which need a browser")
        calls = [call for call in calls if call.program not in _NEEDS_A_BROWSER]
    last = max((n for n, call in enumerate(calls) if _runner(call)), default=None)
    start = "export CI=true; "  # many runners otherwise wait for changes
    if folder != ".":
        start += 'export PATH="$PWD/node_modules/.bin:$PATH"; '
    # What the install built from the base would be tested in place of the patch.
    if re.search(r"\b(build|tsc|tsup|rollup|babel)\b", scripts.get("prepare", "")):
        start += f"{manager} run prepare && "
    if last is None or not _is_plain(scripts, name, calls):
        if not browser:
            skips = manager == "npm" and _NEEDS_NETWORK.search(scripts.get(f"post{name}", ""))
            start += f"npm run pre{name} && " if skips and f"pre{name}" in scripts else ""
            command = f"{start}{manager} run {name}{' --ignore-scripts' * bool(skips)}"
            plan.tests.append(Tests(command, folder=folder))
        return
    before = [call for call in calls[:last] if not name_of(call) or _builds(call)]
    plan.lint += [
        replace(only_reporting(call), folder=folder) for call in calls[:last] if call not in before
    ]
    if after := calls[last + 1 :]:
        if all(map(name_of, after)) and not any(map(_builds, after[:-1])):
            plan.lint += [replace(only_reporting(call), folder=folder) for call in after]
        elif any(map(name_of, after)):  # some build what the others read
            words = " && ".join(call.line for call in after).split(" ")
            plan.lint.append(Call(tuple(words), folder, "package.json"))
    start += "".join(f"{call.line} && " for call in before)
    command, files_command = _with_report(plan, calls[last])
    plan.tests.append(Tests(start + command, "junit.xml", start + files_command, folder))


def _is_plain(scripts: dict[str, str], name: str, calls: Sequence[Call]) -> bool:
    """Whether the calls, joined by `&&`, do all that their scripts do."""
    used, waiting = {}, [name, f"pre{name}"]
    while waiting:
        if (each := waiting.pop()) in scripts and each not in used:
            used[each] = scripts[each]
            waiting += re.findall(r"(?:npm|yarn|bun)(?: run)?(?: -\S+)* ([\w:.-]+)", scripts[each])
    unquoted = re.sub(r"""'[^']*'|"[^"]*\"""", "", " ".join(used.values()))
    has_more = re.search(r"[|;<>(`]|(?<!&)&(?!&)|\$npm_|\b(export|source)\b", unquoted)
    return not has_more and all(call.folder == "." for call in calls)


def _builds(call: Call) -> bool:
    return call.program in ("tsc", "tsgo") and "--noEmit" not in call.words


def _runner(call: Call) -> str | None:
    """The test runner that a call starts, if it is one that can write a JUnit report."""
    names = [re.sub(r"^_|\.c?js$", "", posixpath.basename(word)) for word in call.words]
    if call.program not in (*_COVERAGE, "node", "tsx", "vitest", "jest", "mocha", "_mocha"):
        return None
    runners = (name for name in names if name in ("vitest", "jest", "mocha", "--test"))
    return next(runners, None)


def _with_report(plan: Plan, call: Call) -> tuple[str, str]:
    """The commands for all tests and for some files."""
    runner, words = _runner(call), list(call.words)
    assert runner is not None
    start = next(n for n, word in enumerate(words) if runner in posixpath.basename(word)) + 1
    first = [*call.variables, *words[:start]]
    arguments = [word for word in words[start:] if not word.startswith("--watch")]
    if runner == "vitest":
        flags = ["--reporter=default --no-color --reporter=junit --outputFile.junit=junit.xml"]
        first += ["run"]
        arguments = [word for word in arguments if word not in ("run", "watch")]
        # Its arguments only select among the files of its settings, so more of them do no harm.
        return " ".join([*first, *arguments, *flags]), " ".join(
            [*first, *arguments, *flags, "{files}"]
        )
    if runner == "jest":
        first[:0] = ["JEST_JUNIT_OUTPUT_FILE=junit.xml", "JEST_JUNIT_CLASSNAME={filepath}"]
        first[:0] = ["JEST_JUNIT_REPORT_TEST_SUITE_ERRORS=true"]
        flags = ["--reporters=default", '--reporters="$HOME/.local/lib/node_modules/jest-junit"']
        plan.run_for_tests.append(f"{_GLOBAL} jest-junit@16")
        command = " ".join([*first, *arguments, *flags])
        return command, f"{command} --runTestsByPath {{files}}"
    previous = ["", *arguments]
    options = [
        word
        for word, before in zip(arguments, previous, strict=False)
        if word.startswith("-")
        or _MOCHA_VALUE.fullmatch(before)
        or (before.startswith("--test-") and "=" not in before)
    ]
    if runner == "mocha":
        flags = ["--reporter", f'"{_MOCHA_REPORTER_FILE}"']
        write = f'echo {shlex.quote(_MOCHA_REPORTER)} > "{_MOCHA_REPORTER_FILE}"'
        plan.run_for_tests.append(f"mkdir -p ~/.local && {write}")
        return " ".join([*first, *arguments, *flags]), " ".join(
            [*first, *options, *flags, "{files}"]
        )
    reporters = {"spec": "stdout", "junit": "junit.xml"}
    for name, place in reporters.items():
        first += [f"--test-reporter={name}", f"--test-reporter-destination={place}"]
    own = re.compile(r" --test-reporter(-destination)?[= ]\S+")
    rest, only_options = (
        own.sub("", "".join(f" {w}" for w in each)) for each in (arguments, options)
    )
    return " ".join(first) + rest, " ".join(first) + only_options + " {files}"


def _add_linters(plan: Plan, files: RepoFiles, folders: Sequence[str]) -> None:
    """Those of the scripts with the usual names. A tool of the top also serves its members."""
    for folder in folders:
        named = {name_of(call) for call in plan.lint if call.folder in (".", folder)}
        for name in package_scripts(files.under(folder)):
            if _LINT_SCRIPT.fullmatch(name) and not re.search("fix|write|watch|staged", name):
                calls = calls_in(files, f"npm run {name}", folder, "package.json")
                found = linters_among(calls, plan.left_out)
                plan.lint += [call for call in found if name_of(call) not in named]
