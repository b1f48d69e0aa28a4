"""Judging a round from history, the model's log and the operating system."""

import asyncio
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.service import RPCError

from benchmarks.chaos.leaks import KEY, find_leaks
from benchmarks.chaos.model import TAG, RunScript
from benchmarks.chaos.play import RoundRunner
from retinue.core.records.ids import is_shared_id
from retinue.journal.chain import executions, next_execution

FAILURES = (
    *("lost or stuck", "leaked sandboxes", "double launches", "recorded turns repeated"),
    *("items landed twice", "landed work lost", "budget exceeded", "finished patches lost"),
    *("right items lost or paid for twice", "writes repeated", "feedback lost or repeated"),
)
# These runs wait by design, for a deadline or a slow create, so they say nothing of recovery.
_WAITING = ("deadline", "cancel-in-create")
_PROGRESS = (
    EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED,
    EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED,
)
_ENDS = {
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED: "completed",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED: "cancelled",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED: "terminated",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED: "failed",
}

Histories = dict[str, list[HistoryEvent]]  # of a run and its delegations, by workflow id


@dataclass
class Tally:
    """The counts and failures of all rounds so far."""

    runs: Counter[str] = field(default_factory=Counter)
    landed: Counter[str] = field(default_factory=Counter)  # runs struck, by fault
    failures: dict[str, list[str]] = field(default_factory=lambda: {k: [] for k in FAILURES})
    recoveries: dict[str, list[float]] = field(default_factory=dict)  # seconds, by fault
    asked_again: int = 0  # turns that were in flight at a crash, and so never recorded


async def judge(play: RoundRunner, ended: bool, tally: Tally) -> None:
    deployment, plan = play.deployment, play.plan
    histories = {run.id: await histories_of(deployment.client, run.id) for run in plan.runs}
    if not ended:
        tally.failures["lost or stuck"].append(f"round {plan.number} did not end")
    for actor in play.actors:
        _judge_run(play, actor, histories[actor.plan.id], tally)
    every = {name: events for each in histories.values() for name, events in each.items()}
    told = (str(event.SerializeToString()) for events in every.values() for event in events)
    left = await asyncio.to_thread(
        find_leaks, deployment.home.path, set(KEY.findall("".join(told)))
    )
    for line in deployment.logged("sandbox swept"):
        if line["worker"] in every and not _for_the_sweep(play, line["worker"], every):
            left.setdefault(line["sandbox"], set()).add(f"left to the sweep by {line['worker']}")
    tally.failures["leaked sandboxes"] += [
        f"round {plan.number}: {key}: {', '.join(sorted(kinds))}" for key, kinds in left.items()
    ]


def _judge_run(play: RoundRunner, actor: RunScript, histories: Histories, tally: Tally) -> None:
    run, plan, own = actor.plan, play.plan, histories[actor.plan.id]
    where = f"round {plan.number} ({plan.hosted}, {plan.fault}): {run.id}"
    tally.runs.update(["all", run.harness, "worker" if plan.hosted == "worker" else "command"])
    tally.runs["with background workers"] += run.background
    tally.runs["flows"] += run.flow
    tally.runs["with a shared sandbox"] += any(map(is_shared_id, histories))
    tally.runs["struck at a gate"] += plan.strikes_at_gate and actor is play.actors[0]
    tally.runs["continued as new"] += any(next_execution(e) for h in histories.values() for e in h)
    ending = _ending(own)
    if ending == run.ending and plan.hosted != "worker":
        ending = _printed(play)
    if ending != run.ending:
        tally.failures["lost or stuck"].append(f"{where} gave {ending}, not {run.ending}")
    tally.failures["double launches"] += [f"{where} {agent}" for agent in actor.launched_twice]
    repeats = list(_repeats(play, actor, histories))
    tally.failures["recorded turns repeated"] += [f"{where} {turn}" for turn in repeats]
    lost = _lost_patches(actor, histories)
    tally.failures["finished patches lost"] += [f"{where} {worker}" for worker in lost]
    turns = {(asked.agent, asked.turn) for asked in actor.asked}
    tally.asked_again += len(actor.asked) - len(turns) - len(repeats)
    in_graph = run.fault in ("deadline", "failing-setup") and ending == run.ending
    if run.fault and (in_graph or run.id in play.struck or run.id in play.injected()):
        tally.landed[run.fault] += 1
    if plan.fault and play.crashed and own and _time(own[0]) < play.crashed < _time(own[-1]):
        tally.landed[plan.fault] += 1
        if run.fault not in _WAITING and (seconds := _recovery(play, histories)) is not None:
            tally.recoveries.setdefault(plan.fault, []).append(seconds)


