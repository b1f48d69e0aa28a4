"""Finding the nodes and edges of a graph that may be broken, nested graphs included."""

from collections.abc import Iterator

from retinue.core.graph.errors import Problem, listed, nearest, quoted
from retinue.core.graph.rules.cursor import Cursor


def edges_of(graph: Cursor, kind: str) -> list[Cursor]:
    return [edge for edge in graph.at("edges").items() if edge.at("kind").text == kind]


def graphs_in(graph: Cursor) -> Iterator[Cursor]:
    yield graph
    for edge in edges_of(graph, "maps"):
        if isinstance(edge.at("graph").value, dict):
            yield from graphs_in(edge.at("graph"))


def all_nodes(graph: Cursor) -> list[Cursor]:
    return [node for each in graphs_in(graph) for node in each.at("nodes").items()]


def all_edges(graph: Cursor) -> list[Cursor]:
    return [edge for each in graphs_in(graph) for edge in each.at("edges").items()]


def all_checks(graph: Cursor) -> list[Cursor]:
    return [graph.at("deliverable", "check"), *(node.at("check") for node in all_nodes(graph))]


def by_id(parts: Cursor) -> dict[str, Cursor]:
    """The first node or gate with each id."""
    found: dict[str, Cursor] = {}
    for part in parts.items():
        if part.at("id").text:
            found.setdefault(part.at("id").text, part)
    return found


def ids_at(end: Cursor) -> list[Cursor]:
    """The ids in a value that may be one id or a list of them."""
    return [each for each in (end, *end.items()) if each.text]


def unknown_id(name: Cursor, known: dict[str, Cursor]) -> Iterator[Problem]:
    if name.text and name.text not in known:
        hint = nearest(name.text, known) or f" The ids are {listed(known)}."
        yield name.problem(f"is {quoted(name.text)}, which is no node's id.{hint}")
