"""The results as Markdown or as JSON, with the versions and hardware that they came from."""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.child_protocol import Json
from benchmarks.environments import pinned
from benchmarks.figure import Figure
from retinue.harnesses import opencode
from retinue.runtime.client import embedded_server

Results = Mapping[str, Sequence[Figure]]

_PEERS = {
    "openai-agents": "temporalio-openai-agents",
    "pydantic-ai": "pydantic-ai-slim",
    "langgraph": "langgraph",
}


def circumstances() -> dict[str, str]:
    """Called first, so that the load is not the benchmark's own."""
    versions = {
        "retinue": version("retinue"),
        "Python": platform.python_version(),
        "temporalio": version("temporalio"),
        "Temporal CLI": embedded_server.VERSION,
        "OpenCode": opencode.PACKAGE.version,
        **{package: pinned(peer, package) for peer, package in _PEERS.items()},
    }
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
    system = f"{platform.system()} {platform.release()}"
    return {
        "Versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
        "Hardware": f"{os.cpu_count()} cores of {_processor()}, {memory}, {system}",
        "Load before": f"{os.getloadavg()[0]:.2f}",
    }


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.machine()


def as_json(about: Mapping[str, str], results: Results) -> Json:
    jobs = {job: [asdict(f) for f in figures] for job, figures in results.items()}
    return {"about": about, "jobs": jobs}


def as_markdown(about: Mapping[str, str], results: Results) -> str:
    rows = [("Job", "Figure", "Of", "Value", "Note")]
    for job, figures in results.items():
        for place, figure in enumerate(figures):
            value = f"{_number(figure.value)} {figure.unit}"
            rows.append(("" if place else job, figure.what, figure.who, value, figure.note))
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    rows.insert(1, ("-" * widths[0], *("-" * width for width in widths[1:]), "----"))
    table = [f"| {' | '.join(map(str.ljust, row, [*widths, 0]))} |" for row in rows]
    return "\n".join([*(f"- {name}: {text}" for name, text in about.items()), "", *table])


def _number(value: float) -> str:
    if value == int(value) or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"
