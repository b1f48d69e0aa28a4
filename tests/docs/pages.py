"""The manual's pages, and the examples in them."""

import asyncio
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.runs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@dataclass
class Block:
    page: Path
    line: int
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks(language):
    found = []
    for page in PAGES:
        text = page.read_text()
        for fence in re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            found.append(Block(page, text.count("\n", 0, fence.start()) + 1, fence[1]))
    return found


def readme_graph():
    """The text that the README has the reader save as team.json."""
    (block,) = (block for block in blocks("json") if block.page == PAGES[0])
    return block.text


def each(found):
    assert found
    return pytest.mark.parametrize("block", found, ids=str)


async def run_shell(script, folder):
    """The exit status and all output of `script`, with this environment's `retinue` on PATH."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = await asyncio.create_subprocess_exec(
        *("sh", "-ec", script),
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    printed, _ = await shell.communicate()
    return shell.returncode, printed.decode()
