"""Rules about the names that only a host knows."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from retinue.core.graph.errors import Problem, listed, nearest, quoted
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.models.profile import (
    ENDING_GRANTS,
    GRANT_PREFIX,
    INSTALL_GRANT,
    LOOP_HARNESS,
    SPAWN_GRANT,
)
from retinue.core.graph.normalize import normalize
from retinue.core.graph.rules.cursor import Cursor
from retinue.core.graph.rules.walk import all_checks, all_nodes


@dataclass(frozen=True, kw_only=True)
class Known:
    """What a host has registered or configured."""

    tools: Collection[str]
    checks: Collection[str]
    harnesses: Collection[str]
    providers: Collection[str]


def unknown_names(
    graph: Graph,
    *,
    tools: Collection[str],
    checks: Collection[str],
    harnesses: Collection[str],
    providers: Collection[str],
) -> list[Problem]:
    known = Known(tools=tools, checks=checks, harnesses=harnesses, providers=providers)
    return list(name_problems(Cursor(normalize(graph)[0]), known))


def name_problems(graph: Cursor, known: Known) -> Iterator[Problem]:
    harnesses = {LOOP_HARNESS, *known.harnesses}
    for node in all_nodes(graph):
        profile = node.at("profile")
        yield from _unknown(profile.at("harness"), harnesses, "harness", "use one of {}")
        yield from _unknown(
            profile.at("model", "provider"),
            known.providers,
            "provider",
            "add it to the host's settings, or use one of {}",
        )
        is_lead = profile.at("tools", SPAWN_GRANT).value
        built_in = ENDING_GRANTS if is_lead else (*ENDING_GRANTS, INSTALL_GRANT)
        for name, grant in profile.at("tools").entries():
            is_grant = name in built_in or name.startswith(GRANT_PREFIX)
            if grant.value is True and not is_grant and name not in known.tools:
                yield grant.problem(
                    f"is not a tool of this host; {_register('tool')}.{nearest(name, known.tools)}"
                )
    for check in all_checks(graph):
        yield from _unknown(check.at("ref"), known.checks, "check", _register("check"))


def _register(kind: str) -> str:
    return f"mark a function with @{kind} and pass its module with --app"


def _unknown(name: Cursor, known: Collection[str], kind: str, fix: str) -> Iterator[Problem]:
    if name.text and name.text not in known:
        yield name.problem(
            f"is {quoted(name.text)}, which is not a {kind} of this host; "
            f"{fix.format(listed(known))}.{nearest(name.text, known)}"
        )
