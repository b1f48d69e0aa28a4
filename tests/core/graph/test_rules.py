import pytest

from retinue.core.graph.models.profile import SPAWN_GRANT
from retinue.core.graph.rules import Known, blocked_mcp_servers, parse_graph, unknown_names
from tests.core.graph.samples import BRIEF, GONE, edge, faults, full_graph, graph, node

CODER = "nodes.1.profile"
SERVER = f"{CODER}.mcp.docs"
URL = "https://mcp.example.org/mcp"
CHECK = "deliverable.check"


@pytest.mark.parametrize(
    ("changes", "path", "words"),
    [
        ({"nodes": []}, "nodes", "is empty"),
        ({"edges": []}, "edges", "is empty"),
        ({"nodes.2": node("coder")}, "nodes[2].id", "nodes[1]"),
        ({"nodes.2": node("idle")}, "nodes[2]", "reached by no edge"),
        ({f"{CODER}.name": "Coder"}, "nodes[1].profile.name", "make them equal"),
        ({"edges.0.from": "leed"}, "edges[0].from", 'Did you mean "lead"?'),
        ({"edges.1": edge("coder", "coder")}, "edges[1]", "to itself"),
        ({"edges.1": edge("lead", "coder")}, "edges[1].to", "one edge to each worker"),
        ({"edges.1": edge("coder", "lead")}, "edges", "cycle"),
        ({"nodes.2": node("x"), "edges.1": edge("coder", "x")}, "edges[1].from", "only the lead"),
        (
            {"nodes.2": node("x"), "nodes.3": node("y"), "edges.1": edge("x", "y")},
            "edges",
            'several leads ("lead", "x")',
        ),
        ({"edges.1": {"kind": "analyzes", "over": []}}, "edges[1].kind", "not supported"),
        ({"edges.0.directive": BRIEF[:-1] + "2"}, "edges[0].directive", f'mean "{BRIEF}"'),
        ({"prompts": {BRIEF: "Mine."}}, f'prompts["{BRIEF}"]', "cannot be redefined"),
        ({"nodes.0.profile.tools": GONE}, f"nodes[0].profile.tools.{SPAWN_GRANT}", "must be true"),
        ({"nodes.0.profile.harness": "codex"}, "driverBackend", "--driver-backend"),
        ({"driverBackend": "local"}, "driverBackend", "remove it"),
        ({"perWorker.maxTokens": 400_001}, "perWorker.maxTokens", "400,001, above the 400,000"),
        ({"perWorker.maxIterations": 11}, "perWorker.maxIterations", "above"),
        ({"perWorker.maxUsd": 1.5, "budget.maxUsd": 1}, "perWorker.maxUsd", "1.5, above"),
        ({"perWorker.deadlineMs": 2, "budget.deadlineMs": 1}, "perWorker.deadlineMs", "above"),
        (
            {"sandbox.egressPolicy": {"mode": "blocked", "allowDomains": ["example.org"]}},
            "sandbox.egressPolicy.allowDomains",
            "strict",
        ),
        (
            {"sandbox.egressPolicy": {"mode": "strict", "allowDomains": [URL]}},
            "sandbox.egressPolicy.allowDomains[0]",
            "URL",
        ),
        ({"workspace.ref": "main"}, "workspace.ref", "needs a repository"),
        (
            {"workspace": {"repo": URL, "includeUncommitted": True}},
            "workspace.includeUncommitted",
            "local",
        ),
        (
            {"nodes.0.profile.mcp": {"docs": {"url": URL}}},
            "nodes[0].profile.mcp.docs",
            "needs an agent CLI",
        ),
        ({f"{CODER}.mcp.retinue": {"url": URL}}, "nodes[1].profile.mcp.retinue", "host tools"),
    ],
)
def test_a_broken_rule_is_one_fault_at_its_path(changes, path, words):
    found = faults(graph(changes))
    assert list(found) == [path]
    assert words in found[path]


