"""The guides for Schedules and CI, run as they are written, and the reports of what they ran."""

import asyncio
import os
import re
import sys
from pathlib import Path

from playwright.async_api import expect

from retinue import Host
from retinue.cli.export import export
from retinue.cli.report import report as write_report
from retinue.core.yaml_files import read_yaml
from retinue.host.config.settings import load_settings
from retinue.runtime.client.embedded_server import VERSION
from retinue.testing import ScriptedModel
from tests.docs.pages import blocks
from tests.flow_runs import agent, bash, flow
from tests.needs import until
from tests.repo.workspaces.repositories import repository, sh
from tests.runs import ROOT, graph, reaching, team, unique
from tests.runtime.hosts import execute, program

SECRET = "an-index-password"


def examples(language, name):
    return [block.text for block in blocks(language) if block.page.name == name]


async def shell(script, folder, *programs, **env):
    path = os.pathsep.join(map(str, [*programs, Path(sys.executable).parent, os.environ["PATH"]]))
    env = os.environ | {"PATH": path} | env
    status, said = await execute("bash", "-ec", script, cwd=folder, env=env)
    assert status == 0, said


async def report(name, file):
    await write_report(load_settings(), str(name), None, file)
    return file.read_text()


def coder(request):
    return "It is done." if request.turn else bash(request.task.split("`")[1])


async def test_schedules_start_a_run_and_a_batch_that_can_be_read_with_no_host(
    cli, home, client, shared_server, page, tmp_path, monkeypatch
):
    repo, queue = repository(tmp_path / "repo", "seq 9 > list.py"), unique("queue")
    monkeypatch.setenv("RETINUE_ALLOWED_REPOS", str(repo))
    data = flow(
        [agent("coder")],
        check={"command": "echo checking; test ! -e bad", "onBase": "skip"},
        workspace={"repo": str(repo)},
        sandbox={"env": {"INDEX_TOKEN": SECRET}},
    )
    data["nodes"][0]["profile"]["model"]["default"] = "gpt-6.1-terra"  # it has a price
    data["deliverable"]["describe"] = "Run `touch bad`"
    cli.write("graph.yaml", data)
    items = [
        {"id": "a", "task": "Run `echo first >> list.py; echo $INDEX_TOKEN > leak`"},
        {"id": "b", "task": "Run `echo second >> list.py`", "after": ["a"]},
    ]
    cli.write("items.json", items)
    temporal = await program("temporalio-cli", VERSION, "temporal")
    guide = "".join(examples("sh", "schedules.md")).replace("queue retinue", f"queue {queue}")

    async def started(name):
        actions = (await client.get_schedule_handle(name).describe()).info.recent_actions
        return actions and actions[0].action.workflow_id

    async with (
        ScriptedModel(coder) as model,
        Host(task_queue=queue, providers={"openai": model.endpoint}),
    ):
        await shell(guide, tmp_path, temporal.parent)
        run, batch = [await until(lambda n=n: started(n)) for n in ("nightly", "weekly")]
        for name, workflow_id in (("nightly", run), ("weekly", batch)):
            await client.get_workflow_handle(workflow_id).result()
            await client.get_schedule_handle(name).delete()

    await export(load_settings(), batch, tmp_path / "b.zip", as_json=False)
    away = {"TEMPORAL_ADDRESS": "127.0.0.1:1", "RETINUE_BLOBS": str(tmp_path / "empty")}
    listed, exported, lost, live = await asyncio.gather(
        cli("ls", "--where", "TemporalScheduledById = 'nightly'", "--json"),
        cli("report", "b.zip", "--format", "html", env=away),
        report(run, tmp_path / "run.md"),
        report(batch, tmp_path / "b.html"),
    )
    assert [each["runId"] for each in listed.json] == [run]
    assert lost.startswith("## ❌ No winner: the check failed")
    assert exported.out.partition("<footer>")[0] == live.partition("<footer>")[0], exported.err
    assert SECRET not in exported.out

    await page.goto((tmp_path / "b.html").as_uri())
    assert await page.inner_text("h1") == "2 of 2 landed"
    assert await page.locator("#item-0 .add").all_text_contents() == ["[redacted]", "first"]
    assert await page.locator("#item-1 .add").all_text_contents() == ["second"]
    assert "+1 \N{MINUS SIGN}0" in await page.locator("#item-1 .attempt").first.text_content()
    assert "\nchecking" in await page.locator("#item-1 .part > pre").first.text_content()

    await page.route(lambda url: not url.startswith(shared_server.ui_url), lambda it: it.abort())
    for workflow_id, verdict, row in (
        (run, "No winner: no-result-selected", r"s0 coder passed, [\d,]+ tokens"),
        (batch, "2 of 2 landed", '"b landed"'),
    ):
        await page.goto(f"{shared_server.ui_url}/namespaces/default/workflows/{workflow_id}")
        await expect(page.locator("svg").get_by_text(verdict).first).to_be_visible(timeout=60_000)
        await page.click("a[href*='/memo']")
        await expect(page.get_by_text(re.compile(row))).to_be_visible(timeout=60_000)


async def test_the_ci_workflow_pushes_the_checked_commit(cli, home, tmp_path):
    (workflow,) = examples("yml", "ci.md")
    steps = read_yaml(workflow, 1 << 20)["jobs"]["run"]["steps"]
    script = "".join(step["run"] for step in steps if step.get("name") not in (None, "Install"))
    sh(tmp_path, f"git clone -q --bare {repository(tmp_path / 'first')} origin.git")
    sh(tmp_path, f"git clone -q --depth 1 file://{tmp_path}/origin.git repo; mkdir repo/.github")
    cli.write("repo/.github/retinue.yaml", graph(check={"command": "grep 42 answer"}))
    name, title = unique(), "--Find $(touch injected) the answer"
    script = re.sub(r"(?<= )ci(?= )", name, script)  # the server is shared
    env = {"TASK": f"{title}\n\nAsk @octocat.", "GITHUB_RUN_ID": "1"}
    env |= {"GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}

    async with ScriptedModel(team("echo 41 > answer", "echo 42 > answer")) as model:
        await shell(script, tmp_path / "repo", tmp_path, **env, **reaching(model))

    body = (tmp_path / "summary").read_text()
    assert sh(tmp_path / "origin.git", "git show retinue/run-1:answer") == "42"
    assert not (tmp_path / "repo" / "injected").exists()
    for words in (
        "## ✅ Passed\n",
        f"```text\n{title}\n\nAsk @octocat.\n```",
        "- On the base: fails (exit status 2)\n- With the patch: **passed (exit status 0)**",
        "| `answer` | added | +1 -0 |",
        "| `s0` `coder` | failed | 1 file, +1 -0 |",
        sh(tmp_path / "repo", "git rev-parse HEAD"),
    ):
        assert words in body
    html = await report(name, tmp_path / "report.html")
    assert "<p class=add data-n=1>41</p>" in html
    assert "echo 42 &gt; answer" in html


async def test_an_export_of_the_first_release_has_a_report(tmp_path):
    html = await report(ROOT / "tests" / "cli" / "format_1.retinue.zip", tmp_path / "old.html")

    assert "<p class=add data-n=1>41</p>" in html
    assert "forty-two" in html
