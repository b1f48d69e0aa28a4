"""Rules about a node with `reviews`: no patch may get past it, and it always starts anew."""

from collections.abc import Iterator

from retinue.core.graph.errors import Problem, quoted
from retinue.core.graph.rules.cursor import Cursor
from retinue.core.graph.rules.walk import by_id, edges_of, ids_at, unknown_id


def review_problems(graph: Cursor) -> Iterator[Problem]:
    nodes = by_id(graph.at("nodes"))
    authors = {name: text for name, node in nodes.items() if (text := node.at("reviews").text)}
    entries = {each.text or each.at("node").text for each in graph.at("entry").items()}
    for name, author in authors.items():
        node = nodes[name]
        yield from unknown_id(node.at("reviews"), nodes)
        if author in authors:
            yield node.at("reviews").problem("is a reviewer; name the node that writes the patch")
        if name in entries:
            yield node.at("reviews").problem("is set on an entry, which has no patch to review")
        if node.at("readOnly").value is not True:
            yield node.at("readOnly").problem("must be true for a node with reviews; set it")
        for key in ("output", "check"):
            if node.at(key).value is not None:
                yield node.at(key).problem("is set, but a reviewer's reply is fixed; remove it")
    if set(authors.values()) <= set(nodes):
        for edge in (*edges_of(graph, "routes"), *edges_of(graph, "maps")):
            yield from _edge_problems(edge, authors)


def _edge_problems(edge: Cursor, authors: dict[str, str]) -> Iterator[Problem]:
    """`authors` has the node that each reviewer reviews."""
    sources = [each.text for each in ids_at(edge.at("from"))]
    targets = [each.text for end in ("to", "join") for each in ids_at(edge.at(end))]
    ending, is_route = edge.at("on").text or "valid", edge.at("kind").text == "routes"
    for name in filter(authors.__contains__, targets):
        if not is_route or (sources, ending) not in (([authors[name]], "valid"), ([name], "down")):
            yield edge.problem(
                f"starts the reviewer {quoted(name)}, which may follow only a valid ending of "
                f"{quoted(authors[name])}, or its own with on: down"
            )
        if edge.at("continuity").text == "resume":
            yield edge.at("continuity").problem(
                "is resume, but a reviewer always starts a new conversation; remove it"
            )
    for source in sources:
        is_reviewed = targets and all(authors.get(name) == source for name in targets)
        if source in authors.values() and ending == "valid" and not is_reviewed:
            yield edge.at("to").problem(
                f"lets the patch of {quoted(source)} go on without its review; "
                "start this edge from the reviewer"
            )
