"""Rules about nodes with one `sharedSandbox`. Those that need the host are in preflight."""

from collections.abc import Iterator

from retinue.core.graph.errors import Problem, problem_at, quoted
from retinue.core.graph.models.profile import LOOP_HARNESS, SPAWN_GRANT
from retinue.core.graph.rules.cursor import Cursor
from retinue.core.graph.rules.walk import all_nodes


def sharing_problems(graph: Cursor) -> Iterator[Problem]:
    nodes = [node for node in all_nodes(graph) if node.at("sharedSandbox").text]
    authors = {node.at("sharedSandbox").text: node for node in reversed(nodes) if _writes(node)}
    for node in nodes:
        name, profile = node.at("sharedSandbox"), node.at("profile")
        if profile.at("harness").text == LOOP_HARNESS and profile.at("tools", SPAWN_GRANT).value:
            yield name.problem(
                f"is set, but a {LOOP_HARNESS} lead has no sandbox; "
                "remove it, or give the lead an agent CLI"
            )
        elif not _writes(node) and (author := authors.get(name.text)):
            kind = "reviews" if node.at("reviews").text else "is readOnly"
            yield name.problem(
                f"is {quoted(name.text)}, as is that of {problem_at(author.steps, '').path}, "
                f"but a node that {kind} may not share a sandbox with an author, who could change "
                "what it sees; remove it, or choose another name"
            )


def _writes(node: Cursor) -> bool:
    return node.at("readOnly").value is not True and not node.at("reviews").text
