"""All that the bot writes to the forge. Each write looks first, so it is safe to repeat."""

from collections.abc import Sequence

import structlog
from temporalio import activity

from retinue.core.errors import BadInput
from retinue.core.payloads.bot import Feedback, Published, TicketState
from retinue.core.payloads.workspace import Base
from retinue.core.records.forge_text import inert
from retinue.core.records.ids import rebase_id
from retinue.core.records.outcome import Winner
from retinue.core.records.ticket import Ticket
from retinue.forges.protocol import Comment
from retinue.jobs.bot import texts
from retinue.jobs.bot.context import BotContext
from retinue.jobs.bot.reading import Reader
from retinue.journal.commits import (
    account,
    commit_message,
    for_repository,
    message_for_worker,
    report_of,
)
from retinue.journal.reports.issues import sentence_for
from retinue.journal.reports.markdown import markdown_of
from retinue.journal.view import View
from retinue.repo.workspaces.branches import Change, Repository
from retinue.repo.workspaces.diffs import Diffs
from retinue.runtime.client.lookup import opened_run
from retinue.runtime.client.reports import report_of_run
from retinue.workflows.bot import decisions
from retinue.workflows.bot.activities import MERGE_PULL, PUBLISH, SHOW_STATUS

log = structlog.get_logger()


class Writer:
    """The activities that push, open pull requests, comment and merge."""

    def __init__(self, bot: BotContext) -> None:
        self._bot, self._forge = bot, bot.forge

    @activity.defn(name=PUBLISH.name)
    async def publish(self, state: TicketState) -> Published | None:
        """None if a person has pushed since the round began."""
        run = await opened_run(self._bot.run(state.run_id))
        view, default = run.view, await self._bot.default_branch()
        winner = view.outcome.result if view.outcome else None
        if not (isinstance(winner, Winner) and state.result and view.pinned and view.pinned.commit):
            raise BadInput(f'the run "{view.run_id}" no longer has a result to push')
        if winner.out.patch != state.result.patch:
            raise BadInput(f'someone has retried the run "{view.run_id}", so its result changed')
        await self._bot.clone.fetch(default)
        if (commit := await self._push(state, view, winner, view.pinned, default)) is None:
            return None
        report = await report_of_run(run, Diffs(self._bot.blobs), 0)
        body = texts.pull_body(state.number, markdown_of(report))
        if number := state.pull:
            await self._forge.edit_pull(number, body)
        else:
            pull = await self._forge.pull_of(state.branch, default)
            title = inert(state.title) or f"Issue {state.number}"
            number = (
                pull or await self._forge.open_pull(state.branch, default, title, body)
            ).number
        pushed = commit if commit != state.head else None
        await self._reply(state, number, pushed, account(report_of(view, winner.worker_id)))
        return Published(pull=number, commit=commit, base=view.pinned.commit)

    @activity.defn(name=SHOW_STATUS.name)
    async def show_status(self, state: TicketState) -> None:
        shown, approval = state.shown, ""
        assert shown is not None
        if shown.stage == "needs-approval" and state.result:
            patch = await self._bot.blobs.get(state.result.patch)
            approval = texts.approval(state.result, patch, state.run_id)
        body = texts.marked("status", texts.status(shown, self._bot.config, approval))
        comments = await self._forge.comments(state.number)
        if (posted := self._find(comments, "status")) is None:
            await self._forge.comment(state.number, body)
        elif posted.body != body:
            await self._forge.edit_comment(posted.id, body)
        mark = f"question {state.execution}"
        if shown.stage == "needs-input" and not self._find(comments, mark):  # an edit tells no one
            await self._forge.comment(
                state.number, texts.marked(mark, texts.question(shown.detail))
            )
        log.info(sentence_for(shown.stage), **{"pull": shown.pull} if shown.pull else {})

    @activity.defn(name=MERGE_PULL.name)
    async def merge(self, state: TicketState) -> bool:
        """Whether it is merged. It decides again, since a retry may come hours after the look."""
        assert state.pull is not None
        assert state.pushed is not None
        seen = await Reader(self._bot).read_issue(state)
        decisions.take_comments(state, seen)
        step = decisions.decide(state, seen, self._bot.config)
        if isinstance(step, decisions.Merge):
            await self._forge.merge(state.pull, state.pushed, f"Closes #{state.number}")
            return True
        return step == decisions.End("merged")

    async def _push(
        self, state: TicketState, view: View, winner: Winner, base: Base, default: str
    ) -> str | None:
        """Add one commit with exactly the checked files. It is a merge if the base has moved."""
        clone, head = self._bot.clone, state.head
        tip = await clone.fetch(state.branch)
        repository = await Repository.open(clone.folder, base, self._bot.blobs)
        tree, parents = await repository.tree(winner.out.patch), [head] if head else []
        if not (head and await clone.contains(head, repository.start)):
            parents.append(repository.start)
        if head and parents == [head] and await clone.tree_of(head) == tree:
            return head
        if tip != head:
            ours = tip and await clone.commit_with(tree, parents, tip)
            if not (ours or head):
                raise BadInput(f"someone else has made the branch {state.branch}; delete it")
            return ours or None
        message = _message(state, view, winner, default)
        paths = await repository.changed(parents[0], tree)
        if winner.worker_id != rebase_id(view.run_id):
            message = for_repository(message, await repository.subjects(), paths, ())
        commit = await repository.commit_tree(Change(tree, message), *parents)
        await clone.push(commit, state.branch)
        return commit

    async def _reply(self, state: TicketState, pull: int, commit: str | None, report: str) -> None:
        """One reply in each thread, and one comment for all that is in none."""
        if not state.unanswered:
            return
        said = [*await self._forge.comments(pull), *await self._forge.reviews(pull)]
        existing = {each.id for each in said if each.kind == "line"}
        threads: dict[int | None, list[Feedback]] = {}
        for each in state.unanswered:
            threads.setdefault(each.thread if each.thread in existing else None, []).append(each)
        for thread, answered in threads.items():
            if not self._find(said, mark := f"reply {state.execution} {thread or 0}"):
                body = texts.marked(mark, texts.reply(answered, commit, report))
                await self._forge.comment(pull, body, thread)

    def _find(self, comments: Sequence[Comment], mark: str) -> Comment | None:
        return next((it for it in comments if texts.mark_of(it, self._bot.me) == mark), None)


def _message(state: TicketState, view: View, winner: Winner, default: str) -> str:
    if state.head is None:
        return message_for_worker(view, winner.worker_id)
    title = f"Merge {default}" if state.updated_for else "Address the review"
    if state.unanswered and all(each.is_check for each in state.unanswered):
        title = "Fix the failing checks"
    is_clean = winner.worker_id == rebase_id(view.run_id)
    report = "" if is_clean else report_of(view, winner.worker_id)
    waivers = view.outcome.waivers if view.outcome and not is_clean else ()
    return commit_message(Ticket(text=title), report, waivers, [("Run", view.run_id)])
