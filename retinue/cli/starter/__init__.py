"""The files that `retinue init` writes."""

import copy
import io
import os
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import LiteralScalarString, walk_tree

from retinue.core.errors import BadInput
from retinue.models.defaults import DEFAULT_MODELS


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


def as_yaml(data: Any) -> str:
    yaml, stream, data = YAML(), io.StringIO(), copy.deepcopy(data)
    yaml.indent(sequence=4, offset=2)
    yaml.width = 10_000
    walk_tree(data, {"\n": _as_block})
    yaml.dump(data, stream)
    return stream.getvalue()


def _as_block(text: str) -> str:
    """For text with several lines. A block cannot hold a character that needs an escape."""
    return LiteralScalarString(text) if text.replace("\n", "").isprintable() else text
