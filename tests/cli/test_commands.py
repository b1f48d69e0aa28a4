"""The commands that need no run, and how all of them refuse."""

import asyncio
import html
import shlex
import signal

import jsonschema
import pytest
from structlog.testing import capture_logs

from retinue.cli.render.mermaid import flowchart
from retinue.core.graph.loading import read_graph
from retinue.core.graph.rules import parse_graph
from retinue.host.config.settings import Settings
from retinue.jobs.saved_options import SavedOptions
from retinue.serving import listen
from retinue.testing import ScriptedModel
from tests.needs import until
from tests.runs import ROOT, graph, reaching, run_scripted, team, unique

KEY = {"OPENAI_API_KEY": "sk-dummy-key-for-tests", "OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}
IMPORTS = ("-X", "importtime", "-m", "retinue")


def imported(done):
    return {line.rpartition("|")[2].strip() for line in done.err.splitlines()}


@pytest.fixture
def closed_port():
    with listen() as listener:
        port = listener.getsockname()[1]
    return {"TEMPORAL_ADDRESS": f"127.0.0.1:{port}"}


async def test_help_imports_nothing_heavy_and_cuts_no_line_off(cli):
    done = await cli("--help", program=IMPORTS, env={"COLUMNS": "80"})

    assert "typer" in imported(done)
    assert not imported(done) & {"temporalio", "pydantic", "rich", "httpx", "structlog", "asyncio"}
    commands = done.out.partition("Commands:\n")[2].splitlines()
    assert len(commands) > 20
    assert [line for line in commands if line.endswith("...") or not line.endswith(".")] == []


async def test_reading_a_run_does_not_import_the_host(cli, home):
    done = await cli("logs", "absent", program=IMPORTS)

    assert "retinue.journal.reading" in imported(done)
    assert not imported(done) & {"retinue.host.context", "retinue.workflows.run.graph_run", "mcp"}


async def test_bad_input_exits_2_and_a_lost_temporal_3_with_no_traceback(cli, closed_port):
    good = cli.write("good.json", graph())
    broken = graph(tools=["absent"], budgets={})
    broken["nodes"][0]["profile"]["model"] = {"provider": "opnai", "default": "x"}
    file = cli.write("broken.json", broken)
    faulty, validated, keyless, unknown, unreachable = results = await asyncio.gather(
        cli("run", file),
        cli("validate", file),
        cli("run", good),
        cli("run", good, "--model", "opnai/x"),
        cli("run", good, env=KEY | closed_port),
    )

    assert [each.status for each in results] == [2, 2, 2, 2, 3]
    assert not any("Traceback" in each.err or each.out for each in results)
    assert faulty.err == validated.err
    for fault in ("budgets", "absent is not a tool", 'Did you mean "openai"?'):
        assert fault in faulty.err
    assert "OPENAI_API_KEY" in keyless.err
    assert 'Did you mean "openai"?' in unknown.err
    assert "Check TEMPORAL_ADDRESS" in unreachable.err


async def test_init_writes_a_graph_that_runs_and_never_overwrites(cli, home, tmp_path):
    made = await cli("init", "my team")
    command = shlex.split(made.out.splitlines()[1])
    done = await cli(*command[1:])
    (tmp_path / "my team/graph.yaml").unlink()
    (tmp_path / "my team/graph.script.yaml").write_text("mine")
    again = await cli("init", "my team")

    assert (done.status, done.out.splitlines()[1]) == (0, "  SUM=42")
    assert "Model: scripted" in done.out
    assert again.status == 2
    assert [file.read_text() for file in (tmp_path / "my team").iterdir()] == ["mine"]


async def test_two_first_starts_share_one_server_until_it_is_stopped(cli):
    first, second = await asyncio.gather(*(cli("server", "start", "--json") for _ in range(2)))
    status = await cli("server", "status", "--json")
    stopped = await cli("server", "stop", "--json")

    assert first.json["running"]
    assert first.json == second.json == status.json
    assert stopped.json == (await cli("server", "status", "--json")).json == {"running": False}


async def test_doctor_says_what_is_out_of_order_and_how_to_mend_it(cli, home, closed_port):
    well, lost, misspelt = await asyncio.gather(
        cli("doctor", "--json", env=KEY),
        cli("doctor", "--json", env=closed_port),
        cli("doctor", env={"RETINUE_BAKEND": "local"}),
    )

    assert (well.status, lost.status, misspelt.status) == (0, 3, 2)
    assert KEY["OPENAI_API_KEY"] not in well.out
    found = {finding["name"]: finding for finding in lost.json["findings"]}
    states = [found[name]["state"] for name in ("temporal", "models", "sandboxes")]
    assert states == ["fault", "warning", "ok"]
    assert "TEMPORAL_ADDRESS" in found["temporal"]["detail"]
    assert "Did you mean RETINUE_BACKEND?" in misspelt.out


async def test_graph_draws_the_team_and_its_check(cli):
    done = await cli("graph", ROOT / "examples/answer.yaml", "--json")

    lines = [line.strip() for line in done.json["mermaid"].splitlines()]
    assert lines[0] == "flowchart LR"
    assert lines[2].startswith('n1["coder<br>opencode')
    assert lines[-2:] == ['n0 -->|"up to 32"| n1', "n1 -.-> check"]


@pytest.mark.parametrize("name", ["end", 'a"] --> b["', "<script>", "`**x**`", "%%{init}%%"])
def test_a_node_id_stays_text_in_mermaid(name):
    parsed = parse_graph(graph())
    worker = parsed.nodes[1].model_copy(update={"id": name})
    edge = parsed.edges[0].model_copy(update={"to": name})

    chart = flowchart(parsed.model_copy(update={"nodes": (parsed.lead, worker), "edges": (edge,)}))

    label = chart.splitlines()[2].removeprefix('  n1["').partition("<br>")[0]
    assert not set(label) & set('"<>[]`*%{}')
    assert html.unescape(label.replace("#", "&#")) == name


async def test_a_script_with_the_tangle_backend_warns_of_the_real_model():
    launch = SavedOptions(backend="tangle", script=ROOT / "examples/answer.script.yaml")
    with capture_logs() as logged:
        async with launch.options(Settings.model_construct()):
            pass

    assert any("still use a real model" in line["event"] for line in logged)


async def test_validate_and_the_schema_accept_the_example(cli):
    example = ROOT / "examples" / "answer.yaml"

    valid, schema = await asyncio.gather(cli("validate", example, "--json"), cli("schema"))

    assert (valid.status, valid.json) == (0, {"valid": True, "faults": []})
    jsonschema.validate(read_graph(example), schema.json)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(read_graph(example) | {"budgt": {}}, schema.json)


async def test_a_lead_on_an_agent_cli_takes_its_backend_from_the_flag_or_the_setting(cli):
    data = graph()
    data["nodes"][0]["profile"]["harness"] = "opencode"
    file = cli.write("graph.json", data)

    neither, flag, setting = await asyncio.gather(
        cli("validate", file, "--json"),
        cli("validate", file, "--driver-backend", "local"),
        cli("validate", file, env={"RETINUE_DRIVER_BACKEND": "local"}),
    )

    assert (neither.status, flag.status, setting.status) == (2, 0, 0)
    assert [fault["path"] for fault in neither.json["faults"]] == ["driverBackend"]


async def test_sandboxes_lists_a_workers_sandbox_while_it_lives(cli, home):
    listed = []

    async def worker(request):
        listed.append((await cli("sandboxes", "--json")).json)
        return "ANSWER=42"

    outcome, _ = await run_scripted(team("x", worker=worker), graph())

    ((sandbox,),) = listed
    assert (sandbox["workerId"], sandbox["backend"]) == (outcome.result.worker_id, "local")
    assert (await cli("sandboxes", "--json")).json == []


async def test_one_run_that_cannot_be_resumed_does_not_hold_up_the_others(cli, home):
    ids, asked, raise_if_stopped = [unique("broken"), unique("sound")], [], asyncio.Event()

    async def script(request):
        asked.append(request)
        await raise_if_stopped.wait()
        return "Done."

    app = cli.write("app.py", "from retinue import check\nok = check(lambda out: True)\n")
    file = cli.write("graph.json", graph())
    async with ScriptedModel(script) as model:
        env = reaching(model)
        hosts = [
            await cli.start("run", file, "--id", ids[0], "--app", app, env=env),
            await cli.start("run", file, "--id", ids[1], env=env),
        ]
        await until(lambda: len(asked) == 2)
        for host in hosts:
            host.signal(signal.SIGKILL)
            await host.done()
        app.unlink()
        raise_if_stopped.set()

        done = await cli("resume", "--json", env=env)

    assert (done.status, done.json["runId"]) == (2, ids[1])
    assert "app.py is not a Python file" in done.err
