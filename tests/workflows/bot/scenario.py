"""`Bot` and `Ticket` on a real server, with fake activities. The replay histories record it too."""

import asyncio
import time
from collections import defaultdict

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from retinue.activities import NOTIFY
from retinue.core.payloads import bot as b
from retinue.core.payloads.deployment import VERSION, DeploymentConfig, HistoryLimits
from retinue.core.payloads.waiting import Notification
from retinue.core.records.record import BlobRef, Record
from retinue.core.records.spend import Spend
from retinue.runtime.client.converter import data_converter
from retinue.runtime.pollers import build_schemas
from retinue.workflows.bot import activities as specs
from retinue.workflows.bot import day
from retinue.workflows.bot.bot import Bot
from retinue.workflows.bot.ticket import Ticket
from tests.needs import until

BLOB = BlobRef(digest="sha256:" + "ab" * 32, size=10)


class Forge:
    """What the activities see and do."""

    def __init__(self):
        self.seen, self.shown, self.rounds, self.merges = {}, defaultdict(list), [], 0
        self.ends, self.to_admit, self.notified = {}, set(), []
        self.unreadable = {1}  # the first time that each is admitted

    def label(self, number, **seen):
        self.seen[number] = b.Seen(issue="labelled", **seen)
        self.to_admit.add(number)

    def change(self, number, **seen):
        self.seen[number] = self.seen[number].model_copy(update=seen)

    async def shows(self, number, stage):
        await until(lambda: self.shown[number][-1:] == [stage])

    async def end_round(self, number, count, **end):
        await until(lambda: len(self.rounds) == count)
        self.ends[f"run-{number}", str(count)] = b.RoundEnd(**end)

    @activity.defn(name=specs.WATCH.name)
    async def watch(self, known: dict[int, str]) -> dict[int, str | None]:
        await asyncio.sleep(0.05)
        while True:
            now = {number: seen.model_dump_json() for number, seen in self.seen.items()}
            if changes := {it: digest for it, digest in now.items() if known.get(it) != digest}:
                return changes
            activity.heartbeat()
            await asyncio.sleep(0.05)

    @activity.defn(name=specs.ADMIT.name)
    async def admit(self, number: int) -> b.TicketState | None:
        if number in self.unreadable:
            self.unreadable.remove(number)
            raise ApplicationError("refused", non_retryable=True)
        if number not in self.to_admit:
            return None
        self.to_admit.remove(number)
        names = {"title": "A title", "branch": "branch", "run_id": f"run-{number}"}
        return b.TicketState(number=number, label_event=1, text=BLOB, by_stranger=False, **names)

    @activity.defn(name=specs.READ_ISSUE.name)
    async def read(self, state: b.TicketState) -> b.Seen:
        seen = self.seen[state.number]
        new = {
            kind: tuple(each for each in getattr(seen, kind) if each.id not in state.handled)
            for kind in ("comments", "commands")
        }
        return seen.model_copy(update=new | {"pull": seen.pull if state.pull else None})

    @activity.defn(name=specs.BEGIN_ROUND.name)
    async def begin(self, asked: b.Round) -> str:
        self.rounds.append((asked.state.number, asked.cap, [each.id for each in asked.feedback]))
        return str(len(self.rounds))

    @activity.defn(name=specs.WAIT_FOR_ROUND.name)
    async def wait(self, state: b.TicketState) -> b.RoundEnd:
        while (end := self.ends.get((state.run_id, state.execution))) is None:
            activity.heartbeat()
            await asyncio.sleep(0.05)
        return end

    @activity.defn(name=specs.CANCEL_ROUND.name)
    async def cancel(self, run_id: str) -> None:
        self.ends[run_id, str(len(self.rounds))] = b.RoundEnd(spent=Spend(usd=0.5))

    @activity.defn(name=specs.PUBLISH.name)
    async def publish(self, state: b.TicketState) -> b.Published | None:
        return b.Published(pull=9, commit="h", base="t")

    @activity.defn(name=specs.SHOW_STATUS.name)
    async def show(self, state: b.TicketState) -> None:
        self.shown[state.number].append(state.shown.stage)

    @activity.defn(name=specs.MERGE_PULL.name)
    async def merge(self, state: b.TicketState) -> bool:
        if self.seen[state.number].pull.tip == "t":
            self.merges += 1
            raise ApplicationError("not enough approvals", non_retryable=True)
        return True

    @activity.defn(name=NOTIFY.name)
    async def notify(self, notification: Notification) -> None:
        self.notified.append(notification.text)


