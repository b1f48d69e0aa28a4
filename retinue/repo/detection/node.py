"""Node projects: npm, pnpm and Yarn."""

import json
import re
from typing import Any

from retinue.repo.detection.files import RepoFiles, at
from retinue.repo.detection.plan import Plan, Reporting
from retinue.repo.detection.versions import Version, pinned_version

_MAJORS = (24, 22, 20, 18, 26, 16)  # in order of preference
_PNPM_FOR_LOCKFILE = {"5": "7", "6": "8"}
_GLOBAL = "npm install --global --prefix ~/.local --no-audit --no-fund"
_INPUTS = (
    *("package.json", "/package-lock.json", "/npm-shrinkwrap.json", "/pnpm-lock.yaml", "/.npmrc"),
    *("/pnpm-workspace.yaml", "/yarn.lock", "/.yarnrc.yml", "/patches/"),
)
_TESTS = ("test/", "tests/", "__tests__/", "spec/", "*.test.*", "*.spec.*", "/test.*js")
_TEST_CONFIG = ("jest.config.*", "vitest.config.*", ".mocharc*", "__snapshots__/")
_NEEDS_NETWORK = re.compile(r"\b(aud|audit|codecov|coveralls|snyk)\b")


def plan_node(files: RepoFiles) -> Plan | None:
    package = files.parsed("package.json", json.loads)
    if package is None:
        return None
    version = _version(files, package)
    plan = Plan(tools=[f"nodejs={version.number}"], path=["node_modules/.bin"])
    plan.inputs = files.present(*_INPUTS)
    manager = _add_install(plan, files, package)
    plan.guesses += [f"Node {version.number}, from {version.source}", f"installed with {manager}"]
    _add_tests(plan, at(package, "scripts"), manager)
    plan.tests, plan.test_config = files.present(*_TESTS), files.present(*_TEST_CONFIG)
    return plan


def _version(files: RepoFiles, package: Any) -> Version:
    if pinned := pinned_version(files, "node"):
        return Version(pinned.number.partition(".")[0], pinned.source)
    wanted = at(package, "volta", "node") or at(package, "engines", "node")
    for major in _MAJORS if isinstance(wanted, str) else ():
        if any(_allows(choice, major) for choice in wanted.split("||")):
            return Version(str(major), f"the project's requirement {wanted}")
    return Version(str(_MAJORS[0]), "Retinue's default")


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
    """Each falls back from the lock file, which a worker with no network cannot update."""
    declared = re.match(r"(npm|pnpm|yarn)@(\d[\d.]*)", str(at(package, "packageManager")))
    manager, version = declared.groups() if declared else (None, None)
    if manager == "pnpm" or (not manager and files.has("/pnpm-lock.yaml", "/pnpm-workspace.yaml")):
        lockfile = re.search(r"lockfileVersion: '?(\d)", files.text("pnpm-lock.yaml"))
        version = version or _PNPM_FOR_LOCKFILE.get(lockfile[1] if lockfile else "", "10")
        plan.run = [f"{_GLOBAL} pnpm@{version}", "pnpm install --no-frozen-lockfile"]
        return "pnpm"
    if manager == "yarn" or (not manager and files.has("/yarn.lock")):
        version = version or ("4" if "__metadata:" in files.text("yarn.lock") else "1")
        name = "yarn" if version.partition(".")[0] == "1" else "@yarnpkg/cli-dist"
        plan.run = [f"{_GLOBAL} {name}@{version}", "yarn install"]
        return "yarn"
    install = "npm install --no-audit --no-fund"
    locked = files.has("/package-lock.json", "/npm-shrinkwrap.json")
    plan.run = [
        f"npm ci --no-audit --no-fund || {install}" if locked else f"{install} --no-package-lock"
    ]
    return "npm"


def _add_tests(plan: Plan, scripts: Any, manager: str) -> None:
    def text(name: str) -> str:
        return script if isinstance(script := at(scripts, name), str) else ""

    name = "test"
    if _NEEDS_NETWORK.search(" ".join(map(text, ("pretest", "test", "posttest")))):
        name = next((each for each in ("tests-only", "test:unit", "unit") if text(each)), name)
    # Arguments reach the runner only from the script that starts it.
    inner = re.fullmatch(r"(?:npm|pnpm|yarn) run ([\w:.-]+)", text(name).strip())
    if inner and text(inner[1]) and not text(f"pre{name}"):
        name = inner[1]
    if not text(name) or "no test specified" in text(name):
        return
    plan.command = f"CI=true {manager} run {name}"  # many runners otherwise wait for changes
    if manager == "npm" and _NEEDS_NETWORK.search(text(f"post{name}")):
        before = f"npm run pre{name} && " if text(f"pre{name}") else ""
        plan.command = f"{before}{plan.command} --ignore-scripts"
    with_arguments = f"{plan.command} --" if manager == "npm" else plan.command
    runner = re.split(r"&&|;|\|", text(name))[-1]
    if re.search(r"(^|\s)vitest(\s|$)", runner):
        reporters = "--reporter=default --reporter=junit --outputFile.junit=junit.xml"
        plan.reporting = Reporting(f"{with_arguments} {reporters}", "junit.xml")
    elif re.search(r"(^|[\s/])jest(\.js)?(\s|$)", runner):
        settings = (
            "JEST_JUNIT_OUTPUT_FILE=junit.xml JEST_JUNIT_CLASSNAME={filepath} "
            "JEST_JUNIT_REPORT_TEST_SUITE_ERRORS=true CI=true"
        )
        reporters = '--reporters=default --reporters="$HOME/.local/lib/node_modules/jest-junit"'
        command = f"{with_arguments.replace('CI=true', settings)} {reporters}"
        plan.reporting = Reporting(command, "junit.xml", run=(f"{_GLOBAL} jest-junit@16",))
