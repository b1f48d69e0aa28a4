"""Committing a winner, or what a batch landed, to a branch."""

import asyncio
import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field

from retinue.checks.patch_concerns import secrets_and_large_files
from retinue.core.errors import BadInput
from retinue.core.graph.values import is_remote
from retinue.core.payloads.batch import Alone
from retinue.core.payloads.origin import EarlierCommit
from retinue.core.payloads.workspace import Base
from retinue.core.records.concerns import Waiver
from retinue.core.records.outcome import Winner
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.ticket import Ticket, issue_named
from retinue.host.config.logs import library_settings
from retinue.host.config.settings import Settings
from retinue.jobs.batch_changes import checked_trees
from retinue.journal.archive import Archive
from retinue.journal.batch_view import BatchView, ItemView
from retinue.journal.commits import commit_message, for_repository, message_for_worker, report_of
from retinue.journal.origin import passed_the_check
from retinue.repo.workspaces.branches import Change, Repository
from retinue.runtime.client.lookup import OpenedBatch, OpenedRun, open_run_or_batch

PREVIOUS = "previous"  # in place of a worker: the winner from before a retry or a rebase
_EARLIER_ITEMS = "Add the changes of earlier items\n"
_WAIVABLE = ("secret", "large-file")

Step = tuple[BlobRef | None, str]  # a commit's patch against the base, and its message


class Commit(Record):
    id: str
    subject: str


class Applied(Record):
    """The branch that `apply` made, added to or updated."""

    repo: Path
    branch: str
    base: str | None  # the commit that the branch starts from
    commits: tuple[Commit, ...] = ()  # oldest first
    added: int = 0  # how many of the commits were not on the branch before
    old_tip: str | None = None  # if the branch had commits of an earlier result
    warnings: tuple[str, ...] = ()
    each: tuple["Applied", ...] = ()  # with `each`: the items' branches, and no commits here
    left_out: dict[str, str] = Field(default_factory=dict)  # by item: why it has no branch


@dataclass(frozen=True, kw_only=True)
class ApplyOptions:
    branch: str
    worker: str | None = None
    repo: Path | None = None
    each: bool = False
    closes: str | None = None
    waive: Collection[str] = ()
    sign: bool = True

    def __post_init__(self) -> None:
        if unknown := [kind for kind in self.waive if kind not in _WAIVABLE]:
            raise BadInput(f"apply can waive only {' and '.join(_WAIVABLE)}, not {unknown[0]!r}")
        if self.closes is not None and not issue_named(self.closes):
            raise BadInput("--closes takes an issue, such as 12, owner/repo#12 or ENG-12")


async def apply(
    run: str | os.PathLike[str],
    *,
    branch: str,
    worker: str | None = None,
    repo: str | os.PathLike[str] | None = None,
    each: bool = False,
    closes: str | None = None,
    waive: Collection[str] = (),
    sign: bool = True,
) -> Applied:
    """Commit a run's winner, or what a batch landed, on a branch. `run` is an id or an export.

    The working tree and the index stay as they are, and a second call adds nothing.
    """
    settings = library_settings()
    options = ApplyOptions(
        branch=branch,
        worker=worker,
        repo=Path(repo) if repo else None,
        each=each,
        closes=closes,
        waive=waive,
        sign=sign,
    )
    return await apply_run(settings, os.fspath(run), options)


async def apply_run(settings: Settings, name: str, options: ApplyOptions) -> Applied:
    opened = await open_run_or_batch(settings, name)
    if isinstance(opened, OpenedRun):
        if options.each:
            raise BadInput(f'--each needs a batch, and "{opened.view.run_id}" is a run')
        base, steps = await _of_run(opened, options)
        named = opened.view.started.repo if opened.view.started else None
        target = await _Target.open(opened.view.run_id, named, base, opened, options)
        return await target.whole(steps)
    view = opened.view
    if options.worker or options.closes or not (view.progress.merge or options.each):
        why = "this batch merged nothing, so use --each"
        if options.worker or options.closes:
            why = "WORKER and --closes are for a single run"
        raise BadInput(f"{why}; to commit one item, name its run: {view.batch_id}.ITEM")
    if not (view.progress.base and view.done() and (view.progress.landed_tree or options.each)):
        raise BadInput(f'the batch "{view.batch_id}" has landed no change, so there is no commit')
    named = (view.backlog.graph.get("workspace") or {}).get("repo")
    target = await _Target.open(view.batch_id, named, view.progress.base, opened, options)
    if options.each:
        made = await _apply_each(settings, opened, target)
    else:
        made = await target.whole(
            [(it.state.tree, await _message(opened, it)) for it in view.done()]
        )
    unchanged = [
        f"The retry of the item {it.item.id} failed, so its commit is the one from before."
        for it in view.done()
        if it.state.failed_retry
    ]
    return made.model_copy(update={"warnings": (*unchanged, *made.warnings)})


