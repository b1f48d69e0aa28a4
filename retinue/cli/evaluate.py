"""`retinue eval`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import (
    App,
    Backend,
    Detach,
    Json,
    MaxTokens,
    MaxUsd,
    Remote,
    Script,
    command,
)
from retinue.cli.ticket_options import Ticket, with_ticket_options

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings


app = typer.Typer()


@command(app, "eval")
@with_ticket_options
async def evaluate(
    settings: Settings,
    *,
    last: Annotated[
        int | None,
        typer.Option(min=1, max=1000, metavar="N", help="How many changes. [default: 10]"),
    ] = None,
    upstream: Annotated[
        bool, typer.Option("--upstream", help="Judge each real patch, in place of a coder's.")
    ] = False,
    ref: Annotated[
        str | None,
        typer.Option("--ref", metavar="REF", help="The newest change. [default: the main branch]"),
    ] = None,
    eval_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The same id again resumes the eval.")
    ] = None,
    max_usd: MaxUsd = None,
    max_tokens: MaxTokens = None,
    parallel: Annotated[
        int, typer.Option(min=1, max=256, metavar="N", help="Cases that run at once.")
    ] = 4,
    as_json: Json = False,
    ticket: Ticket,
    app: App = None,
    backend: Backend = None,
    script: Script = None,
    remote: Remote = False,
    detach: Detach = False,
) -> int:
    """Measure Retinue on your repository's last changes.

    Each change's message is a ticket, done on the change's parent and graded with the change's
    own tests. The exit status is 0 if every case ran, however many were solved.
    """
    from retinue.cli.follow import start_and_follow
    from retinue.cli.render.fix import PlanPrinter, planning
    from retinue.core.payloads.batch import Item
    from retinue.jobs.evaluation import EvalRequest, eval_work
    from retinue.jobs.saved_options import SavedOptions
    from retinue.jobs.ticket.options import TicketOptions
    from retinue.journal.batch_start import caps_for

    saved = SavedOptions.of(app, backend, None, script, None)
    if remote:
        saved.refuse_for_remote()
    request = EvalRequest(
        options=TicketOptions.of(**ticket),
        last=last,
        ref=ref,
        upstream=upstream,
        parallel=parallel,
        max_usd=max_usd,
        max_tokens=max_tokens,
    )
    printer = PlanPrinter(to_stderr=as_json)
    with planning():
        asked = await eval_work(
            settings,
            request,
            eval_id,
            needs_key=not script,
            remote=remote,
            planned=printer.cases,
        )
    if (given := asked.given) and isinstance(given.items, list):
        caps, default = await caps_for(given, Item.model_validate(given.items[0]))
        printer.caps(caps | default)
    return await start_and_follow(settings, asked, saved, as_json=as_json, remote=remote)
