"""Judging a batch from its history, the model's bill, and the branch that `apply` makes of it."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from temporalio.api.history.v1 import HistoryEvent

from benchmarks.chaos.batch_plan import EXIT_STATUS
from benchmarks.chaos.batches import BatchPlay, git
from benchmarks.chaos.judge import Tally, histories_of
from benchmarks.chaos.leaks import KEY, find_leaks
from retinue.core.errors import RetinueError
from retinue.core.records.batch import BatchOutcome
from retinue.jobs.apply import ApplyOptions, apply_run
from retinue.journal.batch import read_batch
from retinue.journal.chain import next_execution

_LARGEST_CALL = 2_500  # tokens
_RIGHT_ITEMS = "right items lost or paid for twice"
# These end a model call before its answer is recorded.
_INTERRUPTING = {"kill-host", "freeze-host", "kill-host-and-server", "no-host", "sleep"}
_INTERRUPTING |= {"ctrl-c", "cancel-batch", "parallel-calls"}

Failure = tuple[str, str]  # its kind, and what happened


async def judge_batch(play: BatchPlay, ended: bool, tally: Tally) -> None:
    plan, deployment = play.plan, play.deployment
    histories = await histories_of(deployment.client, plan.id)
    told = "".join(str(e.SerializeToString()) for events in histories.values() for e in events)
    tally.runs["batches"] += 1
    tally.runs["batches that continued as new"] += any(map(next_execution, histories[plan.id]))
    struck = {*play.struck, *([plan.fault] if _came_from_within(play, told) else [])}
    tally.landed.update(struck)
    why = f"its host printed no outcome: {play.host.err.read_text()[-300:]}"
    failures = [("lost or stuck", why if ended else "it did not end")]
    if ended and play.host.out.read_text():
        outcome = (await read_batch(deployment.client, deployment.home.blobs(), plan.id)).outcome()
        landed = [each.id for each in outcome.items if each.status == "landed"]
        records = list(_item_records(histories[plan.id]))
        tally.runs["items landed"] += len(landed)
        tally.runs["later runs of items"] += sum(len(each.retries) for each in outcome.items)
        tally.asked_again += len(play.script.asked_again)
        wronged = dict([*_paid_twice(play, struck, records), *_lost(play, outcome)])
        failures = [
            *((_RIGHT_ITEMS, f"{name} {how}") for name, how in wronged.items()),
            *_wrong_endings(play, outcome),
            *_overspent(play, struck, outcome),
            *_in_history(records, landed),
            *(await _in_the_branch(play, landed) if landed else ()),
        ]
    left = await asyncio.to_thread(find_leaks, deployment.home.path, set(KEY.findall(told)))
    failures += [("leaked sandboxes", f"{key}: {sorted(kinds)}") for key, kinds in left.items()]
    for kind, what in failures:
        where = f"round {plan.number} (batch, {plan.fault}, {plan.process_fault})"
        tally.failures[kind].append(f"{where}: {what}")


def _came_from_within(play: BatchPlay, history: str) -> bool:
    """Whether the batch met a fault that comes from its graph, its items or its model."""
    signs = {fault: f"with status {status}" for fault, status in EXIT_STATUS.items()}
    signs["setup-outage"] = f"exited {EXIT_STATUS['setup-outage']}"
    signs |= {"changelog": "it conflicts with the landed items", "duplicate": "a duplicate"}
    sign = signs.get(play.plan.fault)
    return play.script.struck or bool(sign and sign in history)


def _lost(play: BatchPlay, outcome: BatchOutcome) -> Iterator[tuple[str, str]]:
    """A right item lands, or is named a duplicate of one that did."""
    tickets = play.plan.tickets
    lines = {tickets[item.id].line for item in outcome.items if item.status == "landed"}
    for item in outcome.items:
        ticket = tickets[item.id]
        is_duplicate = item.status == "skipped" and "duplicate" in (item.reason or "")
        if ticket.ending == "landed" != item.status and not (is_duplicate and ticket.line in lines):
            yield item.id, f"is {item.status}: {item.reason}"


def _paid_twice(
    play: BatchPlay, struck: set[str], records: list[dict[str, Any]]
) -> Iterator[tuple[str, str]]:
    """The item whose run was terminated is left out, since that was its user's wish."""
    found = list(play.script.repeated)
    for name, count in Counter(play.script.asked_again).items():
        if count > len(struck & _INTERRUPTING):
            found.append((name, "was asked for one turn twice, with no crash to explain it"))
    passed_in = defaultdict[str, set[str]](set)
    for item in records:
        if item["hasPassed"]:
            passed_in[item["id"]].add(item["runIds"][-1])
        conflicted = {sent["runId"] for sent in item["sentBack"] if _is_conflict(sent["failure"])}
        if again := (passed_in[item["id"]] - conflicted) & {*item["runIds"][:-1]}:
            found.append((item["id"], f"ran again after it had passed in {min(again)}"))
    return ((name, how) for name, how in found if name != play.terminated)