@pytest.mark.parametrize(
    ("harness", "tool", "granted", "words"),
    [
        ("opencode", SPAWN_GRANT, True, "only the lead delegates"),
        ("opencode", "agent_runtime_coordination_stop", True, "not supported"),
        ("opencode", "bash", False, "cannot switch off"),
        ("cli-base", "edit_file", True, "reserved"),
        ("cli-base", "x" * 49, True, "1 to 48"),
    ],
)
def test_a_worker_is_refused_a_tool_that_it_cannot_have(harness, tool, granted, words):
    found = faults(graph({"nodes.1": node("coder", harness, tools={tool: granted})}))
    assert words in found[f"nodes[1].profile.tools.{tool}"]


@pytest.mark.parametrize(
    ("check", "path", "words"),
    [
        ({"contains": ""}, ".contains", "blank"),
        ({"command": " "}, ".command", "blank"),
        ({"contain": "x"}, "", 'Did you mean "contains"?'),
        ({"contains": "x", "matches": "x"}, ".matches", "second kind"),
        ({"matches": "(a"}, ".matches", "not a regular expression"),
        ({"matches": "(a{300}){300}"}, ".matches", "repeats written out"),
        ({"jsonSchema": {"type": "objct"}}, ".jsonSchema.type", "not valid"),
        ({"jsonSchema": {"$schema": []}}, ".jsonSchema", "not valid"),
        ({"jsonSchema": {"anyOf": [{}] * 4000}}, ".jsonSchema", "4,000 values"),
        ({"command": "x", "allow": ["a"] * 1001}, ".allow", "1,000 patterns"),
        ({"jsonSchema": {"items": {"$ref": "other.json"}}}, ".jsonSchema", "$defs"),
        ({"jsonSchema": {"$ref": "#/$defs/gone"}}, ".jsonSchema", "$defs"),
        ({"jsonSchema": {"$ref": "#/x", "x": {"$ref": URL}}}, ".jsonSchema", URL),
        ({"command": "x", "protect": ["#notes"]}, ".protect[0]", "not a gitignore pattern"),
        ({"command": "x", "protect": ["a\\"]}, ".protect[0]", "not a gitignore pattern"),
        ({"command": "x", "allow": ["./src"]}, ".allow[0]", "matches no path"),
    ],
)
def test_a_check_that_could_not_run_is_refused(check, path, words):
    found = faults(graph({CHECK: check}))
    assert list(found) == [CHECK + path]
    assert words in found[CHECK + path]


@pytest.mark.parametrize(
    "changes",
    [
        {
            CHECK: {
                "matches": r"\p{L}+ ([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\s){20}.{0,999999}"
            }
        },
        {CHECK: {"jsonSchema": {"properties": {"$ref": {"$ref": "#"}}, "const": {"$ref": URL}}}},
        {CHECK: {"command": "x", "allow": ["src/**", "!src/gen/", "/.github"]}},
        {"nodes.0.profile.harness": "codex", "driverBackend": "local"},
        {"nodes.0.profile.tools.read_file": True},
        {"perWorker.maxTurns": 9, "budget.maxTurns": 1, "perWorker.maxUsd": 1},
        {"workspace.repo": "ssh://git@example.org:22/app.git"},
        {SERVER: {"command": "x", "env": {"MAX_TOKENS": "9", "TOKEN_FILE": "t", "PATH": "/bin"}}},
    ],
)
def test_what_only_resembles_a_fault_is_accepted(changes):
    assert parse_graph(graph(changes)).lead.id == "lead"


