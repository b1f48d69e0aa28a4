"""Doing one task in a repository, with no graph file."""

import os
from contextlib import nullcontext
from typing import Unpack

from retinue.core.graph.errors import InvalidGraph
from retinue.core.records.outcome import Outcome
from retinue.host.config.logs import configure_logs
from retinue.host.config.settings import load_settings
from retinue.jobs.ticket.plan import Planner, in_terms_of_options
from retinue.jobs.ticket.request import FixRequest
from retinue.runtime.host import run_graph
from retinue.runtime.options import HostArguments, HostOptions
from retinue.runtime.wiring import configured_endpoints


async def fix(
    task: str,
    *,
    repo: str | os.PathLike[str] | None = None,
    check: str | None = None,
    install: str | None = None,
    model: str | None = None,
    harness: str | None = None,
    attempts: int | None = None,
    review: bool = False,
    max_usd: float | None = None,
    max_tokens: int | None = None,
    include_uncommitted: bool = False,
    run_id: str | None = None,
    from_run: str | None = None,
    **arguments: Unpack[HostArguments],
) -> Outcome:
    """Do what `retinue fix` does, and return the outcome. It takes the arguments of `Host`.

    With the `run_id` of an earlier call it resumes that run. Cancelling the call cancels the run.
    """
    options, settings = HostOptions.of(arguments), load_settings()
    configure_logs(settings, own_process=False)
    request = FixRequest(
        task=task.strip(),
        check=check,
        install=install,
        model=model,
        harness=harness,
        attempts=attempts,
        review=review,
        max_usd=max_usd,
        max_tokens=max_tokens,
        from_run=from_run,
        repo=None if repo is None else os.fspath(repo),
        include_uncommitted=include_uncommitted,
    )
    planner = Planner(
        settings=settings.model_copy(update={"providers": configured_endpoints(settings, options)}),
        request=request,
        host=lambda: nullcontext(options),
        codec=options.codec,
    )
    try:
        graph = await planner.graph(run_id)
        return await run_graph(graph, run_id=run_id, from_run=from_run, **arguments)
    except InvalidGraph as error:
        raise in_terms_of_options(error) from None
