"""Rules about one node: its id, its tools and its directive, whatever graph it is in."""

from collections.abc import Iterator

from retinue.core.graph.errors import Problem, listed, nearest, problem_at, quoted
from retinue.core.graph.models.profile import GRANT_PREFIX, GRANTS, LOOP_HARNESS, SPAWN_GRANT
from retinue.core.graph.prompts import BUILT_IN
from retinue.core.graph.rules.check import check_problems, schema_problems
from retinue.core.graph.rules.cursor import Cursor
from retinue.core.graph.rules.walk import all_edges, all_nodes
from retinue.core.graph.values import as_handle

_LOOP_TOOLS = ("bash", "read_file", "write_file", "edit_file")


def node_problems(graph: Cursor) -> Iterator[Problem]:
    earlier: dict[str, Cursor] = {}
    for node in (*all_nodes(graph), *graph.at("gates").items()):
        yield from _identity_problems(node, earlier)
        earlier.setdefault(node.at("id").text, node)
        yield from check_problems(node.at("check"))
        yield from schema_problems(node.at("output"))
        from_repo = node.at("profile", "fromRepo")
        if from_repo.value and node.at("profile", "harness").text == LOOP_HARNESS:
            yield from_repo.problem(
                f"needs an agent CLI, and {LOOP_HARNESS} has no skills or subagents; "
                "remove it or change the harness"
            )
    yield from _directive_problems(graph.at("prompts"), all_edges(graph))


def _identity_problems(node: Cursor, earlier: dict[str, Cursor]) -> Iterator[Problem]:
    node_id, name = node.at("id"), node.at("profile", "name")
    if node_id.text and (first := earlier.get(node_id.text)):
        where = problem_at(first.steps, "").path
        yield node_id.problem(f"is {quoted(node_id.text)}, as is the id of {where}; rename one")
    if name.text and node_id.text and name.text != node_id.text:
        yield name.problem(
            f"is {quoted(name.text)} but the node's id is {quoted(node_id.text)}; make them equal"
        )


def tool_problems(node: Cursor, *, is_worker: bool) -> Iterator[Problem]:
    on_loop = node.at("profile", "harness").text == LOOP_HARNESS
    for name, grant in node.at("profile", "tools").entries():
        if name.startswith(GRANT_PREFIX):
            if grant.value is not True:
                continue
            if name.removeprefix(GRANT_PREFIX) not in GRANTS:
                yield grant.problem(f"is not supported; the grants are {listed(GRANTS)}")
            elif is_worker:
                yield grant.problem(
                    "is granted to a worker, but only the lead delegates; remove it"
                )
        elif name == "spawn_worker":
            yield grant.problem(f"is a duplicate of {SPAWN_GRANT}; keep one spelling")
        elif name in _LOOP_TOOLS and is_worker and on_loop:
            yield grant.problem(
                f"is reserved: a {LOOP_HARNESS} worker always has its own; remove or rename it"
            )
        elif name in _LOOP_TOOLS and not on_loop and grant.value is False:
            yield grant.problem("cannot switch off an agent CLI's own tool; remove it")


def _directive_problems(prompts: Cursor, edges: list[Cursor]) -> Iterator[Problem]:
    own = dict(prompts.entries())
    for handle in BUILT_IN:
        if handle in own:
            yield own[handle].problem("is built in and cannot be redefined; choose another handle")
    handles = BUILT_IN | own
    for edge in edges:
        named = as_handle(edge.at("directive").value)
        if isinstance(named, str) and named not in handles:
            yield edge.at("directive").problem(
                f"is {quoted(named)}, an unknown handle; give its text under prompts."
                + nearest(named, handles)
            )