def _is_conflict(failure: dict[str, Any] | None) -> bool:
    return failure is not None and failure["kind"] == "conflict"


def _wrong_endings(play: BatchPlay, outcome: BatchOutcome) -> Iterator[Failure]:
    if BatchOutcome.model_validate_json(play.host.out.read_text()) != outcome:
        yield "lost or stuck", "the outcome on stdout is not the one in history"
    for item in outcome.items:
        if (ending := play.plan.tickets[item.id].ending) not in ("landed", item.status):
            yield "lost or stuck", f"{item.id} is {item.status}, not {ending}: {item.reason}"


def _overspent(play: BatchPlay, struck: set[str], outcome: BatchOutcome) -> Iterator[Failure]:
    """The bound is the cap and the calls in flight, of which each running item has one."""
    plan, in_flight = play.plan, play.plan.parallel * _LARGEST_CALL
    if plan.cap and play.under_cap:
        billed, landed = play.under_cap
        if billed > plan.cap + in_flight:
            yield "budget exceeded", f"{billed} tokens were billed under a cap of {plan.cap}"
        if not (landed or struck & _INTERRUPTING):  # a call that is lost counts as a long one
            yield "lost or stuck", f"{billed} tokens were spent under the cap, and nothing landed"
    billed, reported = play.model.billed.total, outcome.spent_total.tokens.total
    if billed > reported + (in_flight if outcome.spent_total.estimated else 0):
        yield "budget exceeded", f"{billed} tokens were billed, but only {reported} were counted"


def _item_records(events: list[HistoryEvent]) -> Iterator[dict[str, Any]]:
    """Each state of an item that `show` could have read, oldest first."""
    for event in events:
        fields = event.workflow_properties_modified_event_attributes.upserted_memo.fields
        yield from json.loads(fields["progress"].data)["items"] if "progress" in fields else ()


def _in_history(records: list[dict[str, Any]], landed: list[str]) -> Iterator[Failure]:
    """Once an item is recorded as landed, every later record must have it in the same place."""
    first: dict[str, object] = {}
    for item in records:
        place = item["stage"], item["position"], item["tree"]
        if item["stage"] == "landed":
            first.setdefault(item["id"], place)
        if first.get(item["id"], place) != place:
            kind = "items landed twice" if item["stage"] == "landed" else "landed work lost"
            yield kind, f"{item['id']} had landed, and was then recorded as {place}"
    for name in first.keys() - {*landed}:
        yield "landed work lost", f"{name} landed in history, but not in the outcome"


async def _in_the_branch(play: BatchPlay, landed: list[str]) -> list[Failure]:
    branch, tickets = play.plan.id, play.plan.tickets
    try:
        options = ApplyOptions(branch=branch, repo=play.repo, sign=False)
        await apply_run(play.deployment.home.settings, play.plan.id, options)
    except RetinueError as error:
        return [("landed work lost", f"apply failed: {error}")]
    trailers = "--format=%(trailers:key=Retinue-Item,valueonly)"
    commits = git(play.repo, "log", trailers, f"..{branch}").split()
    files = sorted({each.file for each in tickets.values()})
    lines = git(play.repo, "grep", "-h", "", branch, "--", *files).split()
    wanted = list({tickets[name].line for name in landed})
    failures = []
    for what, found, due in (("commits", commits, landed), ("lines", lines, wanted)):
        if extra := Counter(found) - Counter(due):
            failures.append(("items landed twice", f"the branch has extra {what}: {list(extra)}"))
        if absent := Counter(due) - Counter(found):
            failures.append(("landed work lost", f"the branch lacks {what}: {list(absent)}"))
    if len(wanted) < len(landed):
        failures.append(("items landed twice", "two items with the same change landed"))
    return failures
