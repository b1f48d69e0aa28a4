"""The options of the ticket graph, and the job that they make with a repository or earlier work."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict, get_args

from retinue.core.budget.defaults import TICKET_TOKENS, TICKET_USD
from retinue.core.errors import BadInput
from retinue.core.graph.errors import listed, nearest, quoted
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.models.model import Model
from retinue.core.graph.models.profile import LOOP_HARNESS
from retinue.core.graph.models.workspace import Workspace
from retinue.core.graph.values import is_remote
from retinue.core.records.concerns import ConcernKind
from retinue.core.records.text import one_line
from retinue.host.config.settings import Settings
from retinue.jobs.graph_files import model_of
from retinue.jobs.ticket.graph import DEFAULT_ATTEMPTS, Job, is_fix, job_of
from retinue.models.defaults import DEFAULT_MODELS, EXAMPLE_MODEL, usable_defaults
from retinue.models.resolution import resolve_model
from retinue.repo.detection import Detected, detect

_KEYS = "OPENAI_API_KEY, ANTHROPIC_API_KEY, OPENROUTER_API_KEY or TANGLE_API_KEY"
_USUAL_TESTS = ("tests/", "test/", "test_*", "*_test.*", "*.test.*", "*.spec.*")


class NoTestCommand(BadInput):
    """Nothing in the repository says how its tests are run."""

    def __init__(self, found: Detected) -> None:
        self.found = found
        self.known = "; ".join(one_line(guess, 400) for guess in (*found.guesses, *found.left_out))
        super().__init__(
            f"found no test command ({self.known}), so no change could be checked. "
            "Give one with --check COMMAND, and any install command with --install COMMAND"
        )


class TicketArguments(TypedDict, total=False):
    """The keyword arguments that shape the ticket graph, in `fix` and `run_batch`."""

    repo: str | os.PathLike[str] | None
    check: str | None
    install: str | None
    setup: str | Sequence[str]
    services: str | Sequence[str]
    waive: str | Sequence[str]
    model: str | None
    review: bool | None
    review_model: str | None
    harness: str | None
    attempts: int | None
    include_uncommitted: bool


@dataclass(frozen=True, kw_only=True)
class TicketOptions:
    """The options that shape the ticket graph. One that was not given is None, False or empty."""

    repo: str | None = None
    check: str | None = None
    install: str | None = None
    setup: tuple[str, ...] = ()
    services: tuple[str, ...] = ()
    waive: tuple[str, ...] = ()
    model: str | None = None
    review: bool | None = None  # by default there is a reviewer
    review_model: str | None = None
    harness: str | None = None
    attempts: int | None = None
    include_uncommitted: bool = False
    max_usd: float | None = None  # for one ticket
    max_tokens: int | None = None

    @classmethod
    def of(cls, **given: Any) -> "TicketOptions":
        """From a command's options or a function's arguments, where a list may be one text."""
        for name in ("setup", "services", "waive"):
            value = given.get(name) or ()
            given[name] = (value,) if isinstance(value, str) else tuple(value)
        if given.get("repo") is not None:
            given["repo"] = os.fspath(given["repo"])
        return cls(**given)

    def __post_init__(self) -> None:
        model_of(self.model)
        model_of(self.review_model, "--review-model")
        if self.review_model and self.review is False:
            raise BadInput("--review-model needs a reviewer; leave out it or --no-review")
        texts = [(name, getattr(self, name)) for name in ("check", "install", "harness", "repo")]
        texts += [("setup", each) for each in self.setup]
        texts += [("service", each) for each in self.services]
        for option, value in texts:
            if value is not None and not value.strip():
                raise BadInput(f"--{option} is empty; give it a value, or leave it out")
        kinds = get_args(ConcernKind)
        if unknown := next((kind for kind in self.waive if kind not in kinds), None):
            hint = nearest(unknown, kinds) or f" The kinds are {listed(kinds)}."
            raise BadInput(f"--waive is {quoted(unknown)}, which is no kind of concern.{hint}")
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
        """The options that were given, and that contradict the graph of work that has begun."""
        if (job := job_of(graph)) is None or not is_fix(graph):
            return ["the graph"]
        assert graph.workspace is not None
        workspace, reviewer = graph.workspace, job.review_model
        pairs = {
            "--check": (self.check, job.check.command),
            "--install": (
                self.install and (self.install,),
                workspace.install and workspace.install.run[:1],
            ),
            "--setup": (self.setup, workspace.setup[-len(self.setup) :]),
            "--service": (set(self.services) - {each.name for each in workspace.services}, set()),
            "--waive": (set(self.waive), set(job.check.waive)),
            "--model": (self.model, name_of(job.model)),
            "--review": (self.review, reviewer is not None),
            "--no-review": (self.review is False, reviewer is None),
            "--review-model": (self.review_model, reviewer and name_of(reviewer)),
            "--harness": (self.harness, job.harness),
            "--attempts": (self.attempts, job.attempts),
            "--max-usd": (self.max_usd, graph.budget.max_usd),
            "--max-tokens": (self.max_tokens, graph.budget.max_tokens),
            "--repo": (self.repo and self.location, workspace.repo),
            "--include-uncommitted": (self.include_uncommitted, workspace.include_uncommitted),
        }
        return [name for name, (given, began) in pairs.items() if given and given != began]

    async def new_job(self, task: str, model: Model, ref: str = "") -> tuple[Job, Detected]:
        """The job for the repository now, or at `ref`. With no `task` it is for a batch."""
        workspace: dict[str, Any] = {"repo": self.location} | ({"ref": ref} if ref else {})
        workspace |= {"includeUncommitted": True} if self.include_uncommitted else {}
        found = await self._detect(workspace)
        if found.check is None:
            raise NoTestCommand(found)
        workspace |= found.workspace
        if self.setup:
            workspace["setup"] = [*workspace.get("setup", ()), *self.setup]
        review_model = self._review_model(model)
        check = CommandCheck.model_validate(
            found.check | {"newTests": found.test_paths or _USUAL_TESTS, "waive": self.waive}
        )
        # With no reviewer, only the tests that fail now can show that one ticket was done.
        if check.has_report and (review_model or not task):
            check = check.model_copy(update={"may_fail": "base"})
        if self._protects_tests(check, review_model):
            check = check.model_copy(update={"protect_existing": found.test_paths})
        job = Job(
            task=task,
            workspace=workspace,
            sandbox=found.sandbox,
            check=check,
            model=model,
            review_model=review_model,
            harness=self.harness or LOOP_HARNESS,
            attempts=self.attempts or DEFAULT_ATTEMPTS,
            budget=await self._budget(task, (model, review_model), {}),
        )
        return job, found

    async def follow_up_job(self, task: str, earlier: Job, *, accepted: bool) -> Job:
        """The earlier job, with this task and these options. Its work may have been `accepted`."""
        if self.include_uncommitted and not earlier.workspace.get("includeUncommitted"):
            raise BadInput("a follow-up keeps the earlier base; leave out --include-uncommitted")
        workspace, check = dict(earlier.workspace), earlier.check
        workspace |= {"repo": self.location} if self.repo else {}
        workspace |= {"setup": list(self.setup)} if self.setup else {}
        if self.services:
            listed = workspace.get("services", ())
            had = {each if isinstance(each, str) else each["name"] for each in listed}
            workspace["services"] = [*listed, *(name for name in self.services if name not in had)]
        if self.install:
            workspace["install"] = workspace.get("install", {}) | {"run": [self.install]}
            workspace["install"].pop("inputs", None)
        if self.check:
            kept = {"protect", "protect_existing", "lint"}
            check = CommandCheck(command=self.check, **check.model_dump(include=kept))
        model = _named(self.model) or earlier.model
        had_its_own = earlier.review_model not in (None, earlier.model)
        review_model = self._review_model(earlier.review_model if had_its_own else model)
        if earlier.review_model is None and not (self.review or self.review_model):
            review_model = None
        changes: dict[str, Any] = {
            "on_base": None,  # it is about the tree without the earlier changes
            "waive": self.waive,  # the earlier ones were given for another task
        }
        # With no reviewer, a command that the earlier work does not pass yet is proof enough.
        if not check.new_tests and (review_model or (accepted and not self.check)):
            changes["new_tests"] = (await self._detect(workspace)).test_paths or _USUAL_TESTS
        if "changed-tests" in self.waive and check.protect_existing == check.new_tests:
            changes["protect_existing"] = ()
        was_waived = "changed-tests" in earlier.check.waive and not check.protect_existing
        if was_waived and self._protects_tests(check, review_model):
            changes["protect_existing"] = (await self._detect(workspace)).test_paths
        other_models = self.model or self.review_model
        return replace(
            earlier,
            task=task,
            workspace=workspace,
            check=check.model_copy(update=changes),
            model=model,
            review_model=review_model,
            harness=self.harness or earlier.harness,
            attempts=self.attempts or earlier.attempts,
            budget=await self._budget(
                task, (model, review_model), {} if other_models else earlier.budget
            ),
        )

    def coder_model(self, settings: Settings, *, needs_key: bool, remote: bool = False) -> Model:
        """The model that was named, or else the default of the first provider whose key is set."""
        if model := _named(self.model) or next(iter(usable_defaults(settings.providers)), None):
            return model
        if not needs_key:
            return Model(provider="openai", default=DEFAULT_MODELS["openai"])
        if remote:
            raise BadInput(
                f"with --remote, name a model that the hosts have: --model {EXAMPLE_MODEL}"
            )
        raise BadInput(
            f"no API key is set. Set {_KEYS}, or name a model that needs none, "
            "such as --model ollama/NAME"
        )

    def _protects_tests(self, check: CommandCheck, review_model: Model | None) -> bool:
        """With no report and no reviewer, nothing else would notice a weakened test."""
        return not (check.has_report or review_model or "changed-tests" in self.waive)

    def _review_model(self, default: Model | None) -> Model | None:
        return None if self.review is False else _named(self.review_model) or default

    async def _detect(self, workspace: dict[str, Any]) -> Detected:
        source = Workspace.model_construct(
            repo=workspace["repo"],
            ref=workspace.get("ref", "HEAD"),
            include_uncommitted=workspace.get("includeUncommitted", False),
        )
        try:
            return await detect(
                source, check=self.check, install=self.install, services=self.services
            )
        except BadInput as error:
            raise BadInput(str(error).replace("workspace.repo is", "the repository is")) from None

    async def _budget(
        self, task: str, models: Sequence[Model | None], earlier: dict[str, Any]
    ) -> dict[str, Any]:
        unpriced = [
            model.default
            for model in filter(None, models)
            if (await resolve_model(model, None)).rates is None
        ]
        if self.max_usd and unpriced:
            raise BadInput(
                f'--max-usd cannot hold, since "{unpriced[0]}" has no known price. Use '
                "--max-tokens, or add the model's price to the graph from `retinue init --repo`"
            )
        caps = {"maxUsd": self.max_usd, "maxTokens": self.max_tokens}
        default = {"maxTokens": TICKET_TOKENS} if unpriced else {"maxUsd": TICKET_USD}
        given = {key: cap for key, cap in caps.items() if cap}
        return given or earlier or (default if task else {})  # a batch has its own defaults


def name_of(model: Model) -> str:
    return f"{model.provider}/{model.default}"


def _named(option: str | None) -> Model | None:
    named = model_of(option)
    return named and Model.model_construct(provider=named[0], default=named[1])
