"""The bot from Python, on the fake GitHub, which loses its reply to each kind of write."""

import asyncio

import pytest

from retinue import run_bot
from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.runtime.client import deletion
from retinue.runtime.client.connection import connect
from retinue.testing import ScriptedModel
from tests.forges.github import TOKEN
from tests.jobs.bot.test_on_gitea import coder
from tests.needs import until

pytestmark = [pytest.mark.usefixtures("home"), pytest.mark.timeout(400)]


async def test_lost_replies_repeat_nothing_and_a_limit_waits(github, client, monkeypatch):
    monkeypatch.setattr("retinue.forges.github.BETWEEN_WRITES", 0)
    github.loses_replies, name = True, github.url.removeprefix("http://")
    github.issue("Change the file", "RUN `echo two > file; echo kept > other`")
    github.issue("Not by a writer", "RUN `touch TRIAGED`", labelled_by="triager")

    async def token():
        return TOKEN

    async def happens(condition):
        await until(lambda: github.faults or bot.done() or condition(), 150)
        assert not github.faults
        assert not bot.done(), bot.result()

    def status():
        return "".join(github.said_by_bot(1))

    async with ScriptedModel(coder) as model:
        options = {"check": "true", "waive": "no-proof", "review": False, "model": "openai/gpt-4o"}
        options |= {"providers": {"openai": model.endpoint}, "merge": True, "max_rounds": 1}
        bot = asyncio.create_task(
            run_bot(github.url, forge="github", token=token, interval=0.2, **options)
        )
        try:
            await happens(lambda: "ready for review" in status())
            github.run(github.head("retinue/issue-1"), "tests", "failure", "THE LOG")
            github.review(3, "CHANGES_REQUESTED", lines=[("file", 1, "RUN `echo three > file`")])
            github.review(3, "PENDING", lines=[("file", 1, "RUN `touch UNSENT`")])
            await happens(lambda: len(github.said_by_bot(3)) == 2)
            assert "THE LOG" in model.requests[2].messages[-1].text

            github.say(3, "RUN `echo four > file`")
            await happens(lambda: "limit of rounds" in status())
            assert len(model.requests) == 4
            # As when Temporal's retention has passed.
            temporal, run = await connect(Home(load_settings())), f"{name}/issue-1"
            assert await deletion.delete(
                run, (await deletion.executions_by_run(temporal))[run], temporal
            )
            github.say(1, "/continue")
            await happens(lambda: len(github.said_by_bot(3)) == 3)
            assert model.requests[4].turn == 0
            github.run(github.head("retinue/issue-1"), "tests", "success")
            github.review(3, "APPROVED")
            await happens(lambda: "was merged" in status())
            await client.get_workflow_handle(name).cancel()
            await bot
        finally:
            bot.cancel()
            await asyncio.wait([bot])

    assert github.git("show", "main:file", "main:other") == "four\nkept"
    assert (len(github.pulls), github.requests["push"], len(model.requests)) == (1, 3, 6)
    assert [len(github.said_by_bot(number)) for number in (1, 2, 3)] == [1, 1, 3]
    assert "cannot write to the repository" in github.said_by_bot(2)[0]
