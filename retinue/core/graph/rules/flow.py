"""Rules about a flow as a whole: its entries, what it can reach, and that it must end."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from retinue.core.graph.errors import Problem, quoted
from retinue.core.graph.models.routing import ITEM_TASK
from retinue.core.graph.rules.cursor import Cursor
from retinue.core.graph.rules.maps import map_problems
from retinue.core.graph.rules.nodes import tool_problems
from retinue.core.graph.rules.reviews import review_problems
from retinue.core.graph.rules.routes import gate_problems, route_problems
from retinue.core.graph.rules.walk import by_id, edges_of, ids_at, unknown_id

# An edge, the ids that it leaves and the ids that it starts.
Link = tuple[Cursor, list[str], list[str]]


def is_flow(graph: Cursor) -> bool:
    """Whether the graph is meant as a flow, even if it lacks its `entry`."""
    if edges_of(graph, "delegates"):
        return bool(graph.at("entry").value)
    return graph.at("entry").value is not None or bool(edges_of(graph, "routes"))


def top_level_flow_problems(graph: Cursor) -> Iterator[Problem]:
    if graph.at("driverBackend").text:
        yield graph.at("driverBackend").problem("is set, but a flow has no lead; remove it")
    if (winners := graph.at("deliverable", "from")).value:
        yield winners.problem("needs a lead; in a flow, use an edge to {finish: REASON}")
    if (early := graph.at("deliverable", "stopOnPass")).value is True:
        yield early.problem("needs a lead; a flow is checked once, at its end, so remove it")
    yield from gate_problems(graph)
    yield from flow_problems(graph)


def flow_problems(graph: Cursor) -> Iterator[Problem]:
    nodes, links = by_id(graph.at("nodes")), links_of(graph)
    entries = [each if each.text else each.at("node") for each in graph.at("entry").items()]
    if graph.at("nodes").value == []:
        yield graph.at("nodes").problem("is empty; add a node")
        return
    yield from _entry_problems(graph, entries, nodes)
    for edge in edges_of(graph, "delegates"):
        yield edge.at("kind").problem(
            'is "delegates", but a flow has no lead; use "routes"'
            + ("" if graph.steps else ", or remove entry")
        )
    for node in graph.at("nodes").items():
        yield from tool_problems(node, is_worker=True)
    yield from route_problems(graph)
    yield from review_problems(graph)
    routes = [edge for edge in edges_of(graph, "routes") if not _is_retry(edge)]
    routed = [end.text for edge in routes for end in ids_at(edge.at("to"))]
    yield from map_problems(graph, [*routed, *(entry.text for entry in entries)])
    yield from cycle_problems(links)
    yield from _evidence_problems(links, nodes | by_id(graph.at("gates")))
    # With a misspelt id or an edge of the wrong kind, this would only repeat that problem.
    known = nodes | by_id(graph.at("gates"))
    named = [entry.text for entry in entries] + [name for _, a, b in links for name in a + b]
    whole = len(links) == len(graph.at("edges").items()) and all(a for _, a, _ in links)
    if entries and whole and set(named) <= set(known):
        yield from _unreachable_problems(known, [entry.text for entry in entries], links)


def _is_retry(edge: Cursor) -> bool:
    """A map's join may have such an edge, though nothing else may start it."""
    return (
        edge.at("on").text in ("invalid", "down") and edge.at("from").value == edge.at("to").value
    )


def links_of(graph: Cursor) -> list[Link]:
    def ids(*ends: Cursor) -> list[str]:
        return [each.text for end in ends for each in ids_at(end)]

    edges = [*edges_of(graph, "routes"), *edges_of(graph, "maps")]
    return [(edge, ids(edge.at("from")), ids(edge.at("to"), edge.at("join"))) for edge in edges]


def _entry_problems(
    graph: Cursor, entries: list[Cursor], nodes: dict[str, Cursor]
) -> Iterator[Problem]:
    entry = graph.at("entry")
    if entry.value in (None, []):
        how = "missing" if entry.value is None else "empty"
        yield entry.problem(f"is {how}; list the nodes that start the flow, like entry: [coder]")
    for name in entries:
        if name.text in by_id(graph.at("gates")):
            yield name.problem(f"is the gate {quoted(name.text)}; start with a node")
        yield from unknown_id(name, nodes)
    for task in (each.at("task") for each in entry.items()):
        if task.value == ITEM_TASK and not graph.steps:
            yield task.problem("is {item: true}, which only a map's graph has; write the task")


def cycle_problems(links: list[Link]) -> Iterator[Problem]:
    """Leave out the edges that state a cap. A cycle that is left could run for ever."""
    uncapped = [link for link in links if link[0].at("maxTraversals").value is None]
    sorter = TopologicalSorter[str]()
    for _, sources, targets in uncapped:
        for target in targets:
            sorter.add(target, *sources)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle: list[str] = error.args[1]
        steps = set(pairwise(cycle))
        on_it = [e for e, a, b in uncapped if any(x in a and y in b for x, y in steps)]
        routes = [edge for edge in on_it if edge.at("kind").text == "routes"]
        fix = "set maxTraversals on one of its edges" if routes else "remove one of its edges"
        path = " -> ".join(map(quoted, cycle[:12]))
        yield (routes or on_it)[-1].problem(f"closes a loop with no limit ({path}); {fix}")


def _unreachable_problems(
    known: dict[str, Cursor], entries: list[str], links: list[Link]
) -> Iterator[Problem]:
    reached, waiting = set(entries), links
    while ready := [link for link in waiting if reached.issuperset(link[1])]:
        waiting = [link for link in waiting if not reached.issuperset(link[1])]
        reached.update(target for _, _, targets in ready for target in targets)
    for name, part in known.items():
        if name not in reached:
            yield part.problem(
                f"({quoted(name)}) cannot be reached from entry; add an edge to it, or remove it"
            )


def _evidence_problems(links: list[Link], known: dict[str, Cursor]) -> Iterator[Problem]:
    before: dict[str, set[str]] = {}
    for _, sources, targets in links:
        for target in targets:
            before.setdefault(target, set()).update(sources)
    for edge, sources, _ in links:
        evidence = edge.at("evidence").items()
        earlier = _with_ancestors(sources, before) if evidence else set()
        for name in evidence:
            yield from unknown_id(name, known)
            if name.text in known and sources and name.text not in earlier:
                yield name.problem(
                    f"is {quoted(name.text)}, which never ends before {quoted(sources[0])} on any "
                    "path; remove it, or wait for it with a join"
                )


def _with_ancestors(names: Iterable[str], before: dict[str, set[str]]) -> set[str]:
    found, new = set[str](), set(names)
    while new:
        found |= new
        new = set().union(*(before.get(name, ()) for name in new)) - found
    return found
