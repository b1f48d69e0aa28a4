"""Judge a graph, and report all of its faults at once. Pure, so workflow code may call it."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from pydantic import ValidationError

from retinue.graph.faults import Fault, InvalidGraph
from retinue.graph.plain import MAX_FAULTS, MAX_NODES, plain
from retinue.graph.rules.check import check_faults
from retinue.graph.rules.fields import field_faults
from retinue.graph.rules.mcp import blocked_mcp_servers, mcp_faults
from retinue.graph.rules.names import Known, name_faults, unknown_names
from retinue.graph.rules.options import option_faults
from retinue.graph.rules.spot import Spot
from retinue.graph.rules.team import team_faults
from retinue.graph.shape import Graph

__all__ = ["Known", "blocked_mcp_servers", "parse_graph", "unknown_names"]


def parse_graph(data: object, known: Known | None = None) -> Graph:
    """The graph that `data` describes, or `InvalidGraph`. `known` adds the host's names."""
    data, unreadable = plain(data)
    if isinstance(data, dict):
        data.pop("$schema", None)  # how a JSON file names its schema to an editor
    root = Spot(data)
    _refuse_a_crowd(root)
    try:
        graph = Graph.model_validate(data, by_name=False)
    except ValidationError as error:
        found = chain(unreadable, field_faults(error, root), _rule_faults(root, known))
        raise InvalidGraph(_first_at_each_path(found)) from None
    if faults := _first_at_each_path(chain(unreadable, _rule_faults(root, known))):
        raise InvalidGraph(faults)
    return graph


def _refuse_a_crowd(graph: Spot) -> None:
    for key in ("nodes", "edges"):
        spot = graph.at(key)
        if isinstance(spot.value, list) and len(spot.value) > MAX_NODES:
            message = f"has {len(spot.value)} entries, over the limit of {MAX_NODES} {key}"
            raise InvalidGraph([spot.fault(f"{message}; one node can be spawned many times")])


def _rule_faults(graph: Spot, known: Known | None) -> Iterator[Fault]:
    yield from team_faults(graph)
    yield from mcp_faults(graph)
    yield from check_faults(graph.at("deliverable", "check"))
    yield from option_faults(graph)
    if known:
        yield from name_faults(graph, known)


def _first_at_each_path(faults: Iterable[Fault]) -> list[Fault]:
    """A second fault in one value is an echo of the first."""
    by_path: dict[str, Fault] = {}
    for fault in islice(faults, MAX_FAULTS):
        by_path.setdefault(fault.path, fault)
    return list(by_path.values())
