"""`retinue apply`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import Json, Worker, command

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings
    from retinue.jobs.apply import Applied


app = typer.Typer()


@command(app)
async def apply(
    settings: Settings,
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's or a batch's id, or an exported file.")
    ],
    branch: Annotated[str, typer.Option(metavar="NAME", help="The branch to create or update.")],
    worker: Worker = None,
    repo: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="[default: the run's repository, or else this folder]"),
    ] = None,
    each: Annotated[
        bool, typer.Option("--each", help="A branch NAME/ITEM for each item of a batch.")
    ] = False,
    closes: Annotated[
        str | None, typer.Option(metavar="ISSUE", help="The issue that a run's commit closes.")
    ] = None,
    waive: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help="Allow a secret or a large-file in uncommitted work."),
    ] = None,
    no_sign: Annotated[
        bool, typer.Option("--no-sign", help="Do not sign, although git is set to.")
    ] = False,
    as_json: Json = False,
) -> int:
    """Commit a winner, or what a batch landed.

    The commits go on a branch of their own, on the commit that the work started from. The working
    tree and the index stay as they are.
    """
    from retinue.cli.render import output
    from retinue.jobs.apply import ApplyOptions, apply_run

    options = ApplyOptions(
        branch=branch,
        worker=worker,
        repo=repo,
        each=each,
        closes=closes,
        waive=waive or (),
        sign=not no_sign,
    )
    made = await apply_run(settings, run, options)
    if as_json:
        output.print_json(_as_json(made))
    else:
        output.print_lines(
            *(line for one in (made.each if each else [made]) for line in _lines(one)),
            *(f"No branch for the item {name}: {why}" for name, why in made.left_out.items()),
            *made.warnings,
        )
    return 1 if made.left_out else 0


def _as_json(made: Applied) -> dict[str, object]:
    commits = [commit.id for commit in made.commits]
    more = {
        "oldTip": made.old_tip,
        "warnings": made.warnings,
        "each": [_as_json(one) for one in made.each],
        "leftOut": made.left_out,
    }
    always = {"branch": made.branch, "repo": made.repo, "base": made.base, "commits": commits}
    return always | {"added": made.added} | {key: value for key, value in more.items() if value}


def _lines(made: Applied) -> list[str]:
    count = f"{made.added} commit{'s' * (made.added != 1)}"
    said = f"Added {count} to" if made.added else "Nothing to add: the commits are already on"
    was = f" Its old tip was {made.old_tip}." if made.old_tip else ""
    return [
        f"{'Updated' if was else said} the branch {made.branch} in {made.repo}, "
        f"on {str(made.base)[:12]}.{was}",
        *(f"  {commit.id[:12]} {commit.subject}" for commit in made.commits),
    ]
