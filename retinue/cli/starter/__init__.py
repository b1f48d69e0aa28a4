"""The files that `retinue init` writes."""

import os
from importlib.resources import files
from pathlib import Path

from retinue.errors import BadInput


def write_starter(folder: Path) -> tuple[Path, Path]:
    """Gives the graph and its script. If either exists, neither is written."""
    targets = folder / "graph.yaml", folder / "graph.script.yaml"
    for target in filter(os.path.lexists, targets):
        raise BadInput(f"{target} exists, and is left as it is. Try `retinue init NEW_FOLDER`")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for target in targets:
            with target.open("xb") as file:
                file.write((files(__name__) / target.name).read_bytes())
    except OSError as error:
        raise BadInput(f"cannot write in {folder}: {error.strerror}; name another folder") from None
    return targets
