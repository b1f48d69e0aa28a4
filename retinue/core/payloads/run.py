"""What `GraphRun` learns from its first activities."""

from typing import Any

from pydantic import model_validator

from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.deployment import Backend, DeploymentConfig
from retinue.core.payloads.tools import ToolSchema
from retinue.core.records.record import Record
from retinue.core.records.spend import PricedModel
from retinue.core.records.ticket import Ticket

SPAWN_TOOL = "spawn_worker"
INVALID_GRAPH = "InvalidGraph"


class ResolvedGraph(Record):
    """A valid graph, whose task has no invisible characters."""

    graph: Graph
    ticket: Ticket | None = None  # in place of the origin's, if that had any
    warnings: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _read_stored(cls, data: Any) -> Any:
        """Version 2 recorded only the graph."""
        return {"graph": data} if isinstance(data, dict) and "nodes" in data else data


class RunConfig(Record):
    """What the host knew at the start of a run, beyond the graph."""

    terms: DeploymentConfig
    backend: Backend
    driver_backend: Backend | None
    models: dict[str, PricedModel]  # by node
    tools: dict[str, ToolSchema]
    searchable: bool
    queued: bool = False  # the host has no place for another run yet
    # Roughly, by node. A workflow must not measure its own records, which grow between releases.
    brief_sizes: dict[str, int]