@pytest.mark.parametrize(
    ("server", "path", "words"),
    [
        ({}, "", "exactly one"),
        ({"command": "x", "url": URL}, "", "exactly one"),
        ({"command": "x", "transport": "http"}, ".transport", '"stdio"'),
        ({"url": URL, "transport": "sse"}, ".transport", '"http"'),
        ({"url": URL, "args": ["x"]}, ".args", "is not used"),
        ({"url": "mcp.example.org"}, ".url", "http or https"),
        ({"url": "https://example.org:port"}, ".url", "http or https"),
        ({"url": URL, "headers": {"X-Team": "a\r\nb"}}, ".headers.X-Team", "one line"),
        ({"command": "x", "args": [8080]}, ".args[0]", "quote it"),
        ({"command": "x", "args": [{"kind": "secret"}]}, ".args[0]", "secret-ref"),
        ({"command": "x", "args": [{"kind": "secret-ref"}]}, ".args[0].key", "missing"),
    ],
)
def test_an_mcp_server_that_could_not_be_reached_is_refused(server, path, words):
    assert words in faults(graph({SERVER: server}))[f"nodes[1].profile.mcp.docs{path}"]


@pytest.mark.parametrize(
    ("changes", "fix"),
    [
        ({SERVER: {"url": URL, "headers": {"Authorization": "canary"}}}, "secret-ref"),
        ({SERVER: {"url": URL, "headers": {"X-Api-Key": "canary"}}}, "secret-ref"),
        ({SERVER: {"url": URL, "headers": "Authorization: canary"}}, "mapping"),
        ({SERVER: {"command": "x", "env": {"GH_TOKEN": "canary"}}}, "secret-ref"),
        ({SERVER: {"url": "https://me:canary@example.org"}}, "secret-ref"),
        ({SERVER: {"url": f"{URL}?apiKey=canary"}}, "secret-ref"),
        ({f"{CODER}.model.apiKey": "canary"}, "the host holds"),
        ({"workspace.repo": "https://canary@example.org/app.git"}, "credential helpers"),
        ({"workspace.repo": "ssh://me:canary@example.org/app.git"}, "credential helpers"),
    ],
)
def test_a_credential_is_refused_and_not_repeated(changes, fix):
    (message,) = faults(graph(changes)).values()
    assert fix in message
    assert "canary" not in message


def test_faults_of_shape_rules_and_names_come_together():
    known = Known(tools=["get_ticket"], checks=[], harnesses=["opencode"], providers=["openai"])
    changes = {
        "budget.maxTokns": 1,
        f"{CODER}.model": GONE,
        f"{CODER}.name": "Coder",
        f"{CODER}.tools.get_tickets": True,
        "edges.1": edge("lead", "ghost"),
        "deliverable.describe": "\0",
    }
    assert set(faults(graph(changes), known)) == {
        "budget.maxTokns",
        "nodes[1].profile.model",
        "nodes[1].profile.name",
        "nodes[1].profile.tools.get_tickets",
        "edges[1].to",
        "deliverable.describe",
    }


def test_names_that_a_host_lacks_get_the_nearest_and_the_mend():
    parsed = parse_graph(graph({f"{CODER}.tools": {"tiket": True}, CHECK: {"ref": "passes"}}))
    found = unknown_names(
        parsed, tools={"ticket"}, checks={"pass"}, harnesses={"codex"}, providers={"open-ai"}
    )
    said = {fault.path: fault.message for fault in found}
    assert len(said) == 5
    assert said["nodes[1].profile.tools.tiket"].endswith('--app. Did you mean "ticket"?')
    assert 'one of "cli-base", "codex"' in said["nodes[1].profile.harness"]
    assert "settings" in said["nodes[0].profile.model.provider"]
    assert "@check" in said["deliverable.check.ref"]
    assert not unknown_names(
        parsed, tools={"tiket"}, checks={"passes"}, harnesses={"opencode"}, providers={"openai"}
    )


def test_an_mcp_server_beyond_the_egress_policy_is_named_with_the_mend():
    data = full_graph()
    assert blocked_mcp_servers(parse_graph(data)) == []
    del data["sandbox"]["egressPolicy"]
    (fault,) = blocked_mcp_servers(parse_graph(data))
    assert fault.path == "nodes[1].profile.mcp.max_usd.url"
    assert '"mcp.example.org" in allowDomains' in fault.message
