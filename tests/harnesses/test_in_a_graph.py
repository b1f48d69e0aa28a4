"""Harnesses in whole runs: an example, a second launch, compaction and the repository's files."""

import json

import pytest

from retinue import BadInput, run_graph
from retinue.core.graph.rules import parse_graph
from retinue.testing import ScriptedModel
from tests.end_to_end.projects import sample_repository
from tests.flow_runs import VERDICT, agent, bash, flow, in_turn
from tests.harnesses.test_from_repo import SKILL
from tests.repo.workspaces.repositories import sh
from tests.runs import ROOT, run_scripted

pytestmark = pytest.mark.usefixtures("sandboxes", "home")


async def test_grok_build_reads_the_hosts_database_through_a_tool(cli):
    folder = ROOT / "examples" / "grok-todos"
    files = (folder / "graph.yaml", "--app", folder / "app.py", "--script", folder / "script.yaml")

    done = await cli("run", *files, "--json")

    reply = done.json["result"]["out"]["content"]
    assert "Renew the passport" in reply, done.err
    assert "bicycle" not in reply


async def test_a_cli_is_asked_again_in_its_sandbox_and_its_log_goes_on(cli):
    script = in_turn(reviewer=[bash("touch seen"), "Fine by me.", bash("ls"), {"approve": True}])

    outcome, model = await run_scripted(script, flow([agent("reviewer", "codex", output=VERDICT)]))

    assert outcome.result.kind == "winner"
    assert "Fine by me." in [message.text for message in model.requests[2].messages]
    assert "seen" in model.requests[3].results[0]
    log = (await cli("logs", outcome.run_id, outcome.ledger[0].worker_id)).out
    assert log.count("touch seen") == 1
    assert log.index("touch seen") < log.rindex("approve")


@pytest.mark.parametrize(
    ("harness", "name"), [("codex", "gpt-6.1-terra"), ("grok-build", "grok-4.6")]
)
async def test_a_cli_compacts_to_stay_in_the_window_that_the_graph_states(harness, name):
    pages, summaries = iter(range(12)), []

    def script(request):
        last = request.messages[-1]
        if request.turn and last.role == "user" and "summary" in last.text.lower()[:1500]:
            summaries.append(request)
            return f"<summary>{'Some pages were read, and all went well. ' * 40}</summary>"
        page = next(pages, None)
        return "All read." if page is None else bash(f"yes 'page {page:05} ' | head -n 1150")

    reader = agent("reader", harness)
    reader["profile"]["model"] = {"provider": "openai", "default": name, "contextWindow": 40_000}
    async with ScriptedModel(script, strict=True, window=40_000) as model:
        outcome = await run_graph(flow([reader]), providers={"openai": model.endpoint})

    assert outcome.result.kind == "winner", outcome.ledger
    assert "All read." in outcome.result.out.content
    assert summaries


async def test_the_loop_gets_agents_md_and_a_cli_gets_the_skills_that_its_node_asks_for(tmp_path):
    repo = sample_repository(tmp_path / "repo")
    (repo / "AGENTS.md").write_bytes("Indent with tabs, s'il vous plaît.\r\n".encode("utf-8-sig"))
    (repo / ".grok/skills/release").mkdir(parents=True)
    (repo / ".grok/skills/release/SKILL.md").write_text(SKILL)
    sh(repo, "git add -A; git -c user.name=A -c user.email=a@example.org commit -qm More")
    nodes = [agent("first"), agent("second", "grok-build")]
    nodes[1]["profile"]["fromRepo"] = ["skills"]
    edge = {"kind": "routes", "from": "first", "to": "second"}
    data = flow(nodes, edge, workspace={"repo": str(repo)})

    _, model = await run_scripted(lambda _: "Done.", data)

    first, second = model.requests
    assert first.system.endswith("AGENTS.md says:\n\nIndent with tabs, s'il vous plaît.")
    assert "How we cut a release" in json.dumps(second.body)


def test_from_repo_is_refused_on_the_loop():
    data = flow([agent("first")])
    data["nodes"][0]["profile"]["fromRepo"] = ["skills"]

    with pytest.raises(BadInput, match=r"nodes\[0\].profile.fromRepo needs an agent CLI"):
        parse_graph(data)