@dataclass(frozen=True)
class _Target:
    """Makes the branches of one run or batch."""

    work_id: str
    folder: Path
    repository: Repository
    options: ApplyOptions
    first: Sequence[Step]  # the user's uncommitted changes, if the base has any

    @classmethod
    async def open(
        cls,
        work_id: str,
        named: str | None,
        base: Base,
        opened: OpenedRun | OpenedBatch,
        options: ApplyOptions,
    ) -> Self:
        """`named` is the graph's repository."""
        recorded = Path(named) if named and not is_remote(named) else None
        folder = options.repo or (recorded if recorded and recorded.is_dir() else Path.cwd())
        repository = await Repository.open(folder, base, opened.blobs, sign=options.sign)
        await repository.check_name(options.branch)
        patch = await repository.uncommitted()
        first = [(None, await _message_for_uncommitted(work_id, patch, options))] if patch else []
        return cls(work_id, folder, repository, options, first)

    async def whole(self, steps: Sequence[Step]) -> Applied:
        made = await self.branch(self.options.branch, steps)
        return made.model_copy(update={"warnings": await self.warnings()})

    async def branch(self, name: str, steps: Sequence[Step]) -> Applied:
        repository, changes = self.repository, list[Change]()
        subjects, remotes = await repository.subjects(), await repository.remotes()
        for patch, message in (*self.first, *steps):
            before, tree = (
                changes[-1].tree if changes else repository.start,
                await repository.tree(patch),
            )
            paths = await repository.changed(before, tree)
            changes.append(Change(tree, for_repository(message, subjects, paths, remotes)))
        made = await repository.commit(name, changes, self.work_id)
        commits = tuple(
            Commit(id=commit, subject=change.message.partition("\n")[0])
            for commit, change in zip(made.commits, changes, strict=True)
        )
        return Applied(
            repo=self.folder,
            branch=name,
            base=repository.start,
            commits=commits,
            added=made.added,
            old_tip=made.old_tip,
        )

    async def warnings(self) -> tuple[str, ...]:
        if not (moved := await self.repository.moved(but_not=self.options.branch)):
            return ()
        branch, count = moved
        return (
            f"The branch {branch} has moved by {count} commit{'s' * (count != 1)} since the work "
            "began, and the result was not checked there. To move it and check it: "
            f"retinue rebase {shlex.quote(self.work_id)}",
        )


async def _message_for_uncommitted(work_id: str, patch: bytes, options: ApplyOptions) -> str:
    """No check has looked at these files, and an untracked one may not be meant for a commit."""
    concerns = await asyncio.to_thread(secrets_and_large_files, patch)
    if refused := [each for each in concerns if each.kind not in options.waive]:
        facts = "; ".join(f"{each.kind}: {each.message}" for each in refused)
        raise BadInput(
            f"the uncommitted changes that the work began on would be committed too ({facts}). "
            f"To leave them out, run `retinue rebase {shlex.quote(work_id)}` first. To commit "
            f"them, pass {' '.join(f'--waive {each.kind}' for each in refused)}"
        )
    waivers = [Waiver(kind=each.kind, reason=each.message, by="user") for each in concerns]
    # With no id in its message, a follow-up's branch starts with the same commit.
    return commit_message(Ticket(text="Uncommitted changes"), "", waivers, [])


