"""Rules about `maps` edges, under a lead or in a flow."""

from collections.abc import Collection, Iterator

from retinue.core.graph.errors import Problem, quoted
from retinue.core.graph.rules.cursor import Cursor
from retinue.core.graph.rules.walk import by_id, edges_of, unknown_id


def map_problems(graph: Cursor, started_otherwise: Collection[str]) -> Iterator[Problem]:
    """`started_otherwise` holds the nodes that an entry or another kind of edge starts."""
    nodes, maps, taken = by_id(graph.at("nodes")), edges_of(graph, "maps"), set(started_otherwise)
    for edge in maps:
        for key in ("from", "to", "join"):
            yield from unknown_id(edge.at(key), nodes)
        if (edge.at("to").value is None) == (edge.at("graph").value is None):
            yield edge.problem("needs exactly one of to (a node) and graph (a nested flow)")
        for end in (edge.at("to"), edge.at("join")):
            if end.text and end.text in taken:
                yield end.problem(
                    f"is {quoted(end.text)}, which something else starts too; "
                    "give the map's item and its join a node each of their own"
                )
            taken.add(end.text)
        if edge.at("from").text in item_ids(graph):
            yield from_item(edge.at("from"))


def item_ids(graph: Cursor) -> set[str]:
    return {edge.at("to").text for edge in edges_of(graph, "maps")} - {""}


def from_item(source: Cursor) -> Problem:
    return source.problem(
        f"is {quoted(source.text)}, a map's item, whose result goes to the map's join; "
        "start the edge from the join, or put both nodes in the map's graph"
    )


def concurrency_problems(edges: list[Cursor], max_parallel: Cursor) -> Iterator[Problem]:
    for concurrency in (edge.at("concurrency") for edge in edges):
        asked, most = concurrency.value, max_parallel.value
        if type(asked) is type(most) is int and asked > most > 0:
            yield concurrency.problem(
                f"is {asked}, above the {most} of budget.maxParallel; lower it, or raise that"
            )
