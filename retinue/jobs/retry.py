"""Sending a run back to its author, and moving its result to a newer base.

Either starts a new execution under the run's id, so its result replaces the earlier one. A batch
is sent a change instead.
"""

import asyncio
import os
import shlex
from dataclasses import dataclass
from typing import Self, Unpack

import structlog
from temporalio.converter import PayloadCodec

from retinue.core.budget.account import amount_of, caps_of, in_words
from retinue.core.errors import BadInput
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.models.workspace import Workspace
from retinue.core.payloads.agent import MAX_MESSAGE
from retinue.core.payloads.batch_changes import Change, Rebase, Retry
from retinue.core.payloads.origin import EarlierCommit, FollowUp, LastWinner, Redo, RunOrigin
from retinue.core.payloads.patches import Merge, Revision
from retinue.core.payloads.workspace import Base
from retinue.core.records.batch import BatchOutcome
from retinue.core.records.hidden_text import as_plain_text
from retinue.core.records.outcome import NoWinner, Outcome, Winner
from retinue.core.records.record import BlobRef
from retinue.core.records.text import cut
from retinue.core.records.ticket import Ticket
from retinue.host.config.home import Home
from retinue.host.config.logs import library_settings
from retinue.host.config.settings import Settings
from retinue.jobs.batch_changes import Caps, find_item, finish
from retinue.jobs.hosting import BatchWork, RunWork, submit
from retinue.jobs.saved_options import SavedOptions, SavedOptionsStore
from retinue.journal.commits import MAX_SECTION, message_for_worker, report_of
from retinue.journal.origin import conversations_of, unreviewed_in
from retinue.journal.view import View
from retinue.repo.workspaces import check_source
from retinue.repo.workspaces.pinning import pin
from retinue.repo.workspaces.rebasing import against_new_base
from retinue.runtime.client import run_handle
from retinue.runtime.client.batch_handle import Batch
from retinue.runtime.client.connection import connect
from retinue.runtime.client.run_handle import Run
from retinue.runtime.launcher import RunLauncher
from retinue.runtime.options import HostArguments, HostOptions
from retinue.storage.blobs.store import BlobStore

log = structlog.get_logger()


@dataclass(frozen=True)
class Branch:
    """A result's branch after people have pushed to it. The work goes on from there."""

    base: str  # a commit
    patch: BlobRef | None


@dataclass(frozen=True)
class Plan:
    """The work that a retry or a rebase asks for, and where it runs."""

    work: RunWork | BatchWork
    remote: bool  # on the shared hosts, as before

    def options(self, settings: Settings, given: SavedOptions) -> SavedOptions:
        """The work keeps the options that it had."""
        if self.remote:
            return given
        return given.over(SavedOptionsStore(Home(settings)).of(str(self.work.id)))


async def retry(
    run: str,
    text: str = "",
    *,
    max_usd: float | None = None,
    max_tokens: int | None = None,
    **arguments: Unpack[HostArguments],
) -> Outcome | BatchOutcome:
    """Send work back to its author with an answer or a request, and return its new outcome.

    It takes the arguments of `Host`.
    """
    settings, caps = library_settings(), Caps(max_usd, max_tokens)
    plan = await plan_retry(settings, run, text, caps, arguments.get("codec"))
    return await _finish(settings, plan, arguments)


async def rebase(
    run: str,
    *,
    onto: str | None = None,
    max_usd: float | None = None,
    max_tokens: int | None = None,
    **arguments: Unpack[HostArguments],
) -> Outcome | BatchOutcome:
    """Move a result to a newer base and check it there. It takes the arguments of `Host`."""
    settings, caps = library_settings(), Caps(max_usd, max_tokens)
    plan = await plan_rebase(settings, run, onto, caps, arguments.get("codec"))
    return await _finish(settings, plan, arguments)


