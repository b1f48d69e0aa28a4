"""What `GraphRun` learns from its first activity."""

from retinue.core.payloads.deployment import Backend, DeploymentConfig
from retinue.core.payloads.tools import ToolSchema
from retinue.core.records.record import Record
from retinue.core.records.spend import PricedModel

SPAWN_TOOL = "spawn_worker"
INVALID_GRAPH = "InvalidGraph"


class RunConfig(Record):
    """What the host knew at the start of a run, beyond the graph."""

    terms: DeploymentConfig
    backend: Backend
    driver_backend: Backend | None
    models: dict[str, PricedModel]  # by node
    tools: dict[str, ToolSchema]
    searchable: bool
    # Roughly, by node. A workflow must not measure its own records, which grow between releases.
    brief_sizes: dict[str, int]
