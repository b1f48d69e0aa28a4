"""`retinue apply`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli.options import Json, Worker, run_command

if TYPE_CHECKING:
    from retinue.host.config.settings import Settings


app = typer.Typer()


@app.command()
def apply(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's or a batch's id, or an exported file.")
    ],
    branch: Annotated[str, typer.Option(metavar="NAME", help="The branch to create.")],
    worker: Worker = None,
    repo: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="[default: the run's repository, or else this folder]"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Commit a winner, or what a batch landed.

    The commits go on a new branch, on the commit that the run started from. The working tree and
    the index stay as they are.
    """

    async def work(settings: Settings) -> None:
        from retinue.cli.render import output
        from retinue.jobs.apply import apply_run

        made = await apply_run(settings, run, worker, branch, repo)
        if as_json:
            where = {"branch": branch, "repo": made.repo, "base": made.base}
            commits = [commit.id for commit in made.commits]
            return output.print_json(where | {"commits": commits, "added": made.added})
        count = f"{made.added} commit{'s' * (made.added != 1)}"
        said = f"Added {count} to" if made.added else "Nothing to add: the commits are already on"
        return output.print_lines(
            f"{said} the branch {branch} in {made.repo}, on {str(made.base)[:12]}.",
            *(f"  {commit.id[:12]} {commit.subject}" for commit in made.commits),
        )

    run_command(work)