async def plan_retry(
    settings: Settings,
    name: str,
    text: str,
    caps: Caps,
    codec: PayloadCodec | None = None,
    branch: Branch | None = None,
) -> Plan:
    request = as_plain_text(text.strip())
    if request.note:
        log.warning(request.note)
    if found := await find_item(settings, name, codec):
        if len(request.text) > MAX_MESSAGE:
            raise BadInput(f"the text is over the limit of {MAX_MESSAGE:,} characters")
        return _of_batch(found[0], Retry(item=found[1], text=request.text.strip()), caps)
    run = await _EarlierRun.find(settings, name, codec)
    return Plan(await run.retry(request.text.strip(), caps, branch), run.is_remote)


async def plan_rebase(
    settings: Settings,
    name: str,
    onto: str | None,
    caps: Caps,
    codec: PayloadCodec | None = None,
    branch: Branch | None = None,
) -> Plan:
    if onto is not None and (not onto.strip() or onto.startswith("-") or len(onto) > 1000):
        raise BadInput(f"--onto {cut(onto, 100)!r} is not a branch, a tag or a commit")
    if found := await find_item(settings, name, codec):
        if found[1] is not None:
            raise BadInput(f'all the items of a batch share one base; rebase "{found[0].id}"')
        await _require_ref(found[0], onto)
        return _of_batch(found[0], Rebase(onto=onto), caps)
    run = await _EarlierRun.find(settings, name, codec)
    return Plan(await run.rebase(onto, caps, branch), run.is_remote)


async def pin_at(graph: Graph, ref: str, home: Home, blobs: BlobStore) -> Base:
    """Store the graph's repository as it is at `ref`."""
    assert graph.workspace is not None
    return await pin(
        graph.workspace.model_copy(update={"ref": ref, "include_uncommitted": False}),
        blobs,
        allowed=None,
        scratch=home.folder("scratch"),
        checks=[each for each in graph.checks if isinstance(each, CommandCheck)],
    )


async def _require_ref(batch: Batch, onto: str | None) -> None:
    """In a repository that is on this machine. For any other, the batch's host refuses the ref."""
    repo = ((await batch.view()).backlog.graph.get("workspace") or {}).get("repo")
    if onto and isinstance(repo, str) and await asyncio.to_thread(os.path.isdir, repo):
        try:
            await check_source(Workspace(repo=repo, ref=onto), allowed=None)
        except BadInput as error:
            raise BadInput(str(error).replace("workspace.ref", "--onto")) from None


def _of_batch(batch: Batch, change: Change, caps: Caps) -> Plan:
    """A batch stays on its task queue, and a host that does not serve that only follows it."""
    return Plan(BatchWork(None, batch.id, (*caps.changes, change)), remote=False)


async def _finish(
    settings: Settings, plan: Plan, arguments: HostArguments
) -> Outcome | BatchOutcome:
    if isinstance(work := plan.work, BatchWork):
        return await finish(work, arguments)
    if plan.remote and not arguments.get("task_queue"):
        started = await submit(settings, work, lambda: None)
        assert isinstance(started.handle, Run)
        return await started.handle.outcome()
    async with RunLauncher(HostOptions.of(arguments)) as launcher:
        return await launcher.run(work.graph, work.id, None, origin=work.origin)


