"""One issue, from its label to its merge: look at the forge, decide, act, and look again."""

import asyncio
from contextlib import suppress
from typing import Any, get_args

from temporalio import workflow
from temporalio.exceptions import FailureError

from retinue.core.payloads.bot import (
    STATUS_MEMO,
    TICKET_WORKFLOW,
    BotConfig,
    BudgetRequest,
    NeedsPerson,
    Problem,
    Report,
    Round,
    RoundEnd,
    Seen,
    Stage,
    Status,
    TicketState,
)
from retinue.core.payloads.status import Summary
from retinue.workflows.bot import activities, decisions
from retinue.workflows.bot.common import LongLived, today
from retinue.workflows.bot.decisions import End, Merge, Publish, Wait, Work
from retinue.workflows.common.cancellation import Stopped, wait_until
from retinue.workflows.common.children import send_signal
from retinue.workflows.common.failures import reason_of
from retinue.workflows.common.notifications import notify

_GATHER_SECONDS = 5  # at most, and no longer than the time between polls
_AFTER_ERROR_SECONDS = 60


@workflow.defn(name=TICKET_WORKFLOW, sandboxed=False)
class Ticket(LongLived):
    """While it waits it has no timer and no activity, apart from one for a running round."""

    @workflow.init
    def __init__(self, config: BotConfig, state: TicketState) -> None:
        super().__init__()
        self.config, self.state = config, state
        self._must_look = True
        self._round: asyncio.Task[RoundEnd] | None = None
        self._reported: Report | None = None

    @workflow.run
    async def run(self, _: BotConfig, __: TicketState) -> TicketState:
        await self.scope.shield(self._live())
        return self.state

    @workflow.signal
    def look(self, config: BotConfig) -> None:
        self.config, self._must_look = config, True

    @workflow.signal
    def grant(self, request: BudgetRequest) -> None:
        if self.state.request and self.state.request.id == request.id:
            self.state.request, self._must_look = request, True

    @workflow.signal
    def pause(self) -> None:
        self.scope.stop("stopped", "the bot was cancelled")

    def next_input(self) -> list[Any]:
        return [self.config, self.state]

    async def _live(self) -> None:
        state = self.state
        await self.checkpoint(self.config)
        self._remember()
        self._follow_round()
        with suppress(Stopped):
            while not state.ending:
                await self._step()
                await self.checkpoint(self.config)
        if not state.ending:
            state.ending = "cancelled" if "cancelled" in self.scope.reasons else "paused"
        if self._round:
            await self.runner.run(activities.CANCEL_ROUND, state.run_id, "cancel the round")
            await self._end_round()
            if state.problem and state.problem.stage == "failed":  # only since it was cancelled
                state.problem = None
        state.request = None
        await self._show(state.ending, state.refusal)
        self._must_look = True
        while self._must_look:  # the bot must learn that no one acted on what it signalled
            self._must_look, self._reported = False, None
            await self._report(ended=True)

    async def _step(self) -> None:
        self._must_look = False
        if self._round and self._round.done():
            await self._end_round()
        try:
            seen = await self.runner.run(activities.READ_ISSUE, self.state, "read the issue")
        except FailureError:  # such as many hosts in a row that died
            await self.scope.sleep(_AFTER_ERROR_SECONDS)
            return
        decisions.take_comments(self.state, seen)
        match decisions.decide(self.state, seen, self.config):
            case End(ending):
                self.state.ending = ending
            case Wait(stage, detail):
                await self._wait(stage, detail)
            case Work() | Publish() if seen.run_is_gone:
                decisions.forget_run(self.state)
            case Work() as work:
                await self._work(work, seen)
            case Publish():
                await self._publish()
            case Merge():
                await self._merge()

    async def _wait(self, stage: Stage, detail: str = "") -> None:
        if stage not in ("working", "waits-for-budget"):
            self.state.request = None
        await self._report()
        await self._show(stage, detail)
        await wait_until(self._has_news)

    def _has_news(self) -> bool:
        return bool(self._must_look or self.scope.reasons or (self._round and self._round.done()))

    async def _work(self, work: Work, seen: Seen) -> None:
        state, wants = self.state, decisions.budget_left(self.state, self.config)
        if (request := state.request) is None or (request.caps, request.wants) != (
            self.config.caps,
            wants,
        ):
            await self._ask_for_budget(wants)
            return
        if request.granted is None:
            self._reported = None  # a bot that was terminated has forgotten the request
            await self._wait("waits-for-budget")
            return
        await self._show("working")
        self.scope.raise_if_stopped()
        asked = Round(
            state=state,
            cap=round(request.spent_before + request.granted, 6),
            head=seen.pull and seen.pull.head,
            feedback=work.feedback,
            onto=work.onto,
        )
        try:
            execution = await self.runner.run(activities.BEGIN_ROUND, asked, "begin a round")
        except FailureError as error:
            state.problem = Problem(stage="failed", detail=reason_of(error))
        else:
            decisions.round_began(state, asked, execution)
            self._follow_round()

    async def _ask_for_budget(self, wants: float) -> None:
        """The next step looks again, and so also finds what arrived with the feedback."""
        self.state.request = BudgetRequest(
            id=str(workflow.uuid4()),
            caps=self.config.caps,
            wants=wants,
            spent_before=self.config.amount(self.state.spent),
            after_day=self.state.after_day,
        )
        await self._report()
        await self.scope.sleep(min(_GATHER_SECONDS, self.config.interval))

    def _follow_round(self) -> None:
        if self.state.running:
            waiting = self.runner.run(activities.WAIT_FOR_ROUND, self.state, "wait for the round")
            self._round = asyncio.create_task(waiting)

    async def _end_round(self) -> None:
        assert self._round is not None
        try:
            end = await self._round
        except FailureError as error:
            problem = Problem(stage="failed", detail=reason_of(error))
            end = RoundEnd(spent=self.state.spent, problem=problem)
        self._round = None
        decisions.round_ended(self.state, end, today())
        await self._report()

    async def _publish(self) -> None:
        try:
            done = await self.runner.run(activities.PUBLISH, self.state, "push and reply")
        except FailureError as error:
            self.state.problem = Problem(stage="failed", detail=reason_of(error))
        else:
            decisions.published(self.state, done)

    async def _merge(self) -> None:
        detail = ""
        try:
            if await self.runner.run(activities.MERGE_PULL, self.state, "merge"):
                self.state.ending = "merged"
                return
        except FailureError as error:
            detail = f"It is not merged yet: {reason_of(error)}"
        await self._wait("in-review", detail)

    async def _report(self, *, ended: bool = False) -> None:
        state = self.state
        spent = self.config.amount(state.spent)
        report = Report(number=state.number, spent=spent, request=state.request, ended=ended)
        if report != self._reported and await send_signal(self.config.id, "report", report):
            self._reported = report

    async def _show(self, stage: Stage, detail: str = "") -> None:
        state, before = self.state, self.state.shown
        status = Status(
            number=state.number,
            url=f"{self.config.url}/issues/{state.number}",
            title=state.title,
            stage=stage,
            detail=detail,
            run_id=state.run_id if state.execution else None,
            pull=state.pull,
            spent=state.spent,
        )
        if status == before:
            return
        state.shown = status
        self._remember()
        with suppress(FailureError):  # the issue was deleted, or is locked
            await self.runner.run(activities.SHOW_STATUS, state, f"show {stage}")
        if before is None or before.stage != stage:
            name = workflow.info().workflow_id
            text = f"{name} is now {stage}. For more: retinue show {name}"
            if stage in (*get_args(NeedsPerson), "in-review"):
                await notify(self.runner, "needs-person", text)
            elif stage == "merged":
                await notify(self.runner, "ended", text)

    def _remember(self) -> None:
        if shown := self.state.shown:
            summary = Summary(graph="issue", result=shown.stage, spent=shown.spent)
            workflow.upsert_memo({"summary": summary, STATUS_MEMO: shown})
