"""The graph that is run for a ticket, and the choice of its check."""

from dataclasses import dataclass
from typing import Any

from retinue.checks.comparison import listed
from retinue.core.errors import BadInput
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.models.model import Model
from retinue.core.payloads.checks import Evidence

NAME = "fix"
CODER, REVIEWER = "coder", "reviewer"
KEEP_PASSING = "keep it passing. That alone cannot show that the task is done, so read the patch"
_OWN_CHECK = "Give a command that passes only once the task is done, with --check COMMAND"

_ATTEMPT_MS = 3_600_000
_CANNOT_RUN = (126, 127)  # the shell's statuses for a command that it cannot find or execute
_CODER_PROMPT = (
    "You work in a git checkout whose dependencies are installed. Fix the cause, keep the change "
    "small, and run the check before you finish. Do not commit. End with a short report of what "
    "you changed and why."
)
_REVIEWER_PROMPT = (
    "You review a change that you did not write. It has passed the tests, so look for what they "
    "miss: parts of the task that are not done, bugs, tests that prove nothing, and changes that "
    "the task did not ask for. Approve it unless it has such a fault. Style alone is no fault."
)
_VERDICT = {
    "type": "object",
    "required": ["approve", "objections"],
    "properties": {
        "approve": {"type": "boolean"},
        "objections": {"type": "array", "items": {"type": "string"}},
    },
}


@dataclass(frozen=True)
class Job:
    """All that the graph is made from. The mappings are as in a graph file."""

    task: str
    workspace: dict[str, Any]
    sandbox: dict[str, Any]
    check: CommandCheck
    model: Model
    harness: str
    attempts: int
    review: bool
    budget: dict[str, Any]

    def graph(self) -> dict[str, Any]:
        check = self.check.model_dump(mode="json", exclude_defaults=True)
        nodes = [self._node(CODER, _coder_prompt(self.check)) | {"check": check}]
        again = {"maxTraversals": self.attempts - 1, "continuity": "resume"}
        edges = [_route(CODER, CODER, on="invalid", **again)] if self.attempts > 1 else []
        if self.review:
            reviewer = self._node(REVIEWER, _REVIEWER_PROMPT)
            nodes.append(reviewer | {"readOnly": True, "output": _VERDICT})
            approved = {"pointer": "/approve", "equals": True}
            edges += [
                _route(CODER, REVIEWER),
                _route(REVIEWER, {"finish": "approved"}, when=approved),
                _route(REVIEWER, CODER, **again)
                if self.attempts > 1
                else _route(REVIEWER, {"stop": "rejected"}),
            ]
        graph = {
            "name": NAME,
            "workspace": self.workspace,
            "sandbox": self.sandbox,
            "deliverable": {"describe": self.task, "check": check},
            "budget": self.budget,
            "perWorker": {"deadlineMs": _ATTEMPT_MS},
            "nodes": nodes,
            "entry": [CODER],
            "edges": edges,
        }
        return {key: value for key, value in graph.items() if value}

    def _node(self, name: str, prompt: str) -> dict[str, Any]:
        model = self.model.model_dump(mode="json", exclude_defaults=True)
        profile = {"harness": self.harness, "model": model, "prompt": {"systemPrompt": prompt}}
        return {"id": name, "profile": profile}


@dataclass(frozen=True)
class Choice:
    """A check, with the words for the plan."""

    check: CommandCheck
    found: str  # what the command does before any change
    goal: str  # what a patch must do


def choose_check(
    check: CommandCheck,
    test_paths: tuple[str, ...],
    evidence: Evidence | None,
    reason: str | None,
    *,
    given: bool,
) -> Choice:
    """The check that suits the base. `reason` is why the command failed there, if it did.

    A command that the user has `given` is trusted to show that the task is done.
    """
    tests = evidence.tests if evidence else None
    if reason is None:
        found = f"passes ({tests.headline()})" if tests else "passes"
        passing = check.model_copy(update={"on_base": "pass"})
        if given:
            return Choice(passing, found, KEEP_PASSING)
        return with_new_tests(passing, test_paths, found)
    if evidence is None or evidence.exit_code in (None, *_CANNOT_RUN):
        raise BadInput(
            f"the check does not run to its end on the base: {reason}\n"
            "Give the right commands with --check COMMAND and --install COMMAND"
        )
    if check.junit and not (tests and tests.failed.count):
        raise BadInput(f"the check fails on the base, but no test does: {reason}\n{_OWN_CHECK}")
    failing = check.model_copy(update={"on_base": "fail"})
    if tests:
        found = f"fails ({tests.headline()}): {listed(tests.failed)}"
        return Choice(failing, found, "make the failing tests pass, and break no other")
    return Choice(failing, f"fails with exit status {evidence.exit_code}", "make it pass")


def with_new_tests(check: CommandCheck, test_paths: tuple[str, ...], found: str) -> Choice:
    """For a tree whose tests already pass."""
    if not test_paths:
        raise BadInput(
            f"`{check.command}` already passes, and the repository has no test files of their own "
            f"beside which a new test could prove a change.\n{_OWN_CHECK}"
        )
    goal = f"bring a test in {', '.join(test_paths)} that fails without it, and break no other"
    return Choice(check.model_copy(update={"new_tests": test_paths}), found, goal)


def _coder_prompt(check: CommandCheck) -> str:
    lines = [_CODER_PROMPT, f"The check is: {check.command}"]
    if check.new_tests:
        where = ", ".join(check.new_tests)
        lines.append(f"Add a test ({where}) that fails without your change and passes with it.")
    if check.protect_existing:
        lines.append(
            f"Existing files that match {', '.join(check.protect_existing)} may not change, "
            "so put new tests in new files."
        )
    return "\n".join(lines)


def _route(source: str, target: object, **keys: object) -> dict[str, Any]:
    return {"kind": "routes", "from": source, "to": target, **keys}


def is_fix(graph: Graph) -> bool:
    return graph.name == NAME and graph.is_flow and bool(graph.workspace and graph.workspace.repo)
