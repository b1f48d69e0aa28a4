"""A ticket's options, and the job that they make with a repository or an earlier run."""

import math
import os
from dataclasses import dataclass, replace
from typing import Any

from retinue.core.errors import BadInput
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.models.model import Model
from retinue.core.graph.models.profile import LOOP_HARNESS
from retinue.core.graph.models.workspace import Workspace
from retinue.core.graph.values import is_remote
from retinue.core.records.text import one_line
from retinue.host.config.settings import Settings
from retinue.jobs.graph_files import model_of
from retinue.jobs.ticket.graph import CODER, NAME, REVIEWER, Job
from retinue.models.defaults import DEFAULT_MODELS, EXAMPLE_MODEL, usable_defaults
from retinue.models.resolution import resolve_model
from retinue.repo.detection import Detected, detect

DEFAULT_ATTEMPTS = 3
DEFAULT_USD = 5
DEFAULT_TOKENS = 5_000_000

_KEYS = "OPENAI_API_KEY, ANTHROPIC_API_KEY, OPENROUTER_API_KEY or TANGLE_API_KEY"


@dataclass(frozen=True, kw_only=True)
class FixRequest:
    """The options that shape the graph. One that was not given is None or False."""

    task: str
    check: str | None = None
    install: str | None = None
    model: str | None = None
    harness: str | None = None
    attempts: int | None = None
    review: bool = False
    max_usd: float | None = None
    max_tokens: int | None = None
    from_run: str | None = None
    repo: str | None = None
    include_uncommitted: bool = False

    def __post_init__(self) -> None:
        if not self.task.strip():
            raise BadInput('the task is empty; say what to do, as in: retinue fix "Accept days"')
        model_of(self.model)
        for option in ("check", "install", "harness", "repo"):
            if (value := getattr(self, option)) is not None and not value.strip():
                raise BadInput(f"--{option} is empty; give it a value, or leave it out")
        for option, count in (("attempts", self.attempts), ("max-tokens", self.max_tokens)):
            if count is not None and count < 1:
                raise BadInput(f"--{option} is {count}, but must be at least 1")
        if self.max_usd is not None and not 0 < self.max_usd < math.inf:
            raise BadInput(f"--max-usd is {self.max_usd:g}, but must be an amount above 0")

    @property
    def location(self) -> str:
        repo = self.repo or "."
        return repo if is_remote(repo) else os.path.realpath(os.path.expanduser(repo))

    def differences(self, graph: Graph) -> list[str]:
        """The options that were given, and that contradict the graph of a run which has begun."""
        if (job := job_of(graph)) is None or graph.name != NAME:
            return ["the graph"]
        install = graph.workspace.install if graph.workspace else None
        pairs = {
            "TASK": (self.task, job.task),
            "--check": (self.check, job.check.command),
            "--install": (self.install and (self.install,), install and install.run),
            "--model": (self.model, f"{job.model.provider}/{job.model.default}"),
            "--harness": (self.harness, job.harness),
            "--attempts": (self.attempts, job.attempts),
            "--review": (self.review, job.review),
            "--max-usd": (self.max_usd, graph.budget.max_usd),
            "--max-tokens": (self.max_tokens, graph.budget.max_tokens),
            "--repo": (self.repo and self.location, job.workspace["repo"]),
            "--include-uncommitted": (
                self.include_uncommitted,
                job.workspace.get("includeUncommitted"),
            ),
        }
        return [name for name, (given, began) in pairs.items() if given and given != began]

    async def new_job(self, model: Model) -> tuple[Job, Detected]:
        """The job for the repository as it is now."""
        workspace: dict[str, Any] = {"repo": self.location}
        workspace |= {"includeUncommitted": True} if self.include_uncommitted else {}
        found = await self._detect(workspace)
        if found.check is None:
            known = "; ".join(one_line(guess, 400) for guess in found.guesses)
            raise BadInput(
                f"found no test command ({known}), so nothing could show that the task is done. "
                "Give one with --check COMMAND, and any install command with --install COMMAND"
            )
        job = Job(
            task=self.task,
            workspace=workspace | found.workspace,
            sandbox=found.sandbox,
            check=CommandCheck.model_validate(found.check),
            model=model,
            harness=self.harness or LOOP_HARNESS,
            attempts=self.attempts or DEFAULT_ATTEMPTS,
            review=self.review,
            budget=await self._budget(model, {}),
        )
        return job, found

    async def follow_up_job(self, earlier: Job) -> tuple[Job, tuple[str, ...]]:
        """The earlier job with this task and these options, and where its tests are."""
        if self.include_uncommitted and not earlier.workspace.get("includeUncommitted"):
            raise BadInput("a follow-up keeps the earlier base; leave out --include-uncommitted")
        workspace, check = dict(earlier.workspace), earlier.check
        workspace |= {"repo": self.location} if self.repo else {}
        if self.install:
            workspace["install"] = workspace.get("install", {}) | {"run": [self.install]}
            workspace["install"].pop("inputs", None)
        if self.check:
            check = CommandCheck(command=self.check, protect_existing=check.protect_existing)
        model = self.chosen_model() or earlier.model
        job = replace(
            earlier,
            task=self.task,
            workspace=workspace,
            check=check,
            model=model,
            harness=self.harness or earlier.harness,
            attempts=self.attempts or earlier.attempts,
            review=self.review or earlier.review,
            budget=await self._budget(model, {} if self.model else earlier.budget),
        )
        if self.check or check.new_tests:
            return job, check.new_tests
        found = await self._detect(workspace)
        detected = found.check is not None and found.check["command"] == check.command
        return job, found.test_paths if detected else ()

    def chosen_model(self) -> Model | None:
        named = model_of(self.model)
        return named and Model.model_construct(provider=named[0], default=named[1])

    async def _detect(self, workspace: dict[str, Any]) -> Detected:
        source = Workspace.model_construct(
            repo=workspace["repo"],
            ref=workspace.get("ref", "HEAD"),
            include_uncommitted=workspace.get("includeUncommitted", False),
        )
        try:
            return await detect(source, check=self.check, install=self.install)
        except BadInput as error:
            raise BadInput(str(error).replace("workspace.repo is", "the repository is")) from None

    async def _budget(self, model: Model, earlier: dict[str, Any]) -> dict[str, Any]:
        priced = (await resolve_model(model, None)).rates is not None
        if self.max_usd and not priced:
            raise BadInput(
                f'--max-usd cannot hold, since "{model.default}" has no known price. Use '
                "--max-tokens, or add the model's price to the graph from --print-graph"
            )
        caps = {"maxUsd": self.max_usd, "maxTokens": self.max_tokens}
        default = {"maxUsd": DEFAULT_USD} if priced else {"maxTokens": DEFAULT_TOKENS}
        return {key: cap for key, cap in caps.items() if cap} or earlier or default


