"""A virtual environment for each peer, with exactly the versions in `pins/`."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

from retinue.core.errors import Unavailable

_HERE = Path(__file__).parent


def python_for(peer: str) -> Path:
    """Blocks. Installs the peer on first use, and again when its pins have changed."""
    pins, folder = _HERE / "pins" / f"{peer}.txt", _HERE / ".envs" / peer
    python, installed = folder / "bin" / "python", folder / "pins.txt"
    if python.exists() and installed.exists() and installed.read_text() == pins.read_text():
        return python
    print(f"installing {peer}", file=sys.stderr)
    venv.create(folder, clear=True, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", str(python), "--disable-pip-version-check"]
    done = subprocess.run(
        [*pip, "install", "--quiet", "--no-compile", "--no-deps", "--requirement", str(pins)],
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise Unavailable(f"pip could not install {pins}: {done.stderr.strip()[-800:]}")
    shutil.copyfile(pins, installed)
    return python


def pinned(peer: str, package: str) -> str:
    lines = (_HERE / "pins" / f"{peer}.txt").read_text().split()
    return dict(line.replace("_", "-").split("==") for line in lines)[package]
