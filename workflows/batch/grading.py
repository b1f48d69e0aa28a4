"""Grading an eval's case once its run has ended, so that no agent's sandbox has the tests."""

from dataclasses import dataclass

from temporalio.exceptions import ApplicationError, FailureError

from retinue.activities import GRADE_CASE, GRADED_PATCHES, LOAD_CHECKS, LOAD_ITEMS
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.batch import ItemState, LoadChecksInput, LoadItemsInput
from retinue.core.payloads.cases import Grade, GradedPatchesInput, GradeInput, SuiteRun
from retinue.core.payloads.checks import NoVerdict
from retinue.core.payloads.jobs import CheckJob, Checks
from retinue.core.payloads.patches import Parents
from retinue.core.payloads.workspace import Base
from retinue.core.records.record import BlobRef
from retinue.core.records.text import one_line
from retinue.core.records.ticket import Task
from retinue.workflows.batch.base import installed_base
from retinue.workflows.batch.trees import Trees
from retinue.workflows.common.activity_runner import ActivityRunner
from retinue.workflows.common.failures import reason_of

_TRIES = 2  # of the tests on the run's patch, since one may be flaky


@dataclass
class Grader:
    """`installer` is a runner of its own, since a failed install stops it."""

    trees: Trees
    installer: ActivityRunner

    async def graded(self, index: int) -> ItemState:
        args = LoadItemsInput(pages=tuple(self.trees.stages.state.pages), indexes=(index,))
        (item,) = await self.trees.runner.run(LOAD_ITEMS, args, "load the case")
        try:
            item.grade = await self._grade(item)
        except FailureError as error:
            note = one_line(f"its tests could not be run: {reason_of(error)}", 500)
            item.grade = Grade(solved=None, note=note, is_final=False)
        return item

    async def _grade(self, item: ItemState) -> Grade:
        state, runner = self.trees.stages.state, self.trees.runner
        backlog = state.plan.backlog
        wanted = LoadChecksInput(backlog=backlog, item=item.index, checks=(), reports={})
        graph = (await runner.run(LOAD_CHECKS, wanted, "load the case's check")).graph
        base = await installed_base(state, self.installer, graph=graph)
        assert base is not None
        asked = GradedPatchesInput(backlog=backlog, item=item.index, base=base, patch=item.patch)
        patches = await runner.run(GRADED_PATCHES, asked, "add the real change's tests")
        known: dict[BlobRef | None, SuiteRun] = {}
        if item.has_passed:  # its check has run these tests already, if it is the real change
            known[item.patch] = SuiteRun(exit_code=0, report=item.own_report)
        for name, patch in (("before", patches.before), ("after", patches.after)):
            if patch not in known:
                known[patch] = await self._test(graph, base, patch, f"test {name} {item.id}")
        runs = GradeInput(before=known[patches.before], after=known[patches.after], results=())
        if patches.result in (patches.before, patches.after):
            runs = runs.model_copy(update={"results": (known[patches.result],)})
            return await runner.run(GRADE_CASE, runs, "grade")
        grade = await runner.run(GRADE_CASE, runs, "see whether it can be graded")
        while grade.solved is False and len(runs.results) < _TRIES:
            result = await self._test(graph, base, patches.result, f"grade {item.id}")
            runs = runs.model_copy(update={"results": (*runs.results, result)})
            grade = await runner.run(GRADE_CASE, runs, "grade")
        return grade

    async def _test(self, graph: Graph, base: Base, patch: BlobRef | None, label: str) -> SuiteRun:
        """As on a base, the tests only run: there are no linters, concerns or repeats."""
        check = graph.deliverable.check
        assert isinstance(check, CommandCheck)
        job = CheckJob(
            task=Task(text=label),
            parents=Parents(start=patch),
            checks=Checks(check=check.model_copy(update={"lint": ()}), repeats=False),
            on_base=True,
        )
        result = await self.trees.run(graph, job, base)
        if isinstance(verdict := result.verdict, NoVerdict):
            raise ApplicationError(verdict.reason)
        seen = result.evidence
        return SuiteRun(exit_code=seen.exit_code, report=seen.report) if seen else SuiteRun()
