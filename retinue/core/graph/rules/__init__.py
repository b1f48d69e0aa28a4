"""Validate a graph and report all of its problems at once. Pure, so workflow code may call it."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from pydantic import ValidationError

from retinue.core.graph.errors import InvalidGraph, Problem
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.models.profile import GRANT_PREFIX, GRANTS, SPAWN_GRANT
from retinue.core.graph.normalize import MAX_NODES, MAX_PROBLEMS, normalize
from retinue.core.graph.params import interpolate
from retinue.core.graph.rules.check import check_problems
from retinue.core.graph.rules.cursor import Cursor
from retinue.core.graph.rules.fields import field_problems
from retinue.core.graph.rules.flow import flow_problems, is_flow, top_level_flow_problems
from retinue.core.graph.rules.maps import concurrency_problems
from retinue.core.graph.rules.mcp import blocked_mcp_servers, mcp_problems
from retinue.core.graph.rules.names import Known, name_problems, unknown_names
from retinue.core.graph.rules.nodes import node_problems
from retinue.core.graph.rules.options import option_problems
from retinue.core.graph.rules.sharing import sharing_problems
from retinue.core.graph.rules.team import team_problems
from retinue.core.graph.rules.walk import all_edges, all_nodes, graphs_in

__all__ = [
    "Known",
    "blocked_mcp_servers",
    "parse_graph",
    "stored_graph",
    "unknown_names",
    "without_agents",
]


def parse_graph(data: object, known: Known | None = None) -> Graph:
    """The graph that `data` describes, or `InvalidGraph`. `known` adds the host's names."""
    root, unreadable = _prepared(data)
    try:
        graph = Graph.model_validate(root.value, by_name=False)
    except ValidationError as error:
        found = chain(unreadable, field_problems(error, root), _rule_problems(root, known))
        raise InvalidGraph(_first_at_each_path(found)) from None
    if problems := _first_at_each_path(chain(unreadable, _rule_problems(root, known))):
        raise InvalidGraph(problems)
    return graph


def stored_graph(data: object) -> Graph:
    """The graph of a run that has begun. Today's rules may be stricter than those it passed."""
    try:
        return Graph.model_validate(_prepared(data)[0].value, by_name=False)
    except ValidationError:
        return parse_graph(data)  # for its error


def _prepared(data: object) -> tuple[Cursor, list[Problem]]:
    data, unreadable = normalize(data)
    if isinstance(data, dict):
        data.pop("$schema", None)  # how a JSON file names its schema to an editor
        data.pop("$origin", None)  # what the run continues from, which `GraphRun` reads itself
        data, unfilled = interpolate(data)
        if unfilled and unfilled[0].path.startswith("params"):
            raise InvalidGraph([*unreadable, *unfilled])  # the rest depends on their values
        unreadable += unfilled
    root = Cursor(data)
    _refuse_too_many(root)
    for node in all_nodes(root):
        _expand_grants(node.at("profile", "tools").value)
    return root, unreadable


def _refuse_too_many(graph: Cursor) -> None:
    lists = {"nodes": all_nodes, "edges": all_edges, "entry": None, "gates": None}
    for key, with_nested in lists.items():
        count = len(with_nested(graph) if with_nested else graph.at(key).items())
        if count > MAX_NODES:
            message = f"has {count} entries, over the limit of {MAX_NODES} {key}"
            raise InvalidGraph([graph.at(key).problem(f"{message}; one node can run many times")])


def _rule_problems(graph: Cursor, known: Known | None) -> Iterator[Problem]:
    yield from node_problems(graph)
    yield from top_level_flow_problems(graph) if is_flow(graph) else team_problems(graph)
    for nested in islice(graphs_in(graph), 1, None):
        yield from flow_problems(nested)
    yield from concurrency_problems(all_edges(graph), graph.at("budget", "maxParallel"))
    yield from sharing_problems(graph)
    yield from mcp_problems(graph)
    yield from check_problems(graph.at("deliverable", "check"))
    yield from option_problems(graph)
    if known:
        yield from name_problems(graph, known)


def _first_at_each_path(problems: Iterable[Problem]) -> list[Problem]:
    """A second problem with the same value is usually caused by the first."""
    by_path: dict[str, Problem] = {}
    for problem in islice(problems, MAX_PROBLEMS):
        by_path.setdefault(problem.path, problem)
    return list(by_path.values())


def _expand_grants(tools: object) -> None:
    """In a lead's `tools`, replace each bare grant, such as `observe_agent`, by its full name."""
    if isinstance(tools, dict) and {"spawn_worker", SPAWN_GRANT} & tools.keys():
        tools.update({GRANT_PREFIX + name: tools.pop(name) for name in GRANTS if name in tools})


def without_agents(graph: Graph, check: object) -> Graph:
    """A graph that needs no model, and has `check` in the workspace of `graph`."""
    return parse_graph(
        {
            "nodes": [{"id": "check", "command": "true"}],
            "entry": ["check"],
            "deliverable": {"check": check},
            "budget": {},
            "sandbox": graph.sandbox,
            "workspace": graph.workspace,
        }
    )
