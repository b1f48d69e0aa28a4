"""The files that `retinue init` writes."""

import io
import os
import textwrap
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from retinue.core.errors import BadInput
from retinue.core.graph.models.model import Model
from retinue.models.defaults import DEFAULT_MODELS
from retinue.repo.detection import Detected

_CHECK_HINTS = """\
# onBase: fail    # stop before any model call unless the check fails on the base
# newTests: [{}]    # the patch must add a test that fails without it
"""
_JUNIT_HINT = "# mayFail: base    # tolerate the tests that already fail\n"


def write_starter(folder: Path) -> tuple[Path, Path]:
    """Return the paths of the graph and its script. If either exists, neither is written."""
    targets = folder / "graph.yaml", folder / "graph.script.yaml"
    refuse_existing(targets)
    for target in targets:
        template = (files(__name__) / target.name).read_text("utf-8")
        write_new(target, template.replace("DEFAULT_MODEL", DEFAULT_MODELS["openai"]))
    return targets


def refuse_existing(targets: Iterable[Path]) -> None:
    for target in filter(os.path.lexists, targets):
        raise BadInput(f"{target} exists, and is left as it is. Try `retinue init NEW_FOLDER`")


def write_new(target: Path, text: str) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        message = f"cannot write in {target.parent}: {error.strerror}; name another folder"
        raise BadInput(message) from None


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


def as_yaml(data: Any) -> str:
    yaml, stream = YAML(), io.StringIO()
    yaml.indent(sequence=4, offset=2)
    yaml.width = 10_000
    yaml.dump(data, stream)
    return stream.getvalue()
