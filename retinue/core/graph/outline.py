"""A graph's nodes and edges in a few words each, for drawing it."""

import json
from collections.abc import Iterator
from typing import Literal

from retinue.core.graph.models.graph import CommandNode, Edge, Graph, MapEdge, Node, Subgraph
from retinue.core.graph.models.routing import Equals, Exists, In, Route
from retinue.core.records.record import Record
from retinue.core.records.text import one_line


class OutlineNode(Record):
    """An end has the id that the ledger gives it, such as `finish:approved`."""

    id: str
    kind: Literal["agent", "command", "gate", "end"]
    about: str = ""  # an agent's model, a command, or a gate's question


class OutlineEdge(Record):
    """An edge in a drawing of a graph."""

    source: str
    target: str
    label: str = ""


class Outline(Record):
    """A fork, a join and a map are each several edges here."""

    entry: tuple[str, ...] = ()
    nodes: tuple[OutlineNode, ...] = ()
    edges: tuple[OutlineEdge, ...] = ()


def outline_of(graph: Graph) -> Outline:
    nodes = {node.id: _node(node) for _, node in graph.nodes_by_path()}
    for gate in graph.gates:
        nodes[gate.id] = OutlineNode(id=gate.id, kind="gate", about=one_line(gate.question))
    edges = tuple(_edges(graph))
    for edge in edges:
        nodes.setdefault(edge.target, OutlineNode(id=edge.target, kind="end"))
    entry = tuple(each.node for each in graph.entry) or (graph.lead.id,)
    return Outline(entry=entry, nodes=tuple(nodes.values()), edges=edges)


def route_notes(edge: Route) -> list[str]:
    """When a route is followed, and how."""
    notes = [
        f"on {edge.on}" if edge.on != "valid" else "",
        *map(_condition, edge.conditions),
        f"up to {edge.max_traversals}" if edge.max_traversals else "",
        "resume" if edge.continuity == "resume" else "",
    ]
    return [note for note in notes if note]


def _node(node: Node | CommandNode) -> OutlineNode:
    if isinstance(node, CommandNode):
        return OutlineNode(id=node.id, kind="command", about=one_line(node.command))
    return OutlineNode(id=node.id, kind="agent", about=one_line(node.profile.model.default))


def _edges(graph: Subgraph) -> Iterator[OutlineEdge]:
    for edge in graph.edges:
        if isinstance(edge, Edge):
            yield _edge(edge.from_, edge.to, f"up to {edge.max_traversals}")
        elif isinstance(edge, MapEdge):
            yield from _map_edges(edge)
        else:
            for source in edge.sources:
                for target in edge.targets or [edge.target_name]:
                    yield _edge(source, target, ", ".join(route_notes(edge)))


def _map_edges(edge: MapEdge) -> Iterator[OutlineEdge]:
    first = last = [edge.to] if edge.to else []
    if edge.graph:
        first, last = [each.node for each in edge.graph.entry], list(edge.graph.last_nodes)
        yield from _edges(edge.graph)
        last += [route.target_name for route in edge.graph.routes if not route.targets]
    for name in first:
        yield _edge(edge.from_, name, f"each of {edge.pointer or 'its result'}")
    for name in dict.fromkeys(last):
        if not name.startswith("stop:"):
            yield _edge(name, edge.join, "")


def _edge(source: str, target: str, label: str) -> OutlineEdge:
    return OutlineEdge(source=source, target=target, label=one_line(label, 200))


def _condition(match: Equals | In | Exists) -> str:
    value = " ".join(filter(None, (match.node, match.pointer))) or "result"
    if isinstance(match, Exists):
        return f"{value} {'exists' if match.exists else 'is absent'}"
    wanted = (match.equals,) if isinstance(match, Equals) else match.in_
    words = (each if isinstance(each, str) else json.dumps(each) for each in wanted)
    return f"{value} = {' or '.join(words)}"
