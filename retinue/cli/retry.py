"""`retinue retry` and `rebase`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import (
    App,
    Backend,
    Detach,
    Json,
    NewMaxTokens,
    NewMaxUsd,
    Patch,
    Script,
    command,
)

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings


app = typer.Typer()


@command(app)
async def retry(
    settings: Settings,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run, a batch, or BATCH.ITEM.")],
    text: Annotated[str, typer.Argument(metavar="[TEXT]", help="An answer or a request.")] = "",
    max_usd: NewMaxUsd = None,
    max_tokens: NewMaxTokens = None,
    patch: Patch = None,
    as_json: Json = False,
    app: App = None,
    backend: Backend = None,
    script: Script = None,
    detach: Detach = False,
) -> int:
    """Send work back to its author.

    The author goes on with its conversation and its changes. The new result replaces the old one.
    """
    from retinue.cli.follow import start_and_follow
    from retinue.jobs.batch_changes import Caps
    from retinue.jobs.retry import plan_retry
    from retinue.jobs.saved_options import SavedOptions

    given = SavedOptions.of(app, backend, None, script, patch)
    plan = await plan_retry(settings, run, text, Caps(max_usd, max_tokens))
    saved = plan.options(settings, given)
    return await start_and_follow(settings, plan.work, saved, as_json=as_json, remote=plan.remote)


@command(app)
async def rebase(
    settings: Settings,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's or a batch's id.")],
    onto: Annotated[
        str | None, typer.Option(metavar="REF", help="[default: the branch that it began on]")
    ] = None,
    max_usd: NewMaxUsd = None,
    max_tokens: NewMaxTokens = None,
    patch: Patch = None,
    as_json: Json = False,
    app: App = None,
    backend: Backend = None,
    script: Script = None,
    detach: Detach = False,
) -> int:
    """Move a result to a newer commit, and check it there.

    Only a change that conflicts or fails there goes back to its author.
    """
    from retinue.cli.follow import start_and_follow
    from retinue.jobs.batch_changes import Caps
    from retinue.jobs.retry import plan_rebase
    from retinue.jobs.saved_options import SavedOptions

    given = SavedOptions.of(app, backend, None, script, patch)
    plan = await plan_rebase(settings, run, onto, Caps(max_usd, max_tokens))
    saved = plan.options(settings, given)
    return await start_and_follow(settings, plan.work, saved, as_json=as_json, remote=plan.remote)
