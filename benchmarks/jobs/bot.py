"""What an idle bot costs, on the fake GitHub of the tests."""

import asyncio
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from benchmarks.chaos.deployment import make_repository
from benchmarks.figure import Figure
from benchmarks.testbed import NotDone, Testbed
from retinue.forges.address import Address
from retinue.testing import Call, Reply, Request, ScriptedModel
from tests.forges.github import TOKEN, running_github
from tests.needs import until

_POLLS = 60  # those of an hour at the default interval, made faster
_Wait = Callable[[Callable[[], bool]], Awaitable[None]]


async def bot(testbed: Testbed) -> list[Figure]:
    """Counted requests and new history in an hour's polls, with 50 open pull requests."""
    numbers = range(1, 1 + (3 if testbed.quick else 50))
    make_repository(repo := testbed.home.path / "repo")
    async with running_github(repo) as github, ScriptedModel(_coder) as model:
        for number in numbers:
            github.issue(f"Add file {number}")
        name = Address.of(github.url).id
        keys = {"GITHUB_TOKEN": TOKEN, "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "sk-dummy"}

        @asynccontextmanager
        async def hosted(interval: float) -> AsyncIterator[_Wait]:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "retinue", "bot", github.url, "--forge", "github"),
                *("--interval", f"{interval}", "--check", "true", "--waive", "no-proof"),
                *("--no-review", "--max-usd", "1"),
                env=testbed.environment | keys,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )

            async def wait(condition: Callable[[], bool]) -> None:
                await until(lambda: process.returncode is not None or condition(), 1800)
                if process.returncode is not None:
                    raise NotDone(f"the bot ended with {process.returncode}")

            try:
                yield wait
            finally:
                if process.returncode is None:
                    process.send_signal(signal.SIGTERM)
                await process.wait()

        async def after(polls: int, wait: _Wait) -> tuple[int, int, bool]:
            """Counted requests, events, and whether an issue is at work."""
            goal = github.requests["issues_list_for_repo"] + polls
            await wait(lambda: github.requests["issues_list_for_repo"] >= goal)
            names = [name, *(f"{name}#{each}" for each in numbers)]
            found = [await testbed.client.get_workflow_handle(each).describe() for each in names]
            is_busy = any(each.raw_description.pending_activities for each in found[1:])
            return github.counted, sum(each.history_length for each in found), is_busy

        async with hosted(30) as wait:  # fast polls would only slow the work down
            await wait(lambda: all("for review" in "".join(github.said_by_bot(n)) for n in numbers))
        async with hosted(0.01) as wait:
            while (before := await after(3, wait))[2]:  # each issue looks once for a new host
                pass
            later = await after(_POLLS, wait)
    note = f"{len(numbers)} open pull requests, {_POLLS} polls"
    return [
        Figure("counted requests an hour", later[0] - before[0], "", note=note),
        Figure("history events added while waiting", later[1] - before[1], ""),
    ]


def _coder(request: Request) -> Reply | str:
    return "Done." if request.turn else Reply(calls=[Call("bash", {"command": "touch new"})])
