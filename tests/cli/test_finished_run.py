"""What the commands say of a run whose host and sandboxes are gone."""

import asyncio
import json
import re
import zipfile
from pathlib import Path

from temporalio.client import WorkflowHistory

from tests.cli.sample_run import assert_harmless
from tests.needs import until
from tests.repo.workspaces.repositories import repository, sh
from tests.runs import graph, is_lead

FORMAT_1 = Path(__file__).parent / "format_1.retinue.zip"


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


async def test_run_prints_only_the_outcome_and_heeds_task_and_model(sample_run):
    outcome = sample_run.done.json

    assert outcome["runId"] == sample_run.id
    assert (outcome["result"]["kind"], outcome["result"]["spentTotal"]) == (
        "winner",
        {
            "iterations": 2,
            "tokens": sample_run.model.billed.model_dump(),
            "usd": None,
            "estimated": False,
        },
    )
    assert {"edge", "from", "to", "traversal", "outcome", "spent"} <= set(outcome["ledger"][0])
    assert [(row["workerId"], row["status"], row["valid"]) for row in outcome["ledger"]] == [
        (f"{sample_run.id}:s0", "done", False),
        (f"{sample_run.id}:s1", "done", True),
        (None, None, None),
    ]
    assert outcome["exhaustedEdges"] == ["delegates:lead->coder"]
    assert {request.model for request in sample_run.model.requests} == {"other"}
    assert {r.task for r in sample_run.model.requests if is_lead(r)} == {"Find [bold]it[/bold]."}


async def test_run_logs_each_event_once_as_json_with_its_run_and_worker(sample_run):
    logged = lines_of(sample_run.done.err.replace("noise from a tool\n", ""))
    of_s1 = [line for line in logged if line.get("worker") == f"{sample_run.id}:s1"]
    events = [line["event"] for line in of_s1]

    assert {line["run"] for line in of_s1} == {sample_run.id}
    assert events.count("model turn") == 3
    for event in ("worker spawned", "host tool called", "output checked", "worker settled"):
        assert events.count(event) == 1
    assert "spawn refused" in [line["event"] for line in logged]


async def test_the_same_id_again_prints_the_outcome_but_not_for_another_graph(sample_run, cli):
    other = cli.write("other.json", graph())
    again, refused = await asyncio.gather(
        cli(*sample_run.arguments), cli("run", other, "--id", sample_run.id)
    )

    assert (again.status, again.json) == (0, sample_run.done.json)
    assert refused.status == 2
    assert "began with another graph" in refused.err


async def test_show_begins_with_the_outcome_and_keeps_agents_text_harmless(sample_run, cli):
    plain, as_json = await asyncio.gather(
        cli("show", sample_run.id), cli("show", sample_run.id, "--json")
    )

    assert plain.out.startswith(f"Winner: {sample_run.id}:s1\n")
    assert 'does not contain "ANSWER=42"' in plain.out
    assert_harmless(plain.out)
    assert (as_json.json["state"], as_json.json["outcome"]) == ("completed", sample_run.done.json)
    base, lead = sh(sample_run.folder / "repo", "git rev-parse HEAD"), as_json.json["lead"]
    assert f"\nBase:  {base}\n" in plain.out
    assert f"\nLead  {sum(lead['spent']['tokens'].values()):,} tokens" in plain.out
    assert "\n  Finished.\n" in plain.out
    assert len(re.findall(r"\ds +1 file changed, \+1 -0$", plain.out, re.MULTILINE)) == 2
    assert (as_json.json["base"], lead["lastMessage"]) == (base, "Finished.")
    for worker in as_json.json["workers"]:
        assert 0 < worker["seconds"] < lead["seconds"]
        assert worker["changes"]["files"][0]["path"] == "answer"


