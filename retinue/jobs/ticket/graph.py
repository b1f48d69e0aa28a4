"""The ticket graph: a coder, its check and a reviewer. It uses only public keys."""

from dataclasses import dataclass
from typing import Any

from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.models.model import Model
from retinue.core.graph.models.profile import ENDING_GRANTS, INSTALL_GRANT

NAME = "fix"
CODER, REVIEWER = "coder", "reviewer"
DEFAULT_ATTEMPTS = 3

_ATTEMPT_MS = 3_600_000
_REVIEWER_RETRIES = 2  # after it gave no verdict


@dataclass(frozen=True)
class Job:
    """All that the ticket graph is made from. The mappings are as in a graph file."""

    task: str  # empty for a batch, whose items each have one
    workspace: dict[str, Any]
    sandbox: dict[str, Any]
    check: CommandCheck
    model: Model
    review_model: Model | None  # None: there is no reviewer
    harness: str
    attempts: int
    budget: dict[str, Any]
    failing_linters: tuple[str, ...] | None = None  # on the base; None if it has not been checked

    @property
    def installs(self) -> bool:
        return bool(self.workspace.get("install", {}).get("run"))

    def graph(self) -> dict[str, Any]:
        check = self.check.model_dump(mode="json", exclude_defaults=True)
        grants = (*ENDING_GRANTS, INSTALL_GRANT) if self.installs else ENDING_GRANTS
        profile = self._profile(self.model) | {
            "tools": dict.fromkeys(grants, True),
            "prompt": {"systemPrompt": _coder_prompt(self)},
        }
        nodes: list[dict[str, Any]] = [{"id": CODER, "check": check, "profile": profile}]
        again = {"on": "invalid", "maxTraversals": self.attempts - 1, "continuity": "resume"}
        edges = [_route(CODER, CODER, **again)] if self.attempts > 1 else []
        if self.review_model:
            profile = self._profile(self.review_model)
            nodes.append({"id": REVIEWER, "reviews": CODER, "readOnly": True, "profile": profile})
            edges += [
                _route(CODER, REVIEWER),
                _route(REVIEWER, {"finish": "approved"}),
                *([_route(REVIEWER, CODER, **again)] if self.attempts > 1 else []),
                _route(REVIEWER, REVIEWER, on="down", maxTraversals=_REVIEWER_RETRIES),
            ]
        return {
            "name": NAME,
            "workspace": self.workspace,
            **({"sandbox": self.sandbox} if self.sandbox else {}),
            "deliverable": {"describe": self.task, "check": check},
            "budget": self.budget,
            "perWorker": {"deadlineMs": _ATTEMPT_MS},
            "nodes": nodes,
            "entry": [CODER],
            "edges": edges,
        }

    def _profile(self, model: Model) -> dict[str, Any]:
        return {
            "harness": self.harness,
            "model": model.model_dump(mode="json", exclude_defaults=True),
        }


def job_of(graph: Graph) -> Job | None:
    """A graph's environment, check and first coder. None if it lacks one of them."""
    check, workspace = graph.deliverable.check, graph.workspace
    workers = {node.id: node for node in graph.agents.values() if not graph.is_lead(node)}
    if not (isinstance(check, CommandCheck) and workspace and workspace.repo and workers):
        return None
    coder = workers.get(CODER) or next(iter(workers.values()))
    reviewer = workers.get(REVIEWER) if is_fix(graph) else coder
    retries = (e.max_traversals or 0 for e in graph.routes if e.from_ == e.to == CODER)
    return Job(
        task=graph.deliverable.describe,
        workspace=workspace.model_dump(mode="json", exclude_defaults=True),
        sandbox=graph.sandbox.model_dump(mode="json", exclude_defaults=True),
        check=check,
        model=coder.profile.model,
        review_model=reviewer.profile.model if reviewer else None,
        harness=coder.profile.harness,
        attempts=1 + next(retries, 0) if is_fix(graph) else DEFAULT_ATTEMPTS,
        budget=graph.budget.model_dump(include={"max_usd", "max_tokens"}, exclude_none=True),
    )


def is_fix(graph: Graph) -> bool:
    return graph.name == NAME and graph.is_flow and bool(graph.workspace and graph.workspace.repo)


def _route(source: str, target: object, **keys: object) -> dict[str, Any]:
    return {"kind": "routes", "from": source, "to": target, **keys}


def _coder_prompt(job: Job) -> str:
    parts = [
        "You do one ticket in a git checkout whose dependencies are installed. Do all that it asks "
        "and nothing else, in the project's own style. Fix causes, and leave no scratch files. Do "
        "not commit. Changes that are already in the working tree are earlier work: keep them.",
        _about_the_sandbox(job),
        _about_the_check(job),
        "If the ticket is unclear in a way that the code cannot settle, call ask_question. If you "
        "cannot do it properly, call give_up. Both are better than a change that only looks done.",
        "End with a short account of what you changed and why. It goes into the commit message.",
    ]
    return "\n\n".join(parts)


def _about_the_sandbox(job: Job) -> str:
    history = job.workspace.get("history", 1)
    commits = {"full": "the whole history", 1: "only the last commit"}
    kept = commits.get(history, f"the last {history} commits")
    has_network = job.sandbox.get("egressPolicy", {}).get("mode", "blocked") != "blocked"
    listed = job.workspace.get("services", ())
    services = [each if isinstance(each, str) else each["name"] for each in listed]
    sentences = [
        "" if has_network else "Your sandbox has no network, so nothing can be downloaded in it.",
        f"To add a dependency, edit the manifest and call {INSTALL_GRANT}." if job.installs else "",
        f"These services are running: {', '.join(services)}." if services else "",
        f"For git log and git blame you have {kept}.",
    ]
    return " ".join(filter(None, sentences))


def _about_the_check(job: Job) -> str:
    check = job.check
    lines = [
        "Your change is judged in a fresh sandbox by these commands. Run them before you finish:",
        *(f"  {command}" for command in check.commands(without=job.failing_linters or ())),
    ]
    if check.may_fail == "base":
        lines.append("Tests that already fail may go on failing. No other test may fail.")
    if check.lint and job.failing_linters is None:
        lines.append("A linter that fails without your change too is left out.")
    if check.new_tests and "no-proof" not in check.waive:
        lines.append(
            f"Put tests where the project keeps them ({', '.join(check.new_tests)}). "
            + (
                "If the ticket changes behaviour, a test must fail without your change and pass "
                "with it. Documentation, configuration and refactoring need no new test."
                if job.review_model
                else "A test must fail without your change and pass with it."
            )
        )
    lines.append(
        "Change existing tests, the configuration of tests and linters, CI workflows and "
        "instructions for agents only where the ticket calls for it."
    )
    if protected := ", ".join((*check.protect, *check.protect_existing)):
        lines.append(f"Existing files that match {protected} may not change.")
    if job.review_model:
        lines.append("A second agent then reads the ticket and your diff, but not your report.")
    return "\n".join(lines)
