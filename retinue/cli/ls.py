"""`retinue ls`."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import Json, command

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings
    from retinue.runtime.client.lookup import ListedRun


app = typer.Typer()


@command(app)
async def ls(
    settings: Settings,
    where: Annotated[
        str | None, typer.Option(metavar="QUERY", help="Such as \"RetinueResult = 'winner'\".")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="List at most N runs.")] = 50,
    as_json: Json = False,
) -> None:
    """List runs: the open ones, then the latest."""
    from retinue.cli.render import output
    from retinue.runtime.client.lookup import recent_runs

    found = await recent_runs(settings, where, limit)
    if as_json:
        output.print_json(found)
    elif found:
        header = ("run", "graph", "result", "tokens", "cost", "started", "took")
        output.print_lines(*output.columns([header, *map(_cells, found)]))
        messages = dict.fromkeys(each.waiting.message for each in found if each.waiting)
        output.print_lines(*(output.plain(message, "yellow") for message in messages))
    else:
        output.print_lines("No runs.")


def _cells(run: ListedRun) -> tuple[str, ...]:
    from retinue.core.records.text import one_line
    from retinue.journal.reports.text import dollars, duration

    spent, took = run.spent, (run.ended_at or datetime.now(UTC)) - run.started_at
    return (
        one_line(run.run_id, 200),
        one_line(run.graph or "-", 24),
        run.waiting.state if run.waiting else run.result or run.state,
        f"{spent.tokens.total:,}" if spent else "-",
        dollars(spent) if spent and spent.usd is not None else "-",
        f"{run.started_at.astimezone():%b %d %H:%M}",
        duration(took.total_seconds()),
    )