def job_of(graph: Graph) -> Job | None:
    """A graph's environment, check and first coder. None if it lacks one of them."""
    check, workspace = graph.deliverable.check, graph.workspace
    workers = {node.id: node for node in graph.agents.values() if not graph.is_lead(node)}
    if not (isinstance(check, CommandCheck) and workspace and workspace.repo and workers):
        return None
    coder = workers.get(CODER) or next(iter(workers.values()))
    made_here = graph.name == NAME and graph.is_flow
    retries = (e.max_traversals or 0 for e in graph.routes if e.from_ == e.to == CODER)
    return Job(
        task=graph.deliverable.describe,
        workspace=workspace.model_dump(mode="json", exclude_defaults=True),
        sandbox=graph.sandbox.model_dump(mode="json", exclude_defaults=True),
        check=check,
        model=coder.profile.model,
        harness=coder.profile.harness,
        attempts=1 + next(retries, 0) if made_here else DEFAULT_ATTEMPTS,
        review=made_here and REVIEWER in workers,
        budget=graph.budget.model_dump(include={"max_usd", "max_tokens"}, exclude_none=True),
    )


def default_model(settings: Settings, *, needs_key: bool, remote: bool) -> Model:
    if usable := usable_defaults(settings.providers):
        return usable[0]
    if not needs_key:
        return Model(provider="openai", default=DEFAULT_MODELS["openai"])
    if remote:
        raise BadInput(f"with --remote, name a model that the hosts have: --model {EXAMPLE_MODEL}")
    raise BadInput(
        f"no API key is set. Set {_KEYS}, or name a model that needs none, "
        "such as --model ollama/NAME"
    )
