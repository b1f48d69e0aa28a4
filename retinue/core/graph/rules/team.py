"""Rules about a graph with a lead: who leads, whom it delegates to, and who may win."""

from collections.abc import Iterator

from retinue.core.graph.errors import Problem, listed, quoted
from retinue.core.graph.models.profile import GRANT_PREFIX, LOOP_HARNESS, SPAWN_GRANT
from retinue.core.graph.rules.cursor import Cursor
from retinue.core.graph.rules.flow import cycle_problems, links_of
from retinue.core.graph.rules.maps import map_problems
from retinue.core.graph.rules.nodes import tool_problems
from retinue.core.graph.rules.walk import by_id, edges_of, unknown_id

_NOT_DELEGATES = ("analyzes", "maps", "routes")


def team_problems(graph: Cursor) -> Iterator[Problem]:
    every_edge, maps = graph.at("edges").items(), edges_of(graph, "maps")
    edges = [edge for edge in every_edge if edge.at("kind").text not in _NOT_DELEGATES]
    shapes = "a graph has a lead that delegates to a worker, or an entry"
    if graph.at("nodes").value == []:
        yield graph.at("nodes").problem(f"is empty; {shapes}")
    if isinstance(graph.value, dict) and maps == every_edge:
        how = "is empty" if not maps else "has no delegates edge"
        yield graph.at("edges").problem(f"{how}; {shapes}")
    nodes = by_id(graph.at("nodes"))
    roots = _roots(nodes, edges)
    lead = nodes[roots[0]] if len(roots) == 1 else None
    if nodes and edges:
        yield from _edge_problems(nodes, edges, lead)
        yield from _root_problems(graph.at("edges"), nodes, edges, roots)
    if edges and len(edges) + len(maps) == len(every_edge):
        yield from _unreached_problems(nodes, edges, maps, lead)
    if lead:
        yield from _lead_problems(lead, graph.at("driverBackend"))
        yield from _winner_problems(graph, lead)
    for node in graph.at("nodes").items():
        yield from tool_problems(node, is_worker=lead is not None and node.steps != lead.steps)
    yield from _flow_key_problems(graph, [nodes[id] for id in _linked(edges) if id in nodes])
    yield from map_problems(graph, _linked(edges))
    yield from cycle_problems([link for link in links_of(graph) if link[0] in maps])


def _linked(edges: list[Cursor]) -> list[str]:
    return [end for edge in edges for end in _ends(edge)]


def _flow_key_problems(graph: Cursor, team: list[Cursor]) -> Iterator[Problem]:
    for edge in edges_of(graph, "routes"):
        yield edge.at("kind").problem(
            'is "routes", which needs a flow; add entry and remove the lead, or use "delegates"'
        )
    if graph.at("gates").value:
        yield graph.at("gates").problem("needs a flow; add entry and remove the lead")
    for node in graph.at("nodes").items():
        if node.at("reviews").value is not None:
            yield node.at("reviews").problem("needs a flow; add entry and remove the lead")
    for node in team:
        if node.at("command").value is not None:
            yield node.at("command").problem("needs a flow; a lead and its workers have profiles")
        if node.at("check").value is not None:
            yield node.at("check").problem(
                "needs a flow; under a lead, deliverable.check judges every worker"
            )


def _winner_problems(graph: Cursor, lead: Cursor) -> Iterator[Problem]:
    items = {edge.at("to").text for edge in edges_of(graph, "maps")}
    for name in graph.at("deliverable", "from").items():
        yield from unknown_id(name, by_id(graph.at("nodes")))
        if name.text and name.text in items:
            yield name.problem("is a map's item, which cannot win; name the map's join")
    winners, name_of_lead = graph.at("deliverable", "from"), lead.at("id").text
    named = next((each for each in winners.items() if each.text == name_of_lead), None)
    submits = lead.at("profile", "tools", GRANT_PREFIX + "submit_result").value is True
    if named and not submits:
        yield named.problem("is the lead, which can win only with the grant submit_result")
    elif submits and winners.value and not named:
        yield winners.problem(
            f"leaves out the lead, so its submit_result could never win; add {quoted(name_of_lead)}"
        )
    for edge in edges_of(graph, "maps"):
        if edge.at("from").text == lead.at("id").text:
            yield edge.at("from").problem("is the lead; name the worker whose result has the list")


def _ends(edge: Cursor) -> tuple[str, str]:
    return edge.at("from").text, edge.at("to").text


def _roots(nodes: dict[str, Cursor], edges: list[Cursor]) -> list[str]:
    links = [(source, target) for source, target in map(_ends, edges) if source != target]
    roots = {source for source, _ in links} - {target for _, target in links}
    return [node_id for node_id in nodes if node_id in roots]


def _edge_problems(
    nodes: dict[str, Cursor], edges: list[Cursor], lead: Cursor | None
) -> Iterator[Problem]:
    reached: dict[str, Cursor] = {}
    for edge in edges:
        source, target = _ends(edge)
        for end in (edge.at("from"), edge.at("to")):
            yield from unknown_id(end, nodes)
        if source and source == target:
            yield edge.problem(f"goes from {quoted(source)} to itself; point it at a worker")
            continue
        if lead and source in nodes and nodes[source] is not lead:
            yield edge.at("from").problem(
                f"is the worker {quoted(source)}, but only the lead delegates; "
                f"make it {quoted(lead.at('id').text)}"
            )
        if target in nodes and (first := reached.setdefault(target, edge)) is not edge:
            yield edge.at("to").problem(
                f"is {quoted(target)}, which edges[{first.steps[-1]}] reaches too; "
                "keep one edge to each worker"
            )


def _root_problems(
    where: Cursor, nodes: dict[str, Cursor], edges: list[Cursor], roots: list[str]
) -> Iterator[Problem]:
    if len(roots) > 1:
        yield where.problem(f"has several leads ({listed(roots)}); start every edge from one node")
    elif not roots and all(a in nodes and a != b for a, b in map(_ends, edges)):
        yield where.problem("forms a cycle, so no node is the lead; remove the edge to the lead")


def _unreached_problems(
    nodes: dict[str, Cursor], edges: list[Cursor], maps: list[Cursor], lead: Cursor | None
) -> Iterator[Problem]:
    linked = {*_linked(edges), *(edge.at(end).text for edge in maps for end in ("to", "join"))}
    for node_id, node in nodes.items():
        meant_to_lead = not lead and node.at("profile", "tools", SPAWN_GRANT).value
        if node_id not in linked and not meant_to_lead:
            yield node.problem(
                f"({quoted(node_id)}) is reached by no edge; add one from the lead, or remove it"
            )


def _lead_problems(lead: Cursor, backend: Cursor) -> Iterator[Problem]:
    grant = lead.at("profile", "tools", SPAWN_GRANT)
    if isinstance(lead.at("profile").value, dict) and grant.value is not True:
        yield grant.problem("must be true, so that the lead may delegate; set it")
    for option in (lead.at("output"), lead.at("readOnly")):
        if option.value:
            yield option.problem("is for workers, and this node is the lead; remove it")
    harness = lead.at("profile", "harness").text
    if harness == LOOP_HARNESS and backend.text:
        yield backend.problem(f"is set, but a {LOOP_HARNESS} lead needs no sandbox; remove it")
    elif harness not in ("", LOOP_HARNESS) and backend.value is None:
        yield backend.problem(
            f"is missing, and a lead on {quoted(harness)} runs in a sandbox; name a sandbox "
            f"provider here or with --driver-backend NAME, or give the lead {LOOP_HARNESS}"
        )