@dataclass(frozen=True)
class _EarlierRun:
    """Plans a run's next execution. Repeating a request resumes or shows the one that it began."""

    home: Home
    run: Run
    execution: str
    is_remote: bool  # shared hosts ran it
    graph: Graph
    origin: RunOrigin
    view: View

    @classmethod
    async def find(cls, settings: Settings, name: str, codec: PayloadCodec | None) -> Self:
        home = Home(settings)
        temporal = await connect(home, codec)
        run = await run_handle.find_run(name, temporal, home.blobs())
        found = await run_handle.describe_run(name, temporal)
        assert found is not None
        if found.close_time and await run_handle.open_children(found, temporal):
            raise BadInput(f'the run "{name}" is still cleaning up; run `retinue resume {name}`')
        graph, origin = await run_handle.input_of(name, temporal)
        if origin.batch:
            raise BadInput(f'the run "{name}" is an item of a batch that no longer exists')
        is_remote = found.task_queue == settings.task_queue
        return cls(
            home, run, found.run_id, is_remote, graph, origin, View(name, await run.journal())
        )

    async def retry(self, request: str, caps: Caps, branch: Branch | None) -> RunWork:
        redo, result = self.origin.redo, self._result
        repeated = redo is not None and redo.merge is None and redo.request == request
        if repeated and (not self.view.ended or isinstance(result, Winner)):
            return RunWork(self.graph, self.run.id)
        self._require_ended()
        lost = result if isinstance(result, NoWinner) else None
        question = lost.detail if lost and lost.reason == "needs-input" else None
        if not request and (question or isinstance(result, Winner)):
            why = f"asked: {cut(question, 500)}\nAnswer" if question else "won. Ask for a change"
            command = f'retinue retry {shlex.quote(self.run.id)} "TEXT"'
            raise BadInput(f'the run "{self.run.id}" {why} with: {command}')
        added = ""
        if question:
            added = f"\n\n## A question, and its answer\n\n{question}\n\nAnswer: {request}"
        elif request and not repeated:
            added = f"\n\n## A later request\n\n{request}"
        redo = Redo(replaces=self.execution, request=request, winner=await self._last_winner())
        origin = self._next_origin(redo, added)
        if branch:
            base = await self._pin(branch.base, origin.base)
            moved = _on_base(origin, base) if base != origin.base else origin
            origin = moved.model_copy(update={"patch": branch.patch})
        if not request and (unreviewed := unreviewed_in(self.view, self.graph)):
            origin = origin.model_copy(update={"unreviewed": unreviewed})
        elif lost and not question:
            reason = lost.failure.reason if lost.failure else lost.detail
            origin = _with_follows(origin, reason=cut(reason, MAX_SECTION))
        return RunWork(self._next_graph(caps, added), self.run.id, origin=origin)

    async def rebase(self, onto: str | None, caps: Caps, branch: Branch | None) -> RunWork:
        redo = self.origin.redo
        was_rebase = redo is not None and redo.merge is not None
        if was_rebase and not self.view.ended:
            return RunWork(self.graph, self.run.id)
        self._require_ended()
        winner, workspace = await self._last_winner(), self.graph.workspace
        if not (workspace and workspace.repo):
            raise BadInput(f'the run "{self.run.id}" had no repository, so it has no base to move')
        if not winner or not (branch or was_rebase or isinstance(self._result, Winner)):
            raise BadInput(
                f'the run "{self.run.id}" has no winning patch to move; try `retinue retry` first'
            )
        ref = onto if onto is not None else winner.base.branch or workspace.ref
        base, blobs = await self._pin(ref), self.run.blobs
        if branch:
            out = winner.out.model_copy(update={"patch": branch.patch})
            old = await self._pin(branch.base, winner.base)
            winner = winner.model_copy(update={"base": old, "out": out})
        if base.commit == winner.base.commit and isinstance(self._result, Winner):
            log.warning(f"the result is already on {ref}, so there is nothing to move")
            return RunWork(self.graph, self.run.id)
        start, patch = await against_new_base(winner.base, base, (None, winner.out.patch), blobs)
        revisions = (
            Revision(id="(old base)", patch=start),
            Revision(id="(new base)", patch=None, parents=("(old base)",)),
            Revision(id="(your change)", patch=patch, parents=("(old base)",)),
        )
        merge = Merge(heads=(revisions[1].id, revisions[2].id), revisions=revisions)
        origin = self._next_origin(Redo(replaces=self.execution, merge=merge, winner=winner), "")
        return RunWork(self._next_graph(caps, ""), self.run.id, origin=_on_base(origin, base))

    async def _pin(self, ref: str, known: Base | None = None) -> Base:
        if known and known.commit == ref:
            return known
        try:
            return await pin_at(self.graph, ref, self.home, self.run.blobs)
        except BadInput as error:
            raise BadInput(str(error).replace("workspace.ref", "--onto")) from None

    @property
    def _result(self) -> Winner | NoWinner | None:
        return self.view.outcome.result if self.view.outcome else None

    def _require_ended(self) -> None:
        if not self.view.ended:
            raise BadInput(
                f'the run "{self.run.id}" has not ended; wait for it, cancel it, or tell its agent '
                "something with `retinue steer`"
            )

    async def _last_winner(self) -> LastWinner | None:
        view, result, follows = self.view, self._result, self.origin.follows
        if not (isinstance(result, Winner) and result.out.patch and view.pinned and view.outcome):
            return self.origin.redo.winner if self.origin.redo else None
        message = await self.run.blobs.put(message_for_worker(view, result.worker_id).encode())
        own = EarlierCommit(patch=result.out.patch, message=message)
        return LastWinner(
            base=view.pinned,
            commits=(*(follows.commits if follows else ()), own),
            out=result.out,
            report=cut(report_of(view, result.worker_id), MAX_SECTION),
            waivers=view.outcome.waivers,
            review=view.outcome.review,
        )

    def _next_origin(self, redo: Redo, added: str) -> RunOrigin:
        """From the winner's patch, or else from the last one that an author left."""
        view, origin, result = self.view, self.origin, self._result
        authors = [it for it in view.workers.values() if it.settled and not it.read_only]
        base, patch, worker_id = view.pinned or origin.base, origin.patch, view.lead.worker_id
        if isinstance(result, Winner):
            patch, worker_id = result.out.patch, result.worker_id
        elif left := [
            (it.settled.patch, it.worker_id) for it in authors if it.settled and it.settled.patch
        ]:
            patch, worker_id = left[-1]
        elif origin.redo and origin.redo.merge and redo.winner:  # a rebase that merged nothing
            base, patch = redo.winner.base, redo.winner.out.patch
        earlier = origin.follows
        follows = FollowUp(
            worker_id=worker_id,
            task=earlier.task if earlier and not earlier.accepted else "",
            accepted=False,
            commits=earlier.commits if earlier else (),
            redo=redo,
        )
        ticket = origin.ticket or Ticket(text=self.graph.deliverable.describe)
        conversations = origin.conversations | conversations_of(view, view.workers.get(worker_id))
        changes = {
            "base": base,
            "patch": patch,
            "conversations": conversations,
            "follows": follows,
            "unreviewed": None,
            "spent": view.spent.model_copy(
                update={"iterations": 0}
            ),  # its workers are counted anew
            "ticket": ticket.model_copy(update={"text": ticket.text + added}),
        }
        return origin.model_copy(update=changes)

    def _next_graph(self, caps: Caps, added: str) -> Graph:
        graph, spent = self.graph, self.view.spent
        budget = graph.budget.model_copy(
            update={name: cap for name, cap in vars(caps).items() if cap}
        )
        for channel, cap in caps_of(budget).items():
            if (used := amount_of(spent, channel)) >= cap:
                option = "--max-tokens" if channel == "tokens" else "--max-usd"
                raise BadInput(
                    f'the run "{self.run.id}" has spent {in_words(channel, used)} of '
                    f"{in_words(channel, cap)}; raise its cap with {option}"
                )
        task = graph.deliverable.describe + added
        deliverable = graph.deliverable.model_copy(update={"describe": task})
        return graph.model_copy(update={"deliverable": deliverable, "budget": budget})


def _on_base(origin: RunOrigin, base: Base) -> RunOrigin:
    """What was known of the old base goes. Earlier runs' commits become part of this one."""
    stale = dict.fromkeys(("patch", "inherited", "report", "base_result"))
    return _with_follows(origin.model_copy(update=stale | {"base": base}), commits=())


def _with_follows(origin: RunOrigin, **fields: object) -> RunOrigin:
    assert origin.follows is not None
    return origin.model_copy(update={"follows": origin.follows.model_copy(update=fields)})
