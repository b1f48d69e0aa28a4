"""One finished run that many tests read, since each `retinue` process takes a second."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from retinue.testing import ScriptedModel
from tests.cli.story import APP, script, story_graph
from tests.runs import Cli, Done, reaching, unique
from tests.workspaces.repositories import repository


@dataclass
class Story:
    id: str
    folder: Path
    arguments: tuple
    done: Done
    model: ScriptedModel


@pytest.fixture(scope="session")
def told_once():
    return []


@pytest.fixture
async def story(told_once, cli, home, tmp_path_factory, monkeypatch):
    """The run of `tests.cli.story`, whose host is gone. Its blobs are in RETINUE_BLOBS."""
    folder = told_once[0].folder if told_once else tmp_path_factory.mktemp("story")
    monkeypatch.setenv("RETINUE_BLOBS", str(folder / "blobs"))
    if not told_once:
        run_id, teller = unique("story"), Cli(folder)
        arguments = (
            *("run", teller.write("story.json", story_graph()), "--id", run_id, "--json"),
            *("--task", "Find [bold]it[/bold].", "--model", "openai/other"),
            *("--repo", repository(folder / "repo")),
        )
        async with ScriptedModel(script) as model:
            app = teller.write("app.py", APP)
            done = await teller(*arguments, "--app", app, env=reaching(model))
        assert done.status == 0, done.err
        told_once.append(Story(run_id, folder, arguments, done, model))
    return told_once[0]
