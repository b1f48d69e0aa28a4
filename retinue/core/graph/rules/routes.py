"""Rules about single `routes` edges, about the edges that leave one node, and about gates."""

from collections.abc import Iterator

from retinue.core.graph.errors import Problem, listed, nearest, quoted
from retinue.core.graph.rules.cursor import Cursor
from retinue.core.graph.rules.maps import from_item, item_ids
from retinue.core.graph.rules.walk import by_id, edges_of, ids_at, unknown_id


def route_problems(graph: Cursor) -> Iterator[Problem]:
    gates, nodes, items = by_id(graph.at("gates")), by_id(graph.at("nodes")), item_ids(graph)
    leaving: dict[tuple[str, str], list[Cursor]] = {}
    for edge in edges_of(graph, "routes"):
        for end, kind in ((edge.at("from"), "join"), (edge.at("to"), "fork")):
            yield from _end_problems(end, kind, nodes | gates, gates)
        yield from _option_problems(edge)
        yield from _condition_problems(edge)
        for source in ids_at(edge.at("from")):
            if source.text in items:
                yield from_item(source)
            group = leaving.setdefault((source.text, edge.at("on").text or "valid"), [])
            if not (group and group[-1] is edge):
                group.append(edge)
    for (name, ending), edges in leaving.items():
        yield from _order_problems(name, ending, edges)


def _end_problems(
    end: Cursor, kind: str, known: dict[str, Cursor], gates: dict[str, Cursor]
) -> Iterator[Problem]:
    if isinstance(end.value, list) and len(end.value) < 2:
        yield end.problem(f"is a {kind} of fewer than two nodes; write one node as a plain id")
    yield from unknown_id(end, known)
    seen = set()
    for member in ids_at(end) if isinstance(end.value, list) else ():
        yield from unknown_id(member, known)
        if member.text in seen:
            yield member.problem(f"repeats {quoted(member.text)} in a {kind}; list each node once")
        if member.text in gates:
            yield member.problem(f"is a gate, but a {kind} lists nodes; give the gate its own edge")
        seen.add(member.text)


def _option_problems(edge: Cursor) -> Iterator[Problem]:
    if isinstance(edge.at("from").value, list):
        if edge.at("when").value is not None:
            yield edge.at("when").problem(
                "is on a join, which has no single result to read; branch before or after the join"
            )
        if edge.at("on").text in ("invalid", "down"):
            yield edge.at("on").problem(
                "is on a join, which waits for valid endings; give each member its own edge for it"
            )
    if edge.at("continuity").text and isinstance(edge.at("to").value, dict):
        yield edge.at("continuity").problem("is set, but stop and finish start no node; remove it")


def conditions_of(edge: Cursor) -> list[Cursor]:
    when = edge.at("when")
    return [] if when.value is None else when.at("all").items() or [when]


def _condition_problems(edge: Cursor) -> Iterator[Problem]:
    readable = {each.text for each in (*ids_at(edge.at("from")), *edge.at("evidence").items())}
    for node in (condition.at("node") for condition in conditions_of(edge)):
        if node.text and node.text not in readable:
            yield node.problem(
                f"is {quoted(node.text)}, which is neither the edge's source nor in its evidence; "
                "add it to evidence"
            )


def _order_problems(name: str, ending: str, edges: list[Cursor]) -> Iterator[Problem]:
    """`edges` leave the node `name` and serve one ending."""
    join = next((edge for edge in edges if isinstance(edge.at("from").value, list)), None)
    default = next((edge for edge in edges if edge.at("when").value is None), None)
    if join:
        for edge in edges:
            if edge is not join:
                yield edge.problem(
                    f"leaves {quoted(name)}, which is a member of the join edges[{join.steps[-1]}] "
                    "and so can have no other edge for a valid ending; branch after the join"
                )
    elif default and default is not edges[-1]:
        later = edges[edges.index(default) + 1]
        which = f"from {quoted(name)}" + ("" if ending == "valid" else f" on {ending}")
        if later.at("when").value is None:
            yield later.problem(
                f"is a second default edge (one with no when) {which}, after "
                f"edges[{default.steps[-1]}]; give that one a when, or list both targets as a fork"
            )
        else:
            yield default.problem(
                f"is a default edge (one with no when) but not the last edge {which}; "
                "edges are tried in order, so move it after the others"
            )


def gate_problems(graph: Cursor) -> Iterator[Problem]:
    for name, gate in by_id(graph.at("gates")).items():
        choices = [choice.text for choice in gate.at("choices").items()]
        edges = [edge for edge in edges_of(graph, "routes") if edge.at("from").text == name]
        served = set()
        for edge in edges:
            if edge.at("on").text in ("invalid", "down"):
                yield edge.at("on").problem(
                    "is on an edge from a gate, which cannot fail; remove it"
                )
            named = _choices_named(edge, name)
            served |= {choice.text for choice in named} if named else set(choices)
            for choice in named:
                if choices and choice.text not in choices:
                    yield choice.problem(
                        f"is not a choice of the gate {quoted(name)}."
                        + (nearest(choice.text, choices) or f" Its choices are {listed(choices)}.")
                    )
        for index, choice in enumerate(gate.at("choices").items()):
            if choice.text and choice.text in choices[:index]:
                yield choice.problem(f"repeats {quoted(choice.text)}; list each choice once")
            elif choice.text and choice.text not in served:
                yield choice.problem(
                    f"({quoted(choice.text)}) has no edge; add one from {quoted(name)} with "
                    f"when: {{pointer: /choice, equals: {quoted(choice.text)}}}"
                )


def _choices_named(edge: Cursor, gate: str) -> list[Cursor]:
    return [
        value
        for each in conditions_of(edge)
        if each.at("pointer").text == "/choice" and each.at("node").text in ("", gate)
        for value in (each.at("equals"), *each.at("in").items())
        if value.value is not None
    ]
