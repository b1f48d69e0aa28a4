"""Teams of AI agents as durable Temporal workflows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from retinue.bridge.tools import ToolContext, tool
    from retinue.errors import BadInput, RetinueError, Unavailable
    from retinue.graph.loading import load_graph
    from retinue.graph.outcome import Outcome, Output, Verdict
    from retinue.graph.shape import Graph
    from retinue.models.endpoints import Endpoint
    from retinue.runtime.checks import check
    from retinue.runtime.host import Host, run_graph, serve
    from retinue.runtime.runs import Run, open_run

__all__ = [
    "BadInput",
    "Endpoint",
    "Graph",
    "Host",
    "Outcome",
    "Output",
    "RetinueError",
    "Run",
    "ToolContext",
    "Unavailable",
    "Verdict",
    "check",
    "load_graph",
    "open_run",
    "run_graph",
    "serve",
    "tool",
]

# Each name is imported when it is first used, so that `retinue --help` need not load Temporal.
_MODULES = {
    "bridge.tools": ("ToolContext", "tool"),
    "errors": ("BadInput", "RetinueError", "Unavailable"),
    "graph.loading": ("load_graph",),
    "graph.outcome": ("Outcome", "Output", "Verdict"),
    "graph.shape": ("Graph",),
    "models.endpoints": ("Endpoint",),
    "runtime.checks": ("check",),
    "runtime.host": ("Host", "run_graph", "serve"),
    "runtime.runs": ("Run", "open_run"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"retinue.{module}"), name)
    raise AttributeError(f"module 'retinue' has no attribute {name!r}")
