"""One finished run that many tests read, since each `retinue` process takes a second."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from retinue.testing import ScriptedModel
from tests.cli.sample_run import APP, sample_graph, script
from tests.repo.workspaces.repositories import repository
from tests.runs import Cli, Done, reaching, unique


@dataclass
class SampleRun:
    id: str
    folder: Path
    arguments: tuple
    done: Done
    model: ScriptedModel


@pytest.fixture(scope="session")
def cached_runs():
    return []


@pytest.fixture
async def sample_run(cached_runs, cli, home, tmp_path_factory, monkeypatch):
    """The run of `tests.cli.sample_run`, whose host is gone. Its blobs are in RETINUE_BLOBS."""
    folder = cached_runs[0].folder if cached_runs else tmp_path_factory.mktemp("story")
    monkeypatch.setenv("RETINUE_BLOBS", str(folder / "blobs"))
    if not cached_runs:
        run_id, own_cli = unique("story"), Cli(folder)
        arguments = (
            *("run", own_cli.write("story.json", sample_graph()), "--id", run_id, "--json"),
            *("--task", "Find [bold]it[/bold].", "--model", "openai/other"),
            *("--repo", repository(folder / "repo")),
        )
        async with ScriptedModel(script) as model:
            app = own_cli.write("app.py", APP)
            done = await own_cli(*arguments, "--app", app, env=reaching(model))
        assert done.status == 0, done.err
        cached_runs.append(SampleRun(run_id, folder, arguments, done, model))
    return cached_runs[0]
