"""One repository: it tells each issue's workflow when to look, and keeps the day's budget."""

import asyncio
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError, WorkflowAlreadyStartedError

from retinue.core.payloads.bot import (
    BOT_WORKFLOW,
    CONFIG_MEMO,
    TICKET_WORKFLOW,
    BotConfig,
    BotState,
    Report,
)
from retinue.core.payloads.status import Summary
from retinue.workflows.bot import day
from retinue.workflows.bot.activities import ADMIT, WATCH
from retinue.workflows.bot.common import LongLived, today
from retinue.workflows.common.activity_runner import TASK_TIMEOUT
from retinue.workflows.common.cancellation import Stopped, StopScope, wait_until
from retinue.workflows.common.children import send_signal
from retinue.workflows.common.notifications import notify


@workflow.defn(name=BOT_WORKFLOW, sandboxed=False)
class Bot(LongLived):
    """Runs until it is cancelled. Polling is one activity, so an idle bot adds no history."""

    @workflow.init
    def __init__(self, state: BotState) -> None:
        super().__init__()
        self.state = state
        self._watching = StopScope(self.scope)
        self._news = True  # for the day's budget
        self._granting = self._has_new_config = False

    @workflow.run
    async def run(self, _: BotState) -> BotState:
        await self.scope.shield(self._serve())
        return self.state

    @workflow.signal
    def configure(self, config: BotConfig) -> None:
        """From each new host. Its options may let an issue go on, so every issue looks again."""
        if config != self.state.config:
            self.state.config, self._news, self._has_new_config = config, True, True
            self._watching.stop("finished", "the options changed")

    @workflow.signal
    def report(self, report: Report) -> None:
        day.turn_to(self.state.day, today())
        day.take_report(self.state.day, report)
        self._set_open(report.number, not report.ended)
        if report.ended and report.number in self.state.digests:
            self.state.digests[report.number] = ""  # it may have been labelled again meanwhile
            self._watching.stop("finished", "an issue has ended")
        self._news = True

    def is_idle(self) -> bool:
        return not (self._granting or self._has_new_config)

    def next_input(self) -> list[Any]:
        return [self.state]

    async def _serve(self) -> None:
        self._remember()
        await self.checkpoint(self.state.config)
        granting = asyncio.create_task(self._keep_budget())
        while not self.scope.reasons:
            if self._watching.reasons:
                self._watching = StopScope(self.scope)
            if self._has_new_config:
                self.state.digests = dict.fromkeys(self.state.digests, "")
                self._has_new_config = False
                self._remember()
            await self.checkpoint(self.state.config)
            try:
                await self._watch()
            except Stopped:
                continue
            except FailureError:  # such as many hosts in a row that died
                await self.scope.sleep(self.state.config.interval)
        granting.cancel()
        for number in list(self.state.open):
            await self._tell(number, "pause")
        while self.state.open:
            await wait_until(lambda: not self.state.open)
        workflow.upsert_memo({"summary": Summary(graph="bot", result="cancelled")})

    def _remember(self) -> None:
        summary = Summary(graph="bot", result="watching")
        workflow.upsert_memo({"summary": summary, CONFIG_MEMO: self.state.config})

    async def _watch(self) -> None:
        state = self.state
        changes = await self.runner.run(WATCH, state.digests, "watch", within=self._watching)
        for number, digest in changes.items():
            if digest:  # first, since a report may clear it meanwhile
                state.digests[number] = digest
            else:
                state.digests.pop(number, None)
            if not await self._tell(number, "look", state.config) and digest:
                try:
                    await self._start(number)
                except FailureError:  # the other issues go on, and the next poll tries again
                    state.digests[number] = ""
            await self.checkpoint(state.config)

    async def _start(self, number: int) -> None:
        if ticket := await self.runner.run(ADMIT, number, f"admit issue {number}"):
            self._set_open(number, True)
            with suppress(WorkflowAlreadyStartedError):
                await workflow.start_child_workflow(
                    TICKET_WORKFLOW,
                    args=[self.state.config, ticket],
                    id=self.state.config.ticket_id(number),
                    parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                    task_timeout=TASK_TIMEOUT,
                )

    async def _keep_budget(self) -> None:
        state = self.state
        while not self.scope.reasons:
            self._news, self._granting = False, True
            if state.day.number != today():
                day.turn_to(state.day, today())
                for number in list(state.day.requests):  # to find those that were terminated
                    await self._tell(number, "look", state.config)
            for number, request in day.grant(state.day, state.config.day_cap).items():
                await self._tell(number, "grant", request)
            waiting = [each.granted is None for each in state.day.requests.values()]
            if waiting and all(waiting) and not self._news:
                text = f"{state.config.id} has spent the day's budget, and goes on at midnight UTC."
                await notify(self.runner, "waits-for-budget", text, once=f"{text}{today()}")
            self._granting = False
            until_midnight = day.SECONDS - workflow.time() % day.SECONDS if any(waiting) else None
            with suppress(TimeoutError):
                await asyncio.wait_for(wait_until(lambda: self._news), until_midnight)

    async def _tell(self, number: int, name: str, *args: object) -> bool:
        if await send_signal(self.state.config.ticket_id(number), name, *args):
            return True
        day.give_up_on(self.state.day, number)
        self._set_open(number, False)
        self._news = True
        return False

    def _set_open(self, number: int, is_open: bool) -> None:
        self.state.open = [each for each in self.state.open if each != number] + [number] * is_open
