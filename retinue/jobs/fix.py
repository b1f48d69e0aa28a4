"""Doing one task in a repository, with no graph file."""

from contextlib import nullcontext
from typing import Any, Unpack, cast

from retinue.core.errors import BadInput
from retinue.core.graph.errors import nearest
from retinue.core.records.outcome import Outcome
from retinue.host.config.logs import library_settings
from retinue.jobs.ticket.options import TicketArguments, TicketOptions
from retinue.jobs.ticket.plan import Planner, errors_about_options
from retinue.runtime.launcher import RunLauncher
from retinue.runtime.options import HostArguments, HostOptions
from retinue.runtime.wiring import configured_endpoints


class FixArguments(TicketArguments, HostArguments, total=False):
    """The options of the ticket graph, and the arguments of `Host`."""


async def fix(
    task: str,
    *,
    max_usd: float | None = None,
    max_tokens: int | None = None,
    run_id: str | None = None,
    from_run: str | None = None,
    **arguments: Unpack[FixArguments],
) -> Outcome:
    """Do what `retinue fix` does, and return the outcome. It takes the arguments of `Host`.

    With the `run_id` of an earlier call it resumes that run. Cancelling the call cancels the run.
    """
    planner, host = planner_for(arguments, max_usd=max_usd, max_tokens=max_tokens)
    with errors_about_options():
        plan = await planner.for_run(task.strip(), run_id, from_run)
        async with RunLauncher(host) as launcher:
            return await launcher.run(plan.graph, run_id, None, from_run, plan.origin)


def planner_for(arguments: FixArguments, **caps: float | None) -> tuple[Planner, HostOptions]:
    """From a user's keyword arguments, which no type checker may have seen."""
    given: dict[str, Any] = dict(arguments)
    for name in given.keys() - (known := FixArguments.__optional_keys__):
        raise BadInput(f'there is no argument "{name}".{nearest(name, known)}')
    ticket = {name: given.pop(name) for name in TicketArguments.__optional_keys__ & given.keys()}
    host, settings = HostOptions.of(cast(HostArguments, given)), library_settings()
    planner = Planner(
        settings=settings.model_copy(update={"providers": configured_endpoints(settings, host)}),
        options=TicketOptions.of(**ticket, **caps),
        host=lambda: nullcontext(host),
        codec=host.codec,
    )
    return planner, host
