"""A round that is one issue under `retinue bot`, on a real Gitea, with a fault after each write."""

import asyncio
import re
import signal
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

import httpx
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from benchmarks.chaos.deployment import Deployment, Process
from benchmarks.chaos.judge import Tally
from benchmarks.chaos.play import until
from retinue import testing
from retinue.serving import listen, serving
from tests.forges.gitea import Person, running_gitea

BOT_FAULTS = ("drop-forge-reply", "kill-bot-after-write")
# Each kind of write, by its method and the end of its path.
_WRITES = {
    "comment": r"POST .*/issues/1/comments",
    "edit of the status": r"PATCH .*/issues/comments/[1-9]\d*",
    "push": r"POST .*/git-receive-pack",
    "pull request": r"POST .*/pulls",
    "edit of the pull request": r"PATCH .*/pulls/2",
    "reply": r"POST .*/issues/2/comments",
    "merge": r"POST .*/pulls/2/merge",
}
_SECONDS = 400


@dataclass(frozen=True)
class BotRound:
    number: int
    fault: str


def bot_rounds(count: int, first_number: int) -> list[BotRound]:
    return [BotRound(first_number + index, BOT_FAULTS[index % 2]) for index in range(count)]


class BotPlay:
    """Plays and judges one round. It is also the proxy between the bot and Gitea."""

    host: Process
    http: httpx.AsyncClient

    def __init__(self, plan: BotRound, deployment: Deployment) -> None:
        self.plan, self.deployment = plan, deployment
        self.writes: Counter[str] = Counter()
        self._words: tuple[str, ...] = ()
        self._token = ""

    async def play(self, tally: Tally) -> None:
        listener = listen()
        async with (
            running_gitea() as gitea,
            httpx.AsyncClient(base_url=gitea.url, trust_env=False, timeout=60) as self.http,
            serving(self, listener),
            testing.ScriptedModel(_coder) as model,
        ):
            owner, _ = await gitea.repository()
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/{owner.repo}"
            self._words = ("bot", url, "--interval", "0.5", "--merge", "--no-review")
            self._words += ("--check", "true", "--waive", "no-proof")
            self._token = gitea.tokens["bot"]
            self.deployment = replace(self.deployment, model_url=model.url)
            await self._start_host()
            with suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS):
                    await _act(owner)
            await self._judge(owner, tally)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        headers = {k: v for k, v in request.headers.items() if k != "transfer-encoding"}
        target, content = f"{request.url.path}?{request.url.query}", await request.body()
        answer = await self.http.request(request.method, target, headers=headers, content=content)
        kept = {k: v for k, v in answer.headers.items() if k in ("content-type", "link")}
        response = Response(answer.content, answer.status_code, kept)
        asked = f"{request.method} {request.url.path}"
        kind = next((kind for kind, path in _WRITES.items() if re.fullmatch(path, asked)), None)
        if kind and answer.is_success and (kind != "push" or b"PACK" in content):
            self.writes[kind] += 1
            if self.writes[kind] == 1:
                response = Response(status_code=502)
                if self.plan.fault == "kill-bot-after-write":
                    self.host.signal(signal.SIGKILL)
                    await self._start_host()
        await response(scope, receive, send)

    async def _start_host(self) -> None:
        self.host = await self.deployment.start(
            f"bot-{self.plan.number}",
            "unused",
            *("-m", "retinue", *self._words),
            variables={"GITEA_TOKEN": self._token},
        )

    async def _judge(self, owner: Person, tally: Tally) -> None:
        name, pulls = f"round {self.plan.number}", await owner.pulls()
        tally.runs["bots"] += 1
        tally.landed[self.plan.fault] += len(self.writes)
        if self.writes.keys() != _WRITES.keys():
            tally.failures["lost or stuck"].append(f"{name} made only {sorted(self.writes)}")
            return
        comments = [len(await owner.said_by_bot(number)) for number in (1, 2)]
        if (len(pulls), comments, self.writes["push"]) != (1, [1, 1], 2):
            found = f"{len(pulls)} pull requests, {comments} comments, {self.writes['push']} pushes"
            tally.failures["writes repeated"].append(f"{name} left {found}")
        if (lines := (await owner.read("lines", "main")).split()) != ["issue", "review", "check"]:
            tally.failures["feedback lost or repeated"].append(f"{name} merged {lines}")


async def _act(owner: Person) -> None:
    async def status_says(text: str) -> bool:
        return text in "".join(await owner.said_by_bot(1))

    async def set_status(state: str) -> None:
        head = (await owner("GET", "/branches/retinue/issue-1"))["commit"]["id"]
        await owner("POST", f"/statuses/{head}", context="ci", state=state, description="ADD check")

    await owner.issue("Add lines", "ADD issue")
    await until(lambda: status_says("for review"), every=0.5)
    await asyncio.gather(owner.say(2, "ADD review"), set_status("failure"))
    await until(lambda: owner.said_by_bot(2), every=0.5)
    await set_status("success")
    await until(lambda: status_says("was merged"), every=0.5)


def _coder(request: testing.Request) -> testing.Reply | str:
    """Each request is one line of a file, so one that is lost or repeated shows there."""
    if request.messages[-1].role != "user":
        return "Done."
    newest = request.messages[-1].text.rpartition("## A later request")[2]
    words = dict.fromkeys(re.findall(r"ADD (\w+)", newest))
    command = "; ".join(f"echo {word} >> lines" for word in words)
    return testing.Reply(calls=[testing.Call("bash", {"command": command})])
