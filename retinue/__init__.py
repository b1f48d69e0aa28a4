"""Teams of AI agents as durable Temporal workflows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from retinue.checks.decorator import check
    from retinue.core.errors import BadInput, RetinueError, Unavailable
    from retinue.core.graph.loading import load_graph
    from retinue.core.graph.models.graph import Graph
    from retinue.core.records.batch import BatchOutcome
    from retinue.core.records.outcome import Outcome, Output, Verdict
    from retinue.host.tools.decorator import ToolContext, tool
    from retinue.jobs.apply import Applied, apply
    from retinue.jobs.batch import run_batch
    from retinue.jobs.batch_changes import add, drop
    from retinue.jobs.bot.hosting import run_bot
    from retinue.jobs.fix import fix
    from retinue.jobs.retry import rebase, retry
    from retinue.models.endpoints import Endpoint
    from retinue.runtime.client.run_handle import Run, open_run
    from retinue.runtime.host import Host, run_graph, serve
    from retinue.runtime.plugin import RetinuePlugin

__all__ = [
    "Applied",
    "BadInput",
    "BatchOutcome",
    "Endpoint",
    "Graph",
    "Host",
    "Outcome",
    "Output",
    "RetinueError",
    "RetinuePlugin",
    "Run",
    "ToolContext",
    "Unavailable",
    "Verdict",
    "add",
    "apply",
    "check",
    "drop",
    "fix",
    "load_graph",
    "open_run",
    "rebase",
    "retry",
    "run_batch",
    "run_bot",
    "run_graph",
    "serve",
    "tool",
]

# Each name is imported when it is first used, so that `retinue --help` need not load Temporal.
_MODULES = {
    "host.tools.decorator": ("ToolContext", "tool"),
    "core.errors": ("BadInput", "RetinueError", "Unavailable"),
    "core.graph.loading": ("load_graph",),
    "core.records.outcome": ("Outcome", "Output", "Verdict"),
    "core.graph.models.graph": ("Graph",),
    "models.endpoints": ("Endpoint",),
    "checks.decorator": ("check",),
    "core.records.batch": ("BatchOutcome",),
    "jobs.apply": ("Applied", "apply"),
    "jobs.batch": ("run_batch",),
    "jobs.batch_changes": ("add", "drop"),
    "jobs.bot.hosting": ("run_bot",),
    "jobs.fix": ("fix",),
    "jobs.retry": ("rebase", "retry"),
    "runtime.host": ("Host", "run_graph", "serve"),
    "runtime.plugin": ("RetinuePlugin",),
    "runtime.client.run_handle": ("Run", "open_run"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"retinue.{module}"), name)
    raise AttributeError(f"module 'retinue' has no attribute {name!r}")
