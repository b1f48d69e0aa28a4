"""The page's actions. Each is a step of the view model, taken through a handle or a job."""

import asyncio
import hashlib
from collections import defaultdict

from pydantic import Field

from retinue.core.errors import BadInput, RetinueError
from retinue.core.payloads.batch_changes import Add, Change, Drop, Rebase, Retry
from retinue.core.payloads.gates import WaitingGate
from retinue.core.records.record import Record
from retinue.jobs.apply import Applied, ApplyOptions, apply_run
from retinue.jobs.background import ensure_host, run_detached
from retinue.jobs.saved_options import SavedOptionsStore
from retinue.journal.reports.batches import BatchReport, ItemReport, Report
from retinue.journal.reports.runs import RunReport
from retinue.journal.reports.steps import Step
from retinue.journal.reports.text import counted
from retinue.runtime.client.batch_handle import Batch
from retinue.runtime.client.reports import Reports
from retinue.runtime.client.run_handle import Run
from retinue.web.pages import owner_of

_TEXT = r"^[^\x00]*$"
# Taking one of these again changes nothing, or is refused where it is taken.
_SAFE_TO_REPEAT = ("apply", "add", "resume")


class Stale(BadInput):
    """The page was out of date, or the button was pressed twice."""


class Form(Record):
    """What the page sends. `step` is the key of the step whose button was pressed."""

    name: str = Field(max_length=1000, pattern=_TEXT)
    step: str = Field(max_length=100)
    text: str = Field("", max_length=20_000, pattern=_TEXT)
    item: str = Field("", max_length=200)  # the id of an item to add
    each: bool = False  # apply each item to a branch of its own


class Actions:
    """Takes a step only if the work's present state still offers it, and only once."""

    def __init__(self) -> None:
        self._locks = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._taken: set[str] = set()  # a host may need seconds to record one

    async def take(self, form: Form, reports: Reports) -> str:
        """Returns what to tell the person."""
        async with self._locks[form.name]:
            report = await reports.of(form.name, None)
            offered = [*report.steps, *(step for need in report.needs for step in need.steps)]
            step = next((it for it in offered if it.key == form.step and it.action != "read"), None)
            if step is None or step.key in self._taken:
                raise Stale(
                    f"Nothing was done: {form.name} has changed since the page showed it, or this "
                    "was sent already. Look at the page again."
                )
            said = await _Action(step, form, report, reports).take()
            if step.action not in _SAFE_TO_REPEAT:
                self._taken.add(step.key)
            return said


class _Action:
    def __init__(self, step: Step, form: Form, report: Report, reports: Reports) -> None:
        self._step, self._form, self._report = step, form, report
        self._text, self._owner = form.text.replace("\r\n", "\n").strip(), owner_of(report)
        self._home, self._temporal = reports.home, reports.temporal

    async def take(self) -> str:
        step, settings = self._step, self._home.settings
        if step.action == "answer" and not self._text:
            raise BadInput("Write the answer first.")
        match step.action:
            case "decide" | "approve" | "deny":
                return await self._answer_run()
            case "apply":
                if (
                    self._form.each
                    and isinstance(self._report, BatchReport)
                    and not self._report.view.ended
                ):
                    raise BadInput("A branch for each item can be made once the batch has ended.")
                options = ApplyOptions(branch=self._text, each=self._form.each)
                return _applied(await apply_run(settings, step.name, options))
            case "cancel":
                await Run(step.name, self._temporal, self._home.blobs()).cancel()
                return await self._hosted(f"Asked {step.name} to stop.")
            case "resume":
                await run_detached("resume", step.name)
                return f"{step.name} goes on in the background."
        if isinstance(self._report, RunReport):
            return await self._redo_run(self._report)
        batch = Batch(self._owner, self._temporal, self._home.blobs())
        return await self._hosted(f"{self._owner}: {await batch.send(self._change())}.")

    async def _answer_run(self) -> str:
        step = self._step
        await ensure_host(self._owner, self._home, self._temporal)  # only a host takes an answer
        run = Run(step.name, self._temporal, self._home.blobs())
        if isinstance(gate := step.state, WaitingGate):
            await run.decide(gate.gate, step.choice, comment=self._text, visit=gate.visit)
            return f"Chose {step.choice} at the gate {gate.gate}."
        if step.action == "approve":
            await run.approve(str(step.state))
            return "Approved the call."
        await run.deny(str(step.state), self._text)
        return "Denied the call."

    async def _redo_run(self, run: RunReport) -> str:
        name = self._step.name
        saved = SavedOptionsStore(self._home).of(name)  # a run from Python has none
        if run.view.scripted and not (saved and saved.script):
            raise BadInput(
                f"{name} had a scripted model, and from here it would get a real one. "
                f"Use the command, with --script FILE: {self._step.command}"
            )
        if self._step.action == "rebase":
            onto = (f"--onto={self._text}",) if self._text else ()
            await run_detached("rebase", name, options=onto)
            return f"{name} is being moved and checked again."
        await run_detached("retry", name, self._text)
        return f"{name} went back to its author."

    def _change(self) -> Change:
        """Its id makes the batch itself ignore a repeat, also from another `retinue ui`."""
        step, text, form = self._step, self._text, self._form
        item = self._report.item.id if isinstance(self._report, ItemReport) else None
        if step.action == "add":
            digest = hashlib.sha256(f"{form.item}\n{text}".encode()).hexdigest()
            return Add(id=step.key + digest, items=[{"id": form.item.strip(), "task": text}])
        if step.action == "rebase":
            return Rebase(id=step.key, onto=text or None)
        if step.action == "drop" and item:
            return Drop(id=step.key, item=item)
        return Retry(id=step.key, item=item, text=text)

    async def _hosted(self, said: str) -> str:
        """What was sent is durable, so a host that fails to start does not undo it."""
        try:
            await ensure_host(self._owner, self._home, self._temporal)
        except RetinueError as error:
            return f"{said}\nIt waits for a host, and none could be started: {error}"
        return said


def _applied(made: Applied) -> str:
    lines = [
        f"The branch {one.branch} in {one.repo} has {counted(len(one.commits), 'commit')}, "
        f"{one.added:,} of them new." + (f" Its old tip was {one.old_tip}." if one.old_tip else "")
        for one in made.each or ([] if made.left_out else [made])
    ]
    lines += [f"No branch for the item {name}: {why}" for name, why in made.left_out.items()]
    return "\n".join([*lines, *made.warnings])
