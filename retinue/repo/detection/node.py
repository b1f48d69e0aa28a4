"""Node projects: npm, pnpm, Yarn and Bun."""

import json
import posixpath
import re
from collections.abc import Sequence
from typing import Any

from retinue.core.json_values import at
from retinue.repo.detection.files import RepoFiles, members, texts, yaml_data
from retinue.repo.detection.linters import linters_among, name_of
from retinue.repo.detection.node_tests import INSTALL_GLOBALLY, add_tests, runner_of
from retinue.repo.detection.plan import Plan, Runtime
from retinue.repo.detection.scripts import calls_in, package_scripts
from retinue.repo.detection.versions import Version, pinned_version, set_runtime

_MAJORS = ("24", "22", "20", "18", "26", "16")  # in order of preference
_PNPM_FOR_LOCKFILE = {"5": "7", "6": "8"}
_INPUTS = (
    *("package.json", "/package-lock.json", "/npm-shrinkwrap.json", "/pnpm-lock.yaml", "/.npmrc"),
    *("/pnpm-workspace.yaml", "/yarn.lock", "/.yarnrc.yml", "/patches/", "/bun.lock*"),
)
_TESTS = ("test/", "tests/", "__tests__/", "spec/", "*.test.*", "*.spec.*", "/test.*js")
_LINT_SCRIPT = re.compile(
    r"((test|check)[:-])?(lint|eslint|prettier|format|fmt|types?|tsc|type-?check|check)([:-].*)?"
)
_RUNS_MEMBERS = re.compile(r"\b(lerna|turbo|nx|workspaces?)\b| (-r|-ws|--recursive|--filter)\b")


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
    elif not passes_on and not any(runner_of(call) in ("vitest", "jest") for call in top_calls):
        folders += plan.covers
    for folder in folders:
        add_tests(plan, files.under(folder), folder, manager)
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
            [f"{INSTALL_GLOBALLY} bun@{version or 1}", f"bun install{again}"],
            copied,
        )
        return "bun"
    if manager == "pnpm" or (not manager and files.has("/pnpm-lock.yaml", "/pnpm-workspace.yaml")):
        lockfile = re.search(r"lockfileVersion: '?(\d)", files.text("pnpm-lock.yaml"))
        version = version or _PNPM_FOR_LOCKFILE.get(lockfile[1] if lockfile else "", "10")
        plan.run = [
            f"{INSTALL_GLOBALLY} pnpm@{version}",
            f"pnpm install --no-frozen-lockfile{again}",
        ]
        plan.outer_inputs = copied
        return "pnpm"
    if manager == "yarn" or (not manager and files.has("/yarn.lock")):
        version = version or ("4" if "__metadata:" in files.text("yarn.lock") else "1")
        plan.outer_inputs = copied
        if version.partition(".")[0] == "1":
            plan.run = [f"{INSTALL_GLOBALLY} yarn@{version}", f"yarn install{again}"]
        else:  # it does not repeat a download that a proxy failed, and may keep no node_modules
            plan.run = [f"{INSTALL_GLOBALLY} @yarnpkg/cli-dist@{version}"]
            plan.run.append("yarn install || yarn install")
            plan.launcher = ("yarn", "exec")
        return "yarn"
    install = "npm install --no-audit --no-fund"
    if files.has("/package-lock.json", "/npm-shrinkwrap.json"):
        plan.run = [f"npm ci --no-audit --no-fund || {install}"]
    else:
        plan.run = [plan.as_of(files.released_before(), f"{install} --no-package-lock", "--before")]
    return "npm"


def _add_linters(plan: Plan, files: RepoFiles, folders: Sequence[str]) -> None:
    """Those of the scripts with the usual names. A tool of the top also serves its members."""
    for folder in folders:
        named = {name_of(call) for call in plan.lint if call.folder in (".", folder)}
        for name in package_scripts(files.under(folder)):
            if _LINT_SCRIPT.fullmatch(name) and not re.search("fix|write|watch|staged", name):
                calls = calls_in(files, f"npm run {name}", folder, "package.json")
                found = linters_among(calls, plan.left_out)
                plan.lint += [call for call in found if name_of(call) not in named]
