"""The edges of one flow, indexed for routing."""

from collections import Counter
from dataclasses import dataclass

from retinue.core.graph.models.graph import MapEdge, Subgraph
from retinue.core.graph.models.routing import ITEM_TASK, Entry, Route


@dataclass(frozen=True)
class NumberedRoute:
    """An edge of a flow, with its position and id."""

    position: int  # in the graph's list of edges
    id: str  # as the ledger shows it
    edge: Route


class Topology:
    """Answers questions about a flow's shape: which edges leave a node, and what can follow it."""

    def __init__(self, graph: Subgraph) -> None:
        self.entry = graph.entry
        self.routes: dict[str, list[NumberedRoute]] = {}  # by source
        self.maps: dict[str, list[tuple[int, MapEdge]]] = {}  # by source, with their positions
        self._next: dict[str, set[str]] = {}
        self._readers: set[tuple[str, str]] = set()
        self._distances: dict[str, dict[str, int]] = {}
        counts = Counter[str]()
        for position, edge in enumerate(graph.edges):
            if isinstance(edge, MapEdge):
                self.maps.setdefault(edge.from_, []).append((position, edge))
                self._next.setdefault(edge.from_, set()).add(edge.id)
                self._next[edge.id] = {edge.join}
            elif isinstance(edge, Route):
                counts[source := "+".join(edge.sources)] += 1
                name = f"routes:{source}#{counts[source]}->{edge.target_name}"
                self._add_route(NumberedRoute(position, name, edge))

    def _add_route(self, route: NumberedRoute) -> None:
        edge = route.edge
        read = {*edge.evidence, *(edge.targets if edge.continuity == "resume" else ())}
        for source in edge.sources:
            self.routes.setdefault(source, []).append(route)
            self._next.setdefault(source, set()).update(edge.targets)
            self._readers.update((source, other) for other in read)

    def can_affect(self, start: str, name: str, steps: int) -> bool:
        """Whether a visit of `start` can lead, in at most `steps` edges, to a visit that must be
        routed in a fixed order with a visit of `name`.

        That is so for two visits of one node, since they share its edges' caps, and where one
        reads the other's result or conversation.
        """
        return any(
            other == name or (other, name) in self._readers or (name, other) in self._readers
            for other, distance in self._distances_from(start).items()
            if distance <= steps
        )

    def _distances_from(self, start: str) -> dict[str, int]:
        if start not in self._distances:
            distances, queue = {start: 0}, [start]
            for name in queue:
                for other in self._next.get(name, set()) - distances.keys():
                    distances[other] = distances[name] + 1
                    queue.append(other)
            self._distances[start] = distances
        return self._distances[start]


def item_graphs(graph: Subgraph) -> dict[str, tuple[MapEdge, Subgraph]]:
    """By edge id: each map, nested ones too, and the flow that its items run."""
    found: dict[str, tuple[MapEdge, Subgraph]] = {}
    for edge in graph.maps:
        if edge.graph:
            found |= {edge.id: (edge, edge.graph)} | item_graphs(edge.graph)
        elif edge.to:
            entry = Entry.model_validate({"node": edge.to, "task": ITEM_TASK})
            found[edge.id] = (edge, Subgraph(nodes=(), entry=(entry,)))
    return found