async def _of_run(run: OpenedRun, options: ApplyOptions) -> tuple[Base, list[Step]]:
    async def stored(commits: Sequence[EarlierCommit]) -> list[Step]:
        return [(each.patch, (await run.blobs.get(each.message)).decode()) for each in commits]

    view, name = run.view, options.worker
    follows = view.started.follows if view.started else None
    previous = follows.redo.winner if follows and follows.redo else None
    if name == PREVIOUS and previous:
        return previous.base, await stored(previous.commits)
    result = view.outcome.result if view.outcome else None
    winner = result if isinstance(result, Winner) else None
    if winner and (name is None or view.agent(name).worker_id == winner.worker_id):
        worker_id, out = winner.worker_id, winner.out
    elif name is None:
        why = "has no winner" if view.ended else "has not ended"
        way = f". For its earlier winner, give the worker `{PREVIOUS}`" if previous else ""
        raise BadInput(f'the run "{view.run_id}" {why}, so there is nothing checked to commit{way}')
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
    steps = await stored(follows.commits if follows else ())
    if view.inherited and not steps:  # an item of a batch
        steps.append((view.inherited, _EARLIER_ITEMS))
    message = message_for_worker(view, worker_id, issue_named(options.closes))
    return view.pinned, [*steps, (out.patch, message)]


async def _message(batch: OpenedBatch, each: ItemView) -> str:
    """The item's run has its author's report and its waivers, unless that has expired."""
    run_id = each.state.run_ids[-1]
    view = (await batch.run(run_id)).view
    report = each.state.output.content if each.state.output else ""
    if view.outcome and isinstance(view.outcome.result, Winner):
        report = report_of(view, view.outcome.result.worker_id)
    trailers = [("Item", each.item.id), ("Run", run_id)]
    trailers += [("Check", check) for check in each.state.checks]
    waivers = view.outcome.waivers if view.outcome else ()
    return commit_message(each.item.ticket, report, waivers, trailers)


async def _apply_each(settings: Settings, batch: OpenedBatch, target: _Target) -> Applied:
    """An item that fails without the others, or whose branch is refused, does not stop the rest."""
    merged = batch.view.progress.merge
    view = await _with_checked_trees(settings, batch) if merged else batch.view
    messages = {each.state.index: await _message(batch, each) for each in view.done()}
    branches, left_out, steps_of = [], {}, dict[str, list[Step]]()
    for each in view.done():
        alone, name = each.state.alone, f"{target.options.branch}/{each.item.id}"
        if not merged:  # its own run has checked its tree
            own = (each.state.patch, messages[each.state.index])
            steps = steps_of[each.item.id] = [*_steps_before(each, steps_of), own]
        elif alone is None or alone.failure:
            why = alone.failure.message if alone and alone.failure else "it was not checked"
            left_out[each.item.id] = f"without the other items, {why}"
            continue
        else:
            steps = list(zip(alone.trees, (messages[index] for index in alone.items), strict=True))
        try:
            branches.append(await target.branch(name, steps))
        except BadInput as error:
            left_out[each.item.id] = str(error)
    return Applied(
        repo=target.folder,
        branch=target.options.branch,
        base=target.repository.start,
        added=sum(each.added for each in branches),
        warnings=await target.warnings(),
        each=tuple(branches),
        left_out=left_out,
    )


def _steps_before(each: ItemView, steps_of: Mapping[str, list[Step]]) -> list[Step]:
    """The commits of the item whose tree it started from, or else one for the merge of several."""
    if (start := each.state.merge_base) is None:
        return []
    earlier = (steps_of[name] for name in each.item.after if name in steps_of)
    return next((steps for steps in earlier if steps[-1][0] == start), [(start, _EARLIER_ITEMS)])


def _has_verdict(alone: Alone | None) -> bool:
    return alone is not None and (not alone.failure or alone.failure.kind in ("check", "conflict"))


async def _with_checked_trees(settings: Settings, batch: OpenedBatch) -> BatchView:
    if not all(_has_verdict(each.state.alone) for each in batch.view.done()):
        if not isinstance(batch.source, Archive):
            return await checked_trees(settings, batch.view.batch_id)
        raise BadInput("--each checks each item's own tree, so name the batch and not its export")
    return batch.view
