"""The hooks of .pre-commit-config.yaml, as commands that need no network and change no file.

pre-commit itself is not used: it clones each hook, and many hooks rewrite what they check.
"""

import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from retinue.core.errors import BadInput
from retinue.core.json_values import at, items
from retinue.repo.detection.files import RepoFiles, strings, texts, yaml_data
from retinue.repo.detection.linters import (
    LINTERS,
    linters_among,
    listing_of,
    name_of,
    only_reporting,
    unknown,
)
from retinue.repo.detection.scripts import Call, calls_in

FILE = ".pre-commit-config.yaml"
ENVIRONMENT = "~/.linters"  # apart from the project's own, as pre-commit keeps them

_PYTHON = ("*.py", "*.pyi")
_NAMES = {"ruff": "ruff check", "black-jupyter": "black"} | {
    name.replace(" ", "-"): name for name, linter in LINTERS.items() if linter.language == "python"
}
_FILES_OF = {"codespell": (), "typos": (), "yamllint": ("*.yml", "*.yaml"), "doc8": ("*.rst",)}
_FINDS_ITS_FILES = ("ruff check", "ruff format", "black")
_DEFAULT_ARGS = {"mypy": ["--ignore-missing-imports", "--scripts-are-modules"]}
# Of the package pre-commit-hooks: the program, and its files.
_BASIC = {
    "check-ast": ("check-ast", _PYTHON),
    "debug-statements": ("debug-statement-hook", _PYTHON),
    "check-json": ("check-json", ("*.json",)),
    "check-toml": ("check-toml", ("*.toml",)),
    "check-yaml": ("check-yaml", ("*.yml", "*.yaml")),
}
# In place of the hooks that have no way to only report. Each prints the faults that it finds.
_SEARCHES = {
    "trailing-whitespace": "grep -nHE '[[:blank:]]+$'",
    "end-of-file-fixer": """sh -c 'for f; do [ -z "$(tail -c1 "$f")" ] || """
    """echo "$f: no newline at its end"; done' sh""",
}
_COVERED = ("check-merge-conflict", "check-added-large-files", "mixed-line-ending")  # by any check
_TYPES = {"python": "*.py", "pyi": "*.pyi", "markdown": "*.md", "yaml": "*.y*ml", "ts": "*.ts"}
_TYPES |= {name: f"*.{name}" for name in ("rst", "json", "toml", "jsx", "tsx")}
_TYPES |= {"javascript": "*.js", "jupyter": "*.ipynb"}


@dataclass
class Hooks:
    """What the hooks come to."""

    commands: list[str] = field(default_factory=list)  # of hooks with packages of their own
    names: set[str] = field(default_factory=set)  # the linters among them
    packages: dict[str, list[str]] = field(default_factory=dict)  # pip's arguments, by package
    calls: list[Call] = field(default_factory=list)  # of hooks that run the project's programs
    left_out: list[str] = field(default_factory=list)


def read_hooks(files: RepoFiles) -> Hooks:
    hooks, others = Hooks(), list[str]()
    try:
        config = files.parsed(FILE, yaml_data)
    except BadInput as error:
        return Hooks(left_out=[f"the pre-commit hooks: {error}"])
    for repo in items(at(config, "repos")):
        for hook in items(at(repo, "hooks")):
            name = texts(hook).get("id", "")
            stages = strings(at(hook, "stages") or at(config, "default_stages")) or ["commit"]
            if at(repo, "repo") == "meta" or name in _COVERED:
                continue
            if {"commit", "pre-commit", "push", "pre-push"} & {*stages}:
                others += [] if _add(hooks, files, config, repo, hook) else [name]
    if others:
        hooks.left_out.append(unknown(f"the hooks {', '.join(dict.fromkeys(others))}", FILE))
    return hooks


