"""Judging a batch from its history, the model's bill, and the branch that `apply` makes of it."""

import asyncio
import json
import os
import subprocess
from collections import Counter
from collections.abc import Iterator

from temporalio.api.history.v1 import HistoryEvent

from benchmarks.chaos.batches import ITEMS, PARALLEL, BatchPlay, file_of
from benchmarks.chaos.deployment import Deployment
from benchmarks.chaos.judge import Tally, histories_of
from benchmarks.chaos.leaks import KEY, find_leaks
from retinue.core.records.batch import BatchOutcome
from retinue.journal.batch import read_batch
from retinue.journal.chain import next_execution

_LARGEST_CALL = 2_500  # tokens
_EXPECTED = dict.fromkeys(ITEMS, "landed") | {"fails": "failed", "blocked": "blocked"}

Failure = tuple[str, str]  # its kind, and what happened


async def judge_batch(play: BatchPlay, ended: bool, tally: Tally) -> None:
    plan, deployment = play.plan, play.deployment
    histories = await histories_of(deployment.client, plan.id)
    tally.runs["batches"] += 1
    tally.runs["batches that continued as new"] += any(map(next_execution, histories[plan.id]))
    tally.landed.update(play.struck)
    failures = [("lost or stuck", "it did not end")]
    if ended and play.host.out.read_text():
        outcome = (await read_batch(deployment.client, deployment.home.blobs(), plan.id)).outcome()
        landed = [each.id for each in outcome.items if each.status == "landed"]
        tally.runs["items landed"] += len(landed)
        tally.runs["items sent back"] += sum(len(each.retries) for each in outcome.items)
        tally.runs["items skipped"] += sum(each.status == "skipped" for each in outcome.items)
        failures = [
            *_wrong_endings(play, outcome),
            *_overspent(play, outcome),
            *_in_history(histories[plan.id], landed),
            *(("landed work lost", f"{it} was seen landed") for it in play.seen_landed - {*landed}),
            *(await _in_the_branch(deployment, plan.id, landed) if landed else ()),
        ]
    told = (str(event.SerializeToString()) for events in histories.values() for event in events)
    left = await asyncio.to_thread(
        find_leaks, deployment.home.path, set(KEY.findall("".join(told)))
    )
    failures += [("leaked sandboxes", f"{key}: {sorted(kinds)}") for key, kinds in left.items()]
    for kind, what in failures:
        tally.failures[kind].append(f"round {plan.number} (batch, {play.struck}): {what}")


def _wrong_endings(play: BatchPlay, outcome: BatchOutcome) -> Iterator[Failure]:
    if BatchOutcome.model_validate_json(play.host.out.read_text()) != outcome:
        yield "lost or stuck", "the outcome on stdout is not the one in history"
    allowed = {"skipped", "blocked"} if play.plan.cap or "cancel-batch" in play.struck else set()
    allowed |= {"failed"} if play.plan.cap else set()  # an item has its own ceiling, too
    allowed |= {"failed", "blocked"} if "terminate-item" in play.struck else set()
    for item in outcome.items:
        if item.status not in {_EXPECTED[item.id], *allowed}:
            yield "lost or stuck", f"{item.id} is {item.status}: {item.reason}"


def _overspent(play: BatchPlay, outcome: BatchOutcome) -> Iterator[Failure]:
    """The bound is the cap and the calls in flight, of which each running item has one."""
    billed, reported = play.model.billed.total, outcome.spent_total.tokens.total
    in_flight = PARALLEL * _LARGEST_CALL
    if play.plan.cap and billed > play.plan.cap + in_flight:
        yield "budget exceeded", f"{billed} tokens were billed under a cap of {play.plan.cap}"
    if billed > reported + (in_flight if outcome.spent_total.estimated else 0):
        yield "budget exceeded", f"{billed} tokens were billed, but only {reported} were counted"


def _in_history(events: list[HistoryEvent], landed: list[str]) -> Iterator[Failure]:
    """Once an item is recorded as landed, every later record must have it in the same place."""
    first: dict[str, object] = {}
    for event in events:
        fields = event.workflow_properties_modified_event_attributes.upserted_memo.fields
        for item in json.loads(fields["progress"].data)["items"] if "progress" in fields else ():
            place = item["stage"], item["position"], item["tree"]
            if item["stage"] == "landed":
                first.setdefault(item["id"], place)
            if first.get(item["id"], place) != place:
                kind = "items landed twice" if item["stage"] == "landed" else "landed work lost"
                yield kind, f"{item['id']} had landed, and was then recorded as {place}"
    for name in first.keys() - {*landed}:
        yield "landed work lost", f"{name} landed in history, but not in the outcome"


async def _in_the_branch(deployment: Deployment, batch_id: str, landed: list[str]) -> list[Failure]:
    words = ("-m", "retinue", "apply", batch_id, "--branch", batch_id)
    applying = await deployment.start("apply", batch_id, *words)
    if await applying.handle.wait():
        return [("landed work lost", f"apply failed: {applying.err.read_text()[-300:]}")]
    trailers = "--format=%(trailers:key=Retinue-Item,valueonly)"
    commits = Counter(_git(deployment, "log", trailers, f"..{batch_id}").split())
    files = sorted({file_of(name) for name in ITEMS})
    lines = Counter(_git(deployment, "grep", "-h", "", batch_id, "--", *files).split())
    failures = []
    for what, found in (("commits", commits), ("lines", lines)):
        if extra := found - Counter(landed):
            failures.append(("items landed twice", f"the branch has extra {what}: {list(extra)}"))
        if absent := Counter(landed) - found:
            failures.append(("landed work lost", f"the branch lacks {what}: {list(absent)}"))
    return failures


def _git(deployment: Deployment, *words: str) -> str:
    env = {"PATH": os.environ["PATH"]}
    return subprocess.run(
        ["git", *words], cwd=deployment.repo, env=env, capture_output=True, text=True, check=False
    ).stdout
