"""Committing a winner, or what a batch landed, to a branch."""

import os
from dataclasses import dataclass
from pathlib import Path

from retinue.core.errors import BadInput
from retinue.core.graph.values import is_remote
from retinue.core.payloads.workspace import Base
from retinue.core.records.outcome import Winner
from retinue.core.records.record import Record
from retinue.host.config.logs import configure_logs
from retinue.host.config.settings import Settings, load_settings
from retinue.journal.commits import commit_message, message_for_worker
from retinue.journal.origin import passed_the_check
from retinue.repo.workspaces.branches import Change, commit_to_branch
from retinue.runtime.client.lookup import OpenedBatch, OpenedRun, open_run_or_batch


@dataclass(frozen=True)
class _Delivery:
    base: Base
    repo: str | None  # as the graph named it
    changes: list[Change]


class Commit(Record):
    id: str
    subject: str


class Applied(Record):
    """The branch that `apply` made or added to."""

    repo: Path
    branch: str
    base: str | None  # the commit that the work began on
    commits: tuple[Commit, ...]  # oldest first
    added: int  # how many of the commits were not on the branch before


async def apply(
    run: str | os.PathLike[str],
    *,
    branch: str,
    worker: str | None = None,
    repo: str | os.PathLike[str] | None = None,
) -> Applied:
    """Commit a run's winner, or what a batch landed, on a branch. `run` is an id or an export.

    The working tree and the index stay as they are, and a second call adds nothing.
    """
    settings = load_settings()
    configure_logs(settings, own_process=False)
    return await apply_run(settings, os.fspath(run), worker, branch, Path(repo) if repo else None)


async def apply_run(
    settings: Settings, name: str, worker: str | None, branch: str, repo: Path | None
) -> Applied:
    opened = await open_run_or_batch(settings, name)
    if isinstance(opened, OpenedBatch):
        delivery = _of_batch(opened, worker)
    else:
        delivery = await _of_run(opened, worker)
    recorded = Path(delivery.repo) if delivery.repo and not is_remote(delivery.repo) else None
    repo = repo or (recorded if recorded and recorded.is_dir() else Path.cwd())
    made = await commit_to_branch(repo, branch, delivery.base, delivery.changes, opened.blobs)
    commits = tuple(
        Commit(id=commit, subject=change.message.partition("\n")[0])
        for commit, change in zip(made.commits, delivery.changes, strict=True)
    )
    return Applied(
        repo=repo, branch=branch, base=delivery.base.commit, commits=commits, added=made.added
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
