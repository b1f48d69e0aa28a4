"""`retinue init --repo`: a graph for a repository, from what its files say."""

import io
import os
import shlex
import sys
import textwrap
from importlib.resources import files
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from retinue.cli.render import output
from retinue.cli.starter import refuse_existing, write_new
from retinue.core.errors import BadInput
from retinue.core.graph.models.model import Model
from retinue.core.graph.models.workspace import Workspace
from retinue.core.graph.rules import parse_graph
from retinue.core.records.text import one_line
from retinue.host.config.settings import Settings
from retinue.models.defaults import DEFAULT_MODELS, usable_defaults
from retinue.repo.detection import Detected, detect
from retinue.repo.workspaces.sources import is_path

_CHECK_HINTS = """\
# onBase: fail    # stop before any model call unless the check fails on the base
# newTests: [{}]    # the patch must add a test that fails without it
"""
_JUNIT_HINT = "# mayFail: base    # tolerate the tests that already fail\n"


async def init_for_repo(
    settings: Settings,
    folder: Path,
    repo: str,
    check: str | None,
    install: str | None,
    as_json: bool,
) -> None:
    target = folder / "graph.yaml"
    refuse_existing([target])
    workspace = Workspace.model_construct(repo=repo)
    found = await detect(workspace, check=check, install=install)
    if found.check is None:
        check, install = _ask(found, install, interactive=sys.stdin.isatty() and not as_json)
        found = await detect(workspace, check=check, install=install)
    assert found.check is not None
    usable = usable_defaults(settings.providers)
    model = usable[0] if usable else Model(provider="openai", default=DEFAULT_MODELS["openai"])
    text = graph_text(found, _seen_from(folder, repo), model)
    parse_graph(YAML(typ="safe").load(text))
    write_new(target, text)
    if as_json:
        return output.print_json({"graph": target, "guesses": found.guesses})
    key = "" if usable else " (no API key is set yet)"
    return output.print_lines(
        f"Wrote {target}, with these guesses:",
        *(f"  {one_line(guess, 400)}" for guess in found.guesses),
        f"  the check: {found.check['command']}",
        f"  protected: {', '.join(found.check.get('protectExisting', ())) or 'nothing'}",
        f"  the model: {model.provider}/{model.default}{key}",
        "Build the environment and run the tests, with no model:",
        f"  {shlex.join(['retinue', 'check', str(target)])}",
        "Then give it a task:",
        f"  {shlex.join(['retinue', 'run', str(target)])} --task TEXT --patch fix.patch",
    )


def graph_text(found: Detected, repo: str, model: Model) -> str:
    hints = _CHECK_HINTS.format(", ".join(f'"{path}"' for path in found.test_paths) or "tests/")
    hints += _JUNIT_HINT if found.check and "junit" in found.check else ""
    environment = {"workspace": {"repo": repo, **found.workspace}, "sandbox": found.sandbox}
    parts = {
        "provider": model.provider,
        "model": model.default,
        "environment": as_yaml({key: value for key, value in environment.items() if value}),
        "check": textwrap.indent(as_yaml(found.check) + hints, "    "),
    }
    template = (files("retinue.cli.starter") / "repository.yaml").read_text("utf-8")
    return template.format(**{name: text.rstrip("\n") for name, text in parts.items()})


def _ask(found: Detected, install: str | None, *, interactive: bool) -> tuple[str, str | None]:
    known = "; ".join(one_line(guess, 400) for guess in found.guesses)
    if interactive:
        output.print_lines(f"Found no test command ({known}).")
        check = _answer("The command that runs the tests: ")
        if check and not found.workspace.get("install", {}).get("run"):
            install = _answer("The command that installs what they need, if any: ") or None
        if check:
            return check, install
    raise BadInput(
        f"found no test command ({known}). Give it with --check COMMAND, "
        "and any install command with --install COMMAND"
    )


def _answer(question: str) -> str:
    try:
        return input(question).strip()
    except EOFError:
        return ""


def _seen_from(folder: Path, repo: str) -> str:
    """A relative path in a graph starts at the graph's own folder."""
    if not is_path(repo) or os.path.isabs(repo) or repo.startswith("~"):
        return repo
    path = os.path.relpath(os.path.realpath(repo), os.path.realpath(folder))
    return path if is_path(path) and not path.startswith(("-", "~")) else f"./{path}"


def as_yaml(data: Any) -> str:
    yaml, stream = YAML(), io.StringIO()
    yaml.indent(sequence=4, offset=2)
    yaml.width = 10_000
    yaml.dump(data, stream)
    return stream.getvalue()
