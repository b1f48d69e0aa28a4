"""`retinue apply`."""

from dataclasses import dataclass
from pathlib import Path

from retinue.cli.lookup import OpenedBatch, OpenedRun, open_run_or_batch
from retinue.cli.render import output
from retinue.core.errors import BadInput
from retinue.core.graph.values import is_remote
from retinue.core.payloads.workspace import Base
from retinue.core.records.outcome import Winner
from retinue.host.config.settings import Settings
from retinue.journal.commits import commit_message, message_for_worker
from retinue.journal.origin import passed_the_check
from retinue.repo.workspaces.branches import Change, commit_to_branch


@dataclass(frozen=True)
class _Delivery:
    base: Base
    repo: str | None  # as the graph named it
    changes: list[Change]


async def apply_run(
    settings: Settings, name: str, worker: str | None, branch: str, repo: Path | None, as_json: bool
) -> None:
    opened = await open_run_or_batch(settings, name)
    if isinstance(opened, OpenedBatch):
        delivery = _of_batch(opened, worker)
    else:
        delivery = await _of_run(opened, worker)
    recorded = Path(delivery.repo) if delivery.repo and not is_remote(delivery.repo) else None
    repo = repo or (recorded if recorded and recorded.is_dir() else Path.cwd())
    made = await commit_to_branch(repo, branch, delivery.base, delivery.changes, opened.blobs)
    if as_json:
        where = {"branch": branch, "repo": repo, "base": delivery.base.commit}
        return output.print_json(where | {"commits": made.commits, "added": made.added})
    count = f"{made.added} commit{'s' * (made.added != 1)}"
    said = f"Added {count} to" if made.added else "Nothing to add: the commits are already on"
    subjects = (change.message.partition("\n")[0] for change in delivery.changes)
    return output.print_lines(
        f"{said} the branch {branch} in {repo}, on {str(delivery.base.commit)[:12]}.",
        *(f"  {commit[:12]} {line}" for commit, line in zip(made.commits, subjects, strict=True)),
    )


async def _of_run(run: OpenedRun, name: str | None) -> _Delivery:
    view = run.view
    result = view.outcome.result if view.outcome else None
    winner = result if isinstance(result, Winner) else None
    if winner and (name is None or view.agent(name).worker_id == winner.worker_id):
        worker_id, out = winner.worker_id, winner.out
    elif name is None:
        why = "has no winner" if view.ended else "has not ended"
        raise BadInput(f'the run "{view.run_id}" {why}, so there is nothing checked to commit')
    else:
        worker_id, settled = view.agent(name).worker_id, view.agent(name).settled
        if not (settled and settled.output and passed_the_check(view, view.agent(name))):
            raise BadInput(
                f"{worker_id} did not pass the run's check, so it is not committed; "
                "`retinue patch` gives its changes"
            )
        out = settled.output
    if out.patch is None:
        raise BadInput(f"{worker_id} changed no file, so there is nothing to commit")
    if view.pinned is None or view.started is None:
        raise BadInput(f'the run "{view.run_id}" has no recorded base; use `retinue patch`')
    changes = [
        Change(each.patch, (await run.blobs.get(each.message)).decode())
        for each in (view.started.follows.commits if view.started.follows else ())
    ]
    changes.append(Change(out.patch, message_for_worker(view, worker_id)))
    return _Delivery(view.pinned, view.started.repo, changes)


def _of_batch(batch: OpenedBatch, worker: str | None) -> _Delivery:
    view = batch.view
    if worker or not view.progress.merge:
        why = "a batch has no workers of its own" if worker else "this batch merged nothing"
        raise BadInput(f"{why}; to commit one item, name its run: {view.batch_id}.ITEM")
    if not (view.progress.landed_tree and view.progress.base):
        raise BadInput(f'the batch "{view.batch_id}" has landed no change, so there is no commit')
    changes = []
    for each in view.done():
        trailers = [("Item", each.item.id), ("Run", each.state.run_ids[-1])]
        trailers += [("Check", check) for check in each.state.checks]
        message = commit_message(each.item.task, each.state.output, trailers)
        changes.append(Change(each.state.tree, message))
    workspace = view.backlog.graph.get("workspace") or {}
    return _Delivery(view.progress.base, workspace.get("repo"), changes)
