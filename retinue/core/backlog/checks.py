"""The checks that a batch's tree must keep passing for an item that has landed."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from retinue.core.graph.errors import quoted
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.batch import Backlog, Item
from retinue.core.payloads.checks import ExtraCheck
from retinue.core.records.record import BlobRef


class CheckTable:
    """Numbers the distinct checks of a backlog, so that one which many items share runs once."""

    def __init__(self, known: Iterable[ExtraCheck] = ()) -> None:
        self.checks = list(known)
        self._numbers = {_identity(check): number for number, check in enumerate(self.checks)}

    def add(self, check: ExtraCheck) -> int:
        number = self._numbers.setdefault(_identity(check), len(self.checks))
        if number == len(self.checks):
            self.checks.append(check)
        return number


def checks_of(item: Item, graph: Graph, data: Mapping[str, Any]) -> list[ExtraCheck]:
    """The graph's command with the item's params, and then the item's own.

    `data` is the graph before it had any params.
    """
    same = (data.get("sandbox") or {}).get("env") or {}
    env = {name: value for name, value in graph.sandbox.env.items() if same.get(name) != value}
    checks, check, whose = [], graph.deliverable.check, f"the item {quoted(item.id)}"
    if isinstance(check, CommandCheck):
        has_repo = bool(graph.workspace and graph.workspace.repo)
        no_base = check.may_fail == "base" and not check.compares_with_base(has_repo=has_repo)
        is_plain = not check.projects and check.folder == "."
        commands = (f"(cd {shlex.quote(it.folder)} && {it.command}\n)" for it in check.all_projects)
        checks.append(
            ExtraCheck(
                name=f"of the graph, as {whose} has it,",
                command=check.command if is_plain else " && ".join(commands),
                env=env,
                junit=check.junit if is_plain else None,
                may_fail=() if no_base else check.may_fail,
                must_pass=check.must_pass,
                of_graph=True,
            )
        )
    if item.check:
        checks.append(ExtraCheck(name=f"of {whose}", command=item.check, env=env))
    return checks


def numbered(
    backlog: Backlog, numbers: Iterable[int], reports: Mapping[int, BlobRef]
) -> tuple[ExtraCheck, ...]:
    """`reports` has the JUnit report that a check left when it last passed."""
    return tuple(backlog.checks[n].model_copy(update={"earlier": reports.get(n)}) for n in numbers)


def _identity(check: ExtraCheck) -> str:
    return check.model_dump_json(exclude={"name"})
