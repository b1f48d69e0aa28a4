"""`retinue drop` and `add`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import (
    App,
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
async def drop(
    settings: Settings,
    item: Annotated[str, typer.Argument(metavar="BATCH.ITEM")],
    patch: Patch = None,
    as_json: Json = False,
    app: App = None,
    script: Script = None,
    detach: Detach = False,
) -> int:
    """Take an item out of a batch, with the items that come after it.

    The others are merged and checked again. Only one that then fails goes back to its author.
    """
    from retinue.cli.follow import change_and_follow
    from retinue.jobs.batch_changes import plan_drop
    from retinue.jobs.saved_options import SavedOptions

    given = SavedOptions.of(app, None, None, script, patch)
    return await change_and_follow(settings, await plan_drop(settings, item), given, as_json)


@command(app)
async def add(
    settings: Settings,
    batch: Annotated[str, typer.Argument(metavar="BATCH")],
    items: Annotated[Path, typer.Argument(metavar="ITEMS", help="JSON, YAML or CSV.")],
    max_usd: NewMaxUsd = None,
    max_tokens: NewMaxTokens = None,
    patch: Patch = None,
    as_json: Json = False,
    app: App = None,
    script: Script = None,
    detach: Detach = False,
) -> int:
    """Add items to a batch that is open or has ended. They share its budget."""
    from retinue.cli.follow import change_and_follow
    from retinue.jobs.batch_changes import Caps, plan_add
    from retinue.jobs.saved_options import SavedOptions

    given = SavedOptions.of(app, None, None, script, patch)
    asked = await plan_add(settings, batch, items, Caps(max_usd, max_tokens))
    return await change_and_follow(settings, asked, given, as_json)
