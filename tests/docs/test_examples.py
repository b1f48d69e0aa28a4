"""The manual's programs and commands run, on a scripted model with the providers' rules."""

import ast
import asyncio
import functools
import inspect
import json
from contextlib import AsyncExitStack

import pytest

import retinue
from retinue import BatchOutcome
from retinue.sandboxes import ProcessProvider
from retinue.testing import Call, Reply, ScriptedModel
from tests.docs.pages import blocks, each, readme_graph, run_shell
from tests.runs import ANSWER, ROOT, graph, is_lead, spawn
from tests.sandboxes.clouds.fake_tangle import FakeTangle
from tests.tickets import is_reviewer, verdict

FILES = {file.read_text() for file in (ROOT / "examples").rglob("*.py")}
ISSUE = {"number": 1, "title": "Make the failing tests pass", "body": "answer.py is missing."}


def script(request):
    if is_reviewer(request):
        return verdict(waive={"no-proof": "No test is asked for"})
    if request.turn:
        return request.results[0]
    if is_lead(request):
        return Reply(calls=[spawn("Do it.")])
    return Reply(calls=[Call("bash", {"command": f"echo n=42 > answer.py; {ANSWER}"})])


@pytest.fixture
async def model(home, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    async with ScriptedModel(script, strict=True) as model:
        for url, key in (("OPENAI", "OPENAI"), ("TANGLE_ROUTER", "TANGLE")):
            monkeypatch.setenv(f"{url}_BASE_URL", model.url)
            monkeypatch.setenv(f"{key}_API_KEY", "dummy")
        yield model


def get_ticket(number: int) -> str:
    return "It is broken."


def given(folder):
    """The names that an example may take for granted."""
    team = graph()
    team["deliverable"]["describe"] = f"Run `{ANSWER}`"
    for node in team["nodes"]:
        node["profile"]["model"]["provider"] = "tangle-router"
    return {name: getattr(retinue, name) for name in retinue.__all__} | {
        "__name__": __name__,
        "asyncio": asyncio,
        "pytest": pytest,
        "graph": team,
        "get_ticket": get_ticket,
        "AcmeProvider": functools.partial(ProcessProvider, folder / "acme"),
    }


@each([block for block in blocks("python") if block.text not in FILES])
async def test_a_python_example_runs(block, model, tmp_path, monkeypatch):
    names = given(tmp_path)
    code = compile(block.text, str(block), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    async with AsyncExitStack() as stack:
        if "TangleProvider" in block.text:
            for name, value in (await stack.enter_async_context(FakeTangle())).env.items():
                monkeypatch.setenv(name, value)
        if inspect.isawaitable(running := eval(code, names)):
            await running

    for outcome in names.get("outcomes", [names["outcome"]] if "outcome" in names else []):
        won = (
            outcome.succeeded
            if isinstance(outcome, BatchOutcome)
            else outcome.result.kind == "winner"
        )
        assert won


def needs_nothing_else(block):
    """The other pages' commands need files, runs or accounts that they do not create."""
    ours = all(line.startswith(("retinue ", "export OPENAI_")) for line in block.text.splitlines())
    return ours and block.page.name in ("README.md", "cli.md", "journal.md", "testing.md")


@each([block for block in blocks("sh") if needs_nothing_else(block)])
async def test_a_shell_example_runs(block, model, tmp_path):
    (tmp_path / "team.json").write_text(readme_graph())
    (tmp_path / "issues.json").write_text(json.dumps([ISSUE]))
    (tmp_path / "Makefile").write_text("test:\n\tsh tests/answer.sh\n")  # it needs no install
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "answer.sh").write_text("! grep -svx n=42 answer.py\n")
    commit = "git -c user.name=t -c user.email=t@example.org commit -qm t"
    commit = f"git init -q; git add Makefile tests; {commit}"

    status, printed = await run_shell(f"{commit}\n{block.text}", tmp_path)

    assert status == 0, printed


async def test_the_python_demo_has_a_winner(home, cli):
    done = await cli(program=[ROOT / "examples" / "answer.py"])

    assert (done.status, done.json["result"]["out"]["content"].strip()) == (0, "ANSWER=42")
    assert "scripted" in done.err