def _add(hooks: Hooks, files: RepoFiles, config: Any, repo: Any, hook: Any) -> bool:
    """Whether the hook is one that can be run."""
    hook_id, origin = texts(hook).get("id", ""), texts(repo).get("repo", "").rpartition("/")[2]
    given = [shlex.quote(str(each)) for each in items(at(hook, "args")) if type(each) in (str, int)]
    if entry := texts(hook).get("entry"):
        calls = calls_in(files, " ".join([entry, *given]), source=FILE)
        found = [_on_all_files(call, hook) for call in linters_among(calls, [])]
        hooks.calls += found
        return bool(found)
    if hook_id in _SEARCHES:
        markdown = (":!*.md",) if "markdown" in " ".join(given) else ()
        listing = _listing(config, hook, markdown)
        hooks.commands.append(f"! {listing} {_SEARCHES[hook_id]} | grep .")
        return True
    if hook_id in _BASIC:
        package, (program, patterns) = "pre-commit-hooks", _BASIC[hook_id]
        words, walks = (program, *given), False
    elif (name := _NAMES.get(hook_id)) and name.split()[0] in origin.lower():
        package, patterns = name.split()[0], _FILES_OF.get(name, _PYTHON)
        arguments = given if "args" in hook else [*_DEFAULT_ARGS.get(name, ())]
        if package in ("ruff", "typos") and "--force-exclude" not in arguments:
            arguments.append("--force-exclude")
        words = only_reporting(Call((*name.split(), *arguments))).words
        walks = name in _FINDS_ITS_FILES
        hooks.names.add(name)
    else:
        return False
    wanted = hooks.packages.setdefault(package, [package + _version(files, repo)])
    wanted += [each for each in strings(at(hook, "additional_dependencies")) if each not in wanted]
    line = f"{ENVIRONMENT}/bin/{' '.join(words)}"
    filters = any(at(part, key) for part in (config, hook) for key in ("files", "exclude"))
    if at(hook, "pass_filenames") is False or (walks and not filters):
        hooks.commands.append(line + " ." * (at(hook, "pass_filenames") is not False))
    else:
        hooks.commands.append(f"{_listing(config, hook, patterns)} {line}")
    return True


def _on_all_files(call: Call, hook: Any) -> Call:
    """A hook's own command is given the changed files, unless it says otherwise."""
    name = name_of(call)
    assert name is not None
    has_paths = any(not word.startswith("-") for word in call.words[len(name.split()) :])
    more = () if has_paths or at(hook, "pass_filenames") is False else LINTERS[name].default
    return Call((*call.words, *more), call.folder, call.source, call.variables, call.needs)


def _version(files: RepoFiles, repo: Any) -> str:
    """`pre-commit autoupdate --freeze` writes a commit, with its tag in a comment."""
    rev = texts(repo).get("rev", "")
    tag = re.search(rf"{re.escape(rev)}\W*#\s*(?:frozen:\s*)?(\S+)", files.text(FILE))
    version = re.fullmatch(r"v?(\d+(?:\.\d+)+)", tag[1] if tag and len(rev) >= 40 else rev)
    return f"=={version[1]}" if version else ""


def _listing(config: Any, hook: Any, patterns: tuple[str, ...]) -> str:
    """The start of a pipeline that gives a program the hook's text files, new ones included."""
    types = strings(at(hook, "types_or")) or strings(at(hook, "types"))
    if types and all(each in _TYPES for each in types):
        patterns = tuple(_TYPES[each] for each in types)
    steps = [listing_of(patterns)]
    for part in (config, hook):
        for key, flags in (("files", "-zP"), ("exclude", "-zvP")):
            if pattern := texts(part).get(key, "").strip():
                if pattern.startswith("(?x)"):  # grep would read each line as a pattern
                    pattern = re.sub(r"(?<!\\)#.*|(?<!\\)\s+", "", pattern[4:])
                steps.append(f"grep {flags} -e {shlex.quote(pattern)}")
    return " | ".join([*steps, "xargs -0r"])
