"""A whole run: its start, its driver and team, continue-as-new, and its outcome."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from retinue.activities import RESOLVE_GRAPH, WAIT_FOR_PLACE
from retinue.core.budget.pool import Pool
from retinue.core.errors import BadInput
from retinue.core.graph.models.graph import Graph
from retinue.core.graph.tokens import token_warnings
from retinue.core.payloads.origin import origin_in
from retinue.core.payloads.run import INVALID_GRAPH, RunConfig
from retinue.core.payloads.state import RunState
from retinue.core.records import ids
from retinue.core.records.model_access import with_access_error_first
from retinue.core.records.outcome import Outcome, Winner, blame_setup, choose_winner
from retinue.workflows.common import result_label, ui, visibility
from retinue.workflows.common.activity_runner import recorded_version, require_replayable
from retinue.workflows.common.cancellation import Stopped, overdue
from retinue.workflows.common.children import watch_parent
from retinue.workflows.common.failures import failing_the_run
from retinue.workflows.common.hosted_time import stop_after
from retinue.workflows.common.notifications import notify
from retinue.workflows.flow.driver import FlowDriver
from retinue.workflows.lead.driver import Lead
from retinue.workflows.run.handlers import Driver, RunHandlers
from retinue.workflows.run.rebase import merge_with_new_base
from retinue.workflows.run.start import configure, prepare_base
from retinue.workflows.team.launcher import DelegationLauncher
from retinue.workflows.team.team import Team


@workflow.defn(name="GraphRun", sandboxed=False)
class GraphRun(RunHandlers):
    """Runs one graph. Its input is the graph as JSON, and its result is the `Outcome`."""

    _pool: Pool

    @workflow.init
    def __init__(self, *inputs: Any) -> None:
        super().__init__()
        self.state = RunState(began=workflow.info().workflow_start_time.timestamp())
        self._launcher: DelegationLauncher | None = None
        self._rebased: Outcome | None = None  # of a rebase that needed no agent
        if workflow.info().continued_run_id and len(inputs) == 2:
            # Here, since the handlers of updates and signals may run before `run` does.
            self.state = RunState.model_validate(inputs[1] | {"graph": inputs[0]})
            assert self.state.config is not None
            self.runner.configure(self.state.config.terms)
            self._open_pool()
            self._form_team(self._new_launcher(self.state.config))

    @workflow.run
    async def run(self, *inputs: Any) -> Outcome:
        body = self._resume() if self.state.config else self._run_to_end(inputs)
        try:
            await self.scope.shield(body)
        except ApplicationError:
            await self._notify_end("could not start")
            raise
        outcome = self._outcome()
        cancelled = "cancelled" in self.scope.reasons
        visibility.ended(
            self._graph, self.state.config, outcome, self.state.began, cancelled=cancelled
        )
        workflow.set_current_details(ui.of_run(self.status(), outcome))
        result = outcome.result
        how = "a winner" if isinstance(result, Winner) else f"no winner ({result.reason})"
        await self._notify_end(f"has ended with {how}")
        await result_label.of_run(outcome)
        if cancelled:
            raise asyncio.CancelledError
        return outcome

    async def _notify_end(self, how: str) -> None:
        config = self.state.config
        if config and config.terms.notifies and not self.state.origin.batch:
            text = f"{self._id} {how}. For more: retinue show {self._id}"
            await self.scope.shield(notify(self.runner, "ended", text))

    async def _run_to_end(self, inputs: tuple[Any, ...]) -> None:
        state, version = self.state, recorded_version(unmarked=1)
        require_replayable(version)
        graph = state.graph = await self._resolve(inputs)
        self._open_pool()
        limit = graph.budget.deadline_ms
        if limit and not (state.origin.batch and version >= 3):
            state.deadline = state.began + limit / 1000
        cancel_timer = self.scope.stop_at(state.deadline, overdue(limit))
        with suppress(Stopped):
            config = state.config = await configure(self.runner, graph, version)
            self._begin_execution(config)
            if config.queued and version >= 3:
                await self.runner.run(WAIT_FOR_PLACE, self._id, "wait for its turn")
            cancel_timer = self._count_hosted_time() or cancel_timer
            state.warnings += token_warnings(graph.sandbox.env)
            launcher = self._new_launcher(config)
            try:
                await prepare_base(launcher)
            finally:  # the warnings may explain a failed install
                state.base = launcher.base
                state.warnings += state.base.warnings if state.base else ()
            await launcher.base_checks.require()
            self._rebased, state.origin = await merge_with_new_base(launcher), launcher.origin
            if self._rebased is None:
                self._form_team(launcher)
                await self._drive()
            cancel_timer()

    async def _resume(self) -> None:
        """The body of every execution after the first."""
        state, graph = self.state, self._graph
        assert state.config is not None
        self._begin_execution(state.config)
        cancel_timer = self.scope.stop_at(state.deadline, overdue(graph.budget.deadline_ms))
        cancel_timer = self._count_hosted_time() or cancel_timer
        await self._drive()
        cancel_timer()

    def _count_hosted_time(self) -> Callable[[], object] | None:
        """For an item, whose `deadlineMs` is no fixed time. Returns a function that stops it."""
        state, limit = self.state, self._graph.budget.deadline_ms
        if not limit or state.deadline:
            return None
        return stop_after(
            self.scope, state.time, limit / 1000, overdue(limit), lambda: state.any_model_wait
        )

    def _open_pool(self) -> None:
        graph = self._graph
        self.account = self._pool = Pool(graph.budget, graph.per_worker, for_lead=not graph.is_flow)
        self._pool.charged = self.state.origin.spent
        self.restore_state()

    def _new_launcher(self, config: RunConfig) -> DelegationLauncher:
        state, graph = self.state, self._graph
        self._launcher = DelegationLauncher(
            self._id,
            graph,
            config,
            state.base,
            state.deadline,
            self.runner,
            state.children,
            state.base_results,
            state.origin,
            state.sharing,
        )
        return self._launcher

    def is_idle(self) -> bool:
        checks_base = self._launcher and self._launcher.base_checks.running
        return super().is_idle() and not (checks_base or self._announcer.sending)

    async def detach(self, give_up: Callable[[], bool]) -> None:
        team, launcher = self._team, self._launcher
        assert team is not None
        assert launcher is not None

        def steady() -> bool:
            return team.is_steady and workflow.all_handlers_finished()

        while not give_up():
            if not steady():
                await team.wait_until(lambda: give_up() or steady())
            elif not await launcher.detach():
                return

    def next_input(self) -> list[Any]:
        self.save_state()
        approvals = {each.call_id: each for each in self.approvals()}
        return [self._graph, self.state.model_copy(update={"graph": None, "approvals": approvals})]

    async def _resolve(self, inputs: tuple[Any, ...]) -> Graph:
        try:
            if (count := len(inputs)) != 1:
                raise BadInput(f"GraphRun takes one argument, the graph as JSON, but got {count}")
            ids.check_run_id(self._id)
            self.state.origin = origin_in(inputs[0])
        except BadInput as error:
            raise ApplicationError(str(error), type=INVALID_GRAPH, non_retryable=True) from None
        with failing_the_run():
            resolved = await self.runner.run(
                RESOLVE_GRAPH, json.dumps(inputs[0], default=repr), "validate the graph"
            )
        self.state.warnings += resolved.warnings
        if resolved.ticket:
            self.state.origin = self.state.origin.model_copy(update={"ticket": resolved.ticket})
        return resolved.graph

    def _begin_execution(self, config: RunConfig) -> None:
        visibility.began(self._graph, config, self.state.began)
        if batch := self.state.origin.batch:
            self._watching = watch_parent(self.runner, batch)

    def _form_team(self, launcher: DelegationLauncher) -> None:
        team = self._team = Team(
            self.state.team, launcher, self._pool, self.changed, lambda: self.continuation.started
        )
        driver = self._driver = self._driver_for(team, launcher)
        team.on_end = driver.worker_ended

    async def _drive(self) -> None:
        team, driver, launcher = self._team, self._driver, self._launcher
        assert team is not None
        assert driver is not None
        assert launcher is not None
        team.resume()
        launcher.shared.resume()
        self.changed()
        with suppress(Stopped):
            await driver.run()
        await team.wait_all()
        await self.drain()  # a lead on an agent CLI may exit while its calls run
        self.state.warnings += await launcher.shared.close()
        await launcher.base_checks.finish()
        self.state.warnings += launcher.base_checks.warnings(driver.outcome({}, self._pool.spent))

    def _driver_for(self, team: Team, launcher: DelegationLauncher) -> Driver:
        if launcher.graph.is_flow:
            return FlowDriver(self, self.state.flow, team, launcher, self._pool)
        return Lead(self, self.state.lead, team, launcher, self._pool)

    def _outcome(self) -> Outcome:
        stops, spent = self.scope.outcome_reasons, self._pool.spent
        if self._driver:
            outcome = self._driver.outcome(stops, spent)
        else:
            result = choose_winner(None, stops, (), spent)
            outcome = self._rebased or Outcome(run_id=self._id, result=result)
        outcome = blame_setup(outcome)
        warnings = (*self.state.warnings, *outcome.warnings, *self.unread_warnings("the lead"))
        left_out = self._launcher.base_checks.left_out_linters if self._launcher else ()
        outcome = outcome.model_copy(update={"warnings": warnings, "left_out_linters": left_out})
        return with_access_error_first(outcome, self.state.no_access)
