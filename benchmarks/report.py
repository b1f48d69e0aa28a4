"""The results as the manual shows them, with the commit and the machine that they came from."""

import os
import platform
import re
import subprocess
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.child import ROOT
from benchmarks.child_protocol import Json
from benchmarks.environments import pinned
from benchmarks.figure import Figure
from benchmarks.testbed import FLEET, OURS
from retinue.harnesses import opencode
from retinue.runtime.client import embedded_server

Results = Mapping[str, Sequence[Figure]]

PAGE = ROOT / "docs" / "internals" / "benchmarks.md"

_PEERS = {
    "openai-agents": ("OpenAI Agents", "temporalio-openai-agents"),
    "pydantic-ai": ("Pydantic AI", "pydantic-ai-slim"),
    "langgraph": ("LangGraph", "langgraph"),
}
_NAMES = {FLEET: "as a fleet"} | {peer: name for peer, (name, _) in _PEERS.items()}
_RESULTS = re.compile(r"(?<=^## Results\n\n).*?(?=\n\n## )", re.DOTALL | re.MULTILINE)


def circumstances(command: str) -> dict[str, str]:
    """Called first, so that the load is not the benchmark's own."""
    versions = {
        "Python": platform.python_version(),
        "temporalio": version("temporalio"),
        "Temporal CLI": embedded_server.VERSION,
        "OpenCode": opencode.PACKAGE.version,
        **{package: pinned(peer, package) for peer, (_, package) in _PEERS.items()},
    }
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
    return {
        "command": command,
        "commit": _commit(),
        "machine": f"{os.cpu_count()} cores ({_processor()}), {memory} and {platform.system()}",
        "load": f"{os.getloadavg()[0]:.1f}",
        "versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
    }


def _commit() -> str:
    """It ends in `-dirty` if a tracked file has changed."""
    argv = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    return done.stdout.strip() or "unknown"


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.machine()


def as_json(about: Mapping[str, str], results: Results) -> Json:
    jobs = {job: [asdict(f) for f in figures] for job, figures in results.items()}
    return {"about": about, "jobs": jobs}


def as_markdown(about: Mapping[str, str], results: Results) -> str:
    sentence = (
        "Measured by `{command}` at commit {commit}, on {machine}, with a load average of {load} "
        "at the start. The versions were {versions}."
    ).format_map(about)
    lines = [*textwrap.wrap(sentence, 120, break_on_hyphens=False), ""]
    lines += ["| Job | Figure | Retinue | Compared with |", "|---|---|---|---|"]
    return "\n".join([*lines, *(row for each in results.items() for row in rows(*each))])


def rows(job: str, figures: Sequence[Figure]) -> list[str]:
    lines = []
    for what in dict.fromkeys(figure.what for figure in figures):
        row = [figure for figure in figures if figure.what == what]
        ours = "; ".join(_cell(each) for each in row if each.who in (OURS, FLEET))
        others = "; ".join(_cell(each) for each in row if each.who not in (OURS, FLEET))
        lines.append(f"| `{job}` | {what} | {ours} | {others} |")
    return lines


def with_results(page: str, results: str) -> str:
    """The page with new text under its heading "Results"."""
    changed, found = _RESULTS.subn(lambda _: results, page)
    if found != 1:
        raise ValueError(f'{PAGE.name} needs one section "Results", and another after it')
    return changed


def _cell(figure: Figure) -> str:
    value = (
        f"${figure.value:.2f}" if figure.unit == "$" else f"{_number(figure.value)} {figure.unit}"
    )
    who = "" if figure.who == OURS else f"{_NAMES.get(figure.who, figure.who)}: "
    note = " ".join(figure.note.replace("|", "/").split())
    return f"{who}{value.strip()}" + (f" ({note})" if note else "")


def _number(value: float) -> str:
    if value == int(value) or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"