async def test_ls_finds_a_run_by_graph_result_and_spend(sample_run, cli, client):
    tokens = sample_run.model.billed.total
    ours = f"WorkflowId = '{sample_run.id}' AND RetinueGraph = 'story'"
    query = f"{ours} AND RetinueResult = 'winner' AND RetinueTokens = {tokens}"

    async def count(query):
        return (await client.count_workflows(query)).count

    await until(lambda: count(f"{query} AND ExecutionStatus = 'Completed'"))
    assert await count(f"{ours} AND RetinueTokens > {tokens}") == 0
    plain, as_json, bad = await asyncio.gather(
        cli("ls", "--where", query),
        cli("ls", "--where", query, "--json"),
        cli("ls", "--where", "Nonsense = = 1"),
    )

    assert plain.out.splitlines()[1].split()[:4] == [
        sample_run.id,
        "story",
        "winner",
        f"{tokens:,}",
    ]
    assert [(run["runId"], run["state"]) for run in as_json.json] == [(sample_run.id, "completed")]
    assert bad.status == 2


async def test_logs_give_each_agents_own_transcript(sample_run, cli):
    everyone, s1 = await asyncio.gather(
        cli("logs", sample_run.id),
        cli("logs", sample_run.id, f"{sample_run.id}:s1", "--json", "--follow"),
    )

    assert_harmless(everyone.out)
    assert "traversal-cap-exhausted" in everyone.out
    lines = lines_of(s1.out)
    kinds = ["note", "note", "call", "result", "say", "call", "result", "end"]
    assert [line["kind"] for line in lines] == kinds
    assert (lines[3]["tool"], lines[3]["text"]) == ("lookup", "forty-two")
    assert lines[4]["text"] == "Long. " * 2000


async def test_the_winners_patch_and_a_losers_both_apply(sample_run, cli, tmp_path):
    await asyncio.gather(
        cli("patch", sample_run.id), cli("patch", sample_run.id, "s0", "--output", "s0.patch")
    )

    for name, patch, content in [("a", "out-0", b"42\t\r\n"), ("b", "s0.patch", b"41\n")]:
        sh(repository(tmp_path / name), f"git apply ../{patch}")
        assert (tmp_path / name / "answer").read_bytes() == content


async def test_an_unknown_run_or_worker_names_itself_and_the_near_match(sample_run, cli):
    run, worker = await asyncio.gather(
        cli("show", sample_run.id[:-1]), cli("logs", sample_run.id, "s11")
    )

    assert (run.status, worker.status) == (2, 2)
    assert f'no run "{sample_run.id[:-1]}". Did you mean "{sample_run.id}"?' in run.err
    assert 'no worker "s11". Did you mean "s1"?' in worker.err


async def test_an_export_opens_with_no_server_and_no_store(sample_run, cli, tmp_path):
    exported, live = await asyncio.gather(
        cli("export", sample_run.id, "--json"), cli("logs", sample_run.id)
    )
    file = tmp_path / exported.json["file"]
    away = {"TEMPORAL_ADDRESS": "127.0.0.1:1", "RETINUE_BLOBS": str(tmp_path / "empty")}
    shown, logs = await asyncio.gather(
        cli("show", file, "--json", env=away), cli("logs", file, env=away)
    )

    assert shown.json["outcome"] == sample_run.done.json
    assert logs.out == live.out
    with zipfile.ZipFile(file) as archive:
        manifest = json.loads(archive.read("manifest.json"))
        assert (manifest["format"], manifest["missing"]) == (1, [])
        assert set(manifest["histories"]) == {
            sample_run.id,
            f"{sample_run.id}:s0",
            f"{sample_run.id}:s1",
        }
        for name, member in manifest["histories"].items():
            assert WorkflowHistory.from_json(name, archive.read(member).decode()).events


async def test_an_export_of_format_1_opens_and_a_newer_or_damaged_one_is_refused(cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "newer.zip", "w") as newer:
        newer.writestr("manifest.json", '{"format": 99}')
    (tmp_path / "cut.zip").write_bytes(FORMAT_1.read_bytes()[:2000])
    patch, logs, too_new, cut = await asyncio.gather(
        cli("patch", FORMAT_1, "s0"),
        cli("logs", FORMAT_1, "s1"),
        cli("show", "newer.zip"),
        cli("show", "cut.zip"),
    )

    assert "+41\n" in patch.out
    assert "[result lookup] forty-two" in logs.out
    assert (too_new.status, cut.status) == (2, 2)
    assert "upgrade Retinue" in too_new.err
    assert "is damaged" in cut.err
