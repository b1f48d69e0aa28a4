"""The scripted model for one batch. It also notes each request for work that was already done."""

import asyncio
import random
import re
import shlex
import time
from collections import Counter
from pathlib import Path

from benchmarks.chaos.batch_plan import WINDOW, BatchRound, Ticket
from retinue.testing import Call, Reply, Request

OTHER_KEY = "sk-another-dummy-key-for-chaos"

_ITEM = re.compile(r"\[item ([\w-]+)\]")
_TURN = re.compile(r"\[turn (\d+)\]")  # in each reply, since a summary changes the count of them
_SUMMARY = "The line is written."
_NO_CREDIT = 2  # seconds
# The agent runs this in its sandbox. Each of its calls asks the gateway for most of the cap.
_FIVE_CALLS = """
import json, os, threading, urllib.request
url = json.load(open(os.path.expanduser("~/.tiny/settings.json")))["url"]
body = {"model": "scripted", "max_tokens": 15000, "messages": [{"role": "user", "content": "Go"}]}
key = "Bearer " + os.environ["TINY_API_KEY"]
headers = {"Content-Type": "application/json", "Authorization": key}
request = urllib.request.Request(url, json.dumps(body).encode(), headers)
for _ in range(5):
    threading.Thread(target=lambda: urllib.request.urlopen(request).read()).start()
"""


class BatchScript:
    """Plays the agents of a batch's items, and injects the faults that come from a model."""

    def __init__(self, plan: BatchRound, flags: Path) -> None:
        self._plan, self._flags = plan, flags
        self.requests = 0
        self.is_down = False
        self.struck = False  # the round's fault came from here
        self.repeated: list[tuple[str, str]] = []  # an item, and how it was paid for twice
        self.asked_again: list[str] = []  # items, for each turn that was asked twice in a row
        self._turns: dict[str, int] = {}  # the last that each item was asked for
        self._once: Counter[str] = Counter()
        self._refused_at = 0.0

    async def __call__(self, request: Request) -> Reply | str:
        if refusal := self._refusal(request):
            return refusal
        self.requests += 1
        await asyncio.sleep(random.Random(f"{self._plan.id} {self.requests}").uniform(0, 0.25))
        if not request.tools:
            return await self._side_call(request)
        ticket = self._plan.tickets[_ITEM.findall(request.task)[0]]
        if ticket.ending != "landed":
            return "Done."
        said = "\n".join(message.text for message in request.messages)
        turn = max(map(int, _TURN.findall(said)), default=-1) + 1
        self._note_repeats(ticket, turn, request)
        last, text = request.messages[-1], f"[turn {turn}]"
        if self._plan.fault == "empty-summary" and ticket.id == "c" and _SUMMARY not in said:
            text += " So." * (WINDOW // 5)  # a reply may have a quarter of the window
        elif last.role == "tool" or _SUMMARY in last.text:
            return f"{text} Done."
        return Reply(text, [Call("bash", {"command": self._command(ticket, last.text)})])

    def _refusal(self, request: Request) -> Reply | None:
        if self.is_down:
            return Reply("overloaded", status=503)
        fault = self._plan.fault
        key_has_worked = request.turn and self.requests >= self._plan.moment.request
        if fault in ("no-credit", "other-key") and key_has_worked and not self.struck:
            self.struck, self._refused_at = True, time.time()
        if fault == "no-credit" and time.time() < self._refused_at + _NO_CREDIT:
            return Reply("Top up your account", status=402)
        if fault == "other-key" and self.struck:
            is_new = OTHER_KEY in request.headers["authorization"]
            return None if is_new else Reply("This key was revoked", status=401)
        return None

    async def _side_call(self, request: Request) -> str:
        """A summary, or one of the five calls."""
        self.struck = True
        if self._plan.fault == "empty-summary":
            return "" if self._is_first("summary") else f"[turn {self._turns['c']}] {_SUMMARY}"
        await asyncio.sleep(0.5)  # so that they overlap
        return "word" * (request.max_output or 0)

    def _command(self, ticket: Ticket, told: str) -> str:
        """It may run twice, as it does when its sandbox stops under it."""
        fault, file, line = self._plan.fault, ticket.file, ticket.line
        if fault == "keep-own-side" and "reverts-landed" in told:
            self.struck = True
            return f"printf 'a\\nb\\n' > {file}"
        if fault == "keep-own-side" and "merged with conflicts" in told:
            return f"echo {line} > {file}"
        if fault == "outside-failure" and ticket.id == "after-a":  # so "a" has landed
            (self._flags / fault).touch()
        command = (
            f"touch {file}; sed -i -E '/^(<{{7}}|={{7}}|>{{7}}|[|]{{7}})/d' {file}; "
            f"grep -qx {line} {file} || {{ echo {line} >> {file}; echo added; }}; echo written"
        )
        if fault == "parallel-calls" and ticket.id == "a" and self._is_first("five calls"):
            return f"{command}; python3 -c {shlex.quote(_FIVE_CALLS)}"
        return command

    def _note_repeats(self, ticket: Ticket, turn: int, request: Request) -> None:
        *earlier, last = request.messages
        before, self._turns[ticket.id] = self._turns.get(ticket.id, -1), turn
        how = None
        if turn == before:
            self.asked_again.append(ticket.id)
        elif turn < before:
            how = f"lost its conversation, and went from turn {before} back to turn {turn}"
        elif last.role == "tool":
            had_written = any(it.role == "tool" and "written" in it.text for it in earlier)
            if had_written and last.text.startswith("added"):
                how = "lost its files, and wrote its line again"
        elif turn and not self._has_reason(ticket, last.text):
            how = f"was sent back: {last.text[:400]!r}"
        if how:
            self.repeated.append((ticket.id, how))

    def _has_reason(self, ticket: Ticket, told: str) -> bool:
        """Whether an agent that has begun is rightly given more to do."""
        reasons = [_SUMMARY]
        if ticket.file == "shared":
            reasons += ["merged with conflicts"]
            reasons += ["reverts-landed"] if self._plan.fault == "keep-own-side" else []
        if self._plan.cap or self._plan.fault in ("ctrl-c", "cancel-batch"):
            reasons += ["You were stopped"]  # history shows whether it had passed by then
        return any(reason in told for reason in reasons)

    def _is_first(self, what: str) -> bool:
        self._once[what] += 1
        return self._once[what] == 1