def config_of(name, version=VERSION):
    history = HistoryLimits(events=150)
    terms = DeploymentConfig(
        deployment="d", shared=True, machine_timeout=60, history=history, notifies=True
    )
    return b.BotConfig(
        id=name,
        url="https://example.org/owner/app",
        forge="gitea",
        label="it",
        interval=0.05,
        merge=True,
        max_rounds=5,
        remote=False,
        ticket={},
        priced=True,
        issue_cap=5,
        day_cap=9,
        terms=terms.model_copy(update={"version": version}),
    )


async def bot_with_three_issues(name, client):
    """One is merged, one is cancelled, and one waits through an upgrade until the bot ends."""
    client = Client(client.service_client, data_converter=data_converter())
    forge, pull = Forge(), b.SeenPull(state="open", head="h", tip="t")
    activities = [forge.watch, forge.admit, forge.read, forge.begin, forge.wait, forge.cancel]
    activities += [forge.publish, forge.show, forge.merge, forge.notify]
    build_schemas(Record)
    began = time.time()
    async with Worker(client, task_queue=name, workflows=[Bot, Ticket], activities=activities):
        bot = await client.start_workflow(
            Bot.run, b.BotState(config=config_of(name)), id=name, task_queue=name
        )
        forge.label(1, pull=pull)
        forge.label(3, blockers=(7,))
        await forge.shows(1, "working")
        await forge.shows(3, "blocked")
        forge.label(2)
        await forge.shows(2, "waits-for-budget")

        question = b.Problem(stage="needs-input", detail="Which?")
        await forge.end_round(1, 1, spent=Spend(usd=1), problem=question)
        await until(lambda: len(forge.rounds) == 2)
        await client.get_workflow_handle(f"{name}#2").cancel()
        await forge.shows(2, "cancelled")

        forge.change(1, comments=(b.Feedback(id="answer", name="it", text=BLOB),))
        result = b.Result(patch=BLOB, approval="Why")
        await forge.end_round(1, 3, spent=Spend(usd=2), result=result)
        await forge.shows(1, "needs-approval")
        forge.change(1, commands=(b.Command(id="push", name="push", argument=result.code),))
        await forge.shows(1, "in-review")
        forge.change(1, pull=pull.model_copy(update={"mergeable": True}))
        await until(lambda: forge.merges)
        forge.change(1, pull=pull.model_copy(update={"mergeable": True, "tip": "moved"}))
        await forge.shows(1, "merged")

        waiting = client.get_workflow_handle(f"{name}#3")
        before = [(await each.describe()).run_id for each in (bot, waiting)]

        async def both_continued():
            now = [(await each.describe()).run_id for each in (bot, waiting)]
            return not set(now) & set(before)

        await bot.signal(Bot.configure, config_of(name, VERSION + 1))
        await until(both_continued)
        await bot.cancel()
        ended = await bot.result()
        await waiting.result()

    assert forge.rounds == [(1, 5, []), (2, 5, []), (1, 5, ["answer"])]
    assert forge.shown[3] == ["blocked", "paused"]
    assert (ended.day.requests, ended.open) == ({}, [])
    assert ended.day.spent == 2.5 or ended.day.number != began // day.SECONDS
    assert sum("needs-approval" in text for text in forge.notified) == 1
