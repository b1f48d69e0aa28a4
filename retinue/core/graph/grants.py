"""The bare names of a lead's grants, such as `observe_agent`.

In a profile that has the bare `spawn_worker`, they are always grants. Beside its full name they
are grants unless the host has a tool of that name, which is what they meant in earlier releases.
"""

from collections.abc import Collection

from retinue.core.graph.models.graph import Graph
from retinue.core.graph.models.profile import GRANT_PREFIX, GRANTS, SPAWN_GRANT


def expand_grants(tools: object) -> None:
    """Change a profile's `tools` in place, if it has the bare `spawn_worker`."""
    if isinstance(tools, dict) and "spawn_worker" in tools and SPAWN_GRANT not in tools:
        tools.update({GRANT_PREFIX + name: tools.pop(name) for name in GRANTS if name in tools})


def with_grants(graph: Graph, host_tools: Collection[str]) -> Graph:
    """`graph`, with the full name for each of the lead's bare names that is no host tool."""
    if graph.is_flow:
        return graph
    lead = graph.lead
    tools = {
        GRANT_PREFIX + name if name in GRANTS and name not in host_tools else name: granted
        for name, granted in lead.profile.tools.items()
    }
    changed = lead.model_copy(update={"profile": lead.profile.model_copy(update={"tools": tools})})
    return graph.model_copy(
        update={"nodes": tuple(changed if n is lead else n for n in graph.nodes)}
    )