def _recovery(play: RoundRunner, histories: Histories) -> float | None:
    """Seconds from the restart to the first activity that the run or one of its delegations
    completes.
    """
    if play.restarted is None:  # an outage, in which no process was lost
        return None
    steps = (_time(e) for each in histories.values() for e in each if e.event_type in _PROGRESS)
    return min((at - play.restarted for at in steps if at > play.restarted), default=None)


def _repeats(play: RoundRunner, actor: RunScript, histories: Histories) -> Iterator[str]:
    """A model call may be repeated only if it was unrecorded when its host was killed or frozen."""
    recorded = {turn: at for events in histories.values() for turn, at in _recorded(events)}
    host_lost = play.plan.fault in ("kill-host", "freeze-host", "kill-host-and-server", "reboot")
    seen = set()
    for asked in actor.asked:
        turn = (asked.agent, asked.turn)
        # An agent CLI keeps its own record. It has recorded a turn if it went on to the next one.
        is_recorded = asked.time > recorded.get(turn, asked.time) or (turn[0], turn[1] + 1) in seen
        if is_recorded or (turn in seen and not host_lost):
            yield f"{asked.agent} turn {asked.turn}" + ("" if is_recorded else " (with no crash)")
        seen.add(turn)


def _lost_patches(actor: RunScript, histories: Histories) -> Iterator[str]:
    """The workers whose command wrote its file, and whose result has no patch."""
    run = actor.plan
    if not (run.has_repo or run.command_check) or run.fault in ("vanish", "terminate-run"):
        return  # it makes no patches, or its fault deletes a sandbox with its files
    wrote = {asked.agent for asked in actor.asked if asked.turn > 0} - {"lead"}
    for worker, events in histories.items():
        if worker != run.id and events and _ENDS.get(events[-1].event_type) == "completed":
            given = events[0].workflow_execution_started_event_attributes.input.payloads[0]
            result = events[-1].workflow_execution_completed_event_attributes.result.payloads[0]
            agents = {agent for _, agent in TAG.findall(given.data.decode())}
            if agents & wrote and not json.loads(result.data)["patch"]:
                yield worker


def _recorded(events: list[HistoryEvent]) -> Iterator[tuple[tuple[str, int], float]]:
    agent, turns = "", {}
    for event in events:
        scheduled = event.activity_task_scheduled_event_attributes
        if next_execution(event):
            turns.clear()  # event ids start again
        elif scheduled.activity_type.name in ("model_turn", "tools_and_turn"):
            step = scheduled.input.payloads[0].data.decode()
            agent = agent or TAG.findall(step)[-1][1]
            turns[event.event_id] = json.loads(step)["turn"]
        elif (done := event.activity_task_completed_event_attributes).scheduled_event_id in turns:
            # After a slow call, `tools_and_turn` ends with no turn.
            took_it = json.loads(done.result.payloads[0].data).get("turn", True)
            yield from [((agent, turns[done.scheduled_event_id]), _time(event))] if took_it else ()


def _for_the_sweep(play: RoundRunner, worker: str, every: Histories) -> bool:
    """Whether the sweep may be the one to delete a worker's sandbox.

    It must for a terminated delegation. It may get there first when the run was terminated, and it
    clears up after a host that woke and made a sandbox which its successor had already deleted.
    """
    own, run = (_ENDS.get(every[name][-1].event_type) for name in (worker, worker.split(":")[0]))
    racing = run == "terminated" or play.plan.fault == "freeze-host"
    return own == "terminated" or (own == "completed" and racing)


def _ending(events: list[HistoryEvent]) -> str:
    end = _ENDS.get(events[-1].event_type, "no end") if events else "no history"
    if end == "completed":
        result = events[-1].workflow_execution_completed_event_attributes.result
        return _kind(result.payloads[0].data.decode())
    return "cancelled" if end == "terminated" else end


def _printed(play: RoundRunner) -> str:
    out = play.host.out.read_text()
    return _kind(out) if out else f"no output and exit status {play.host.handle.returncode}"


def _kind(outcome: str) -> str:
    result = json.loads(outcome)["result"]
    return str(result.get("reason") or result["kind"])


def _time(event: HistoryEvent) -> float:
    return event.event_time.ToNanoseconds() / 1e9


async def histories_of(client: Client, workflow_id: str) -> Histories:
    try:
        events = [
            event
            for run_id in await executions(client, workflow_id)
            async for event in client.get_workflow_handle(
                workflow_id, run_id=run_id
            ).fetch_history_events()
        ]
    except RPCError:
        return {workflow_id: []}
    found = {workflow_id: events}
    for event in events:
        started = event.child_workflow_execution_started_event_attributes
        if child := started.workflow_execution.workflow_id:
            found |= await histories_of(client, child)
    return found
