"""Planning an eval: a batch whose items are the repository's last changes, each on its parent."""

import uuid
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from retinue.checks.grading import graded_files
from retinue.core.backlog.plan import check_batch_id, parse_input
from retinue.core.errors import BadInput
from retinue.core.graph.models.model import Model
from retinue.core.graph.rules import parse_graph
from retinue.core.payloads.batch_changes import BatchBudget, Resume
from retinue.core.payloads.cases import CASES, Case
from retinue.core.records.hidden_text import visible
from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.jobs.hosting import BatchWork
from retinue.jobs.ticket.graph import CODER, Job
from retinue.jobs.ticket.options import NoTestCommand, TicketOptions
from retinue.repo.detection import Detected
from retinue.repo.workspaces.past_changes import PastChange, past_changes
from retinue.runtime.client.batch_handle import Batch, describe_batch
from retinue.runtime.client.connection import connect

DEFAULT_LAST = 10


@dataclass(frozen=True, kw_only=True)
class EvalRequest:
    """What `retinue eval` was asked. The caps are for all of its cases together."""

    options: TicketOptions
    last: int | None = None
    ref: str | None = None  # by default the main branch
    upstream: bool = False
    parallel: int
    max_usd: float | None = None
    max_tokens: int | None = None


@dataclass(frozen=True)
class PlannedEval:
    """The cases, the oldest first, and what was detected for the newest one."""

    cases: tuple[Case, ...]
    job: Job
    found: Detected
    upstream: bool


async def eval_work(
    settings: Settings,
    request: EvalRequest,
    eval_id: str | None,
    *,
    needs_key: bool,
    remote: bool = False,
    planned: Callable[[PlannedEval], None] = lambda _: None,
) -> BatchWork:
    """A new eval, or the one that has this id: the branch may have moved since that began."""
    home, options = Home(settings), request.options
    if options.include_uncommitted:
        raise BadInput("an eval replays commits; leave out --include-uncommitted")
    if request.upstream and options.attempts:
        raise BadInput("with --upstream there is one patch to judge; leave out --attempts")
    if eval_id is not None:
        check_batch_id(eval_id)
        if await describe_batch(eval_id, temporal := await connect(home)):
            return await _existing(Batch(eval_id, temporal, home.blobs()), request)
    calls_a_model = not request.upstream or options.review is not False
    model = options.coder_model(settings, needs_key=needs_key and calls_a_model, remote=remote)
    items, plan = await _plan(home, request, model)
    planned(plan)
    given = {
        "graph": next(case.graph for case in plan.cases if case.graph),
        "items": items,
        "cases": await home.blobs().put(CASES.dump_json(plan.cases)),
        "budget": {"maxUsd": request.max_usd, "maxTokens": request.max_tokens},
        "parallel": request.parallel,
        "merge": False,
    }
    return BatchWork(parse_input(given), eval_id or f"eval-{uuid.uuid4().hex[:10]}")


async def _plan(
    home: Home, request: EvalRequest, model: Model
) -> tuple[list[dict[str, str]], PlannedEval]:
    options, items, cases = request.options, list[dict[str, str]](), list[Case]()
    detected, undetected = list[tuple[Job, Detected]](), list[NoTestCommand]()
    changes = past_changes(options.location, request.ref, request.last or DEFAULT_LAST)
    async with aclosing(changes):
        async for change in changes:
            case = Case(
                commit=change.commit, patch=await home.blobs().put(change.patch), graph=None
            )
            try:
                detected.append(await options.new_job("", model, ref=change.parent))
                cases.append(_with_job(case, change, detected[-1][0], upstream=request.upstream))
            except NoTestCommand as error:
                undetected.append(error)
                cases.append(case.model_copy(update={"problem": f"on its parent, Retinue {error}"}))
            has_text = visible(change.message, keep_tags=True).text.strip()
            task = change.message if has_text else "(No message.)"
            items.append({"id": change.commit[:12], "task": task})
    if not cases:
        raise BadInput(
            f"{options.location} has no change to replay, since it has only one commit. If it is a "
            "shallow clone, run `git fetch --unshallow` in it"
        )
    if not detected:
        raise undetected[0]
    return items[::-1], PlannedEval(tuple(cases[::-1]), *detected[0], request.upstream)


def _with_job(case: Case, change: PastChange, job: Job, *, upstream: bool) -> Case:
    graph = _without_coder(job) if upstream else _with_own_install(job).graph()
    has_tests = bool(graded_files(job.check, change.paths))
    return case.model_copy(update={"graph": graph, "has_tests": has_tests, "upstream": upstream})


def _with_own_install(job: Job) -> Job:
    """With `inputs`, a cached install could hold what a later commit had built, such as `dist/`."""
    if "install" not in job.workspace:
        return job
    install = {key: value for key, value in job.workspace["install"].items() if key != "inputs"}
    return replace(job, workspace=job.workspace | {"install": install})


def _without_coder(job: Job) -> dict[str, Any]:
    """The coder's node only passes on the patch that the run starts from."""
    graph = replace(job, attempts=1).graph()
    coder, *others = graph["nodes"]
    return graph | {"nodes": [{"id": CODER, "command": "true", "check": coder["check"]}, *others]}


async def _existing(batch: Batch, request: EvalRequest) -> BatchWork:
    view = await batch.view()
    if not (cases := view.backlog.cases):
        raise BadInput(f'"{batch.id}" is the id of a batch; choose another')
    graph, upstream = parse_graph(view.backlog.graph), any(case.upstream for case in cases)
    differing = ["--upstream"] if request.upstream != upstream else []
    differing += request.options.differences(graph) if graph.agents else []
    if request.last and request.last != len(cases):  # the repository may have had no more
        assert graph.workspace is not None
        again = past_changes(graph.workspace.repo or ".", cases[-1].commit, request.last)
        differing += ["--last"] if len([it.commit async for it in again]) != len(cases) else []
    if differing:
        raise BadInput(
            f'the eval "{batch.id}" exists, and differs in {", ".join(differing)}. '
            "Choose a new --id"
        )
    caps = BatchBudget(max_usd=request.max_usd, max_tokens=request.max_tokens)
    return BatchWork(None, batch.id, (Resume(budget=caps),))
