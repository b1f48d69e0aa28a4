import pytest

from retinue.core.graph.rules import parse_graph
from tests.core.graph.samples import faults, graph

SECRET = {"kind": "secret-ref", "key": "INDEX_TOKEN"}


@pytest.mark.parametrize("written", ["make deps", ["make deps"], {"run": "make deps"}])
def test_install_is_a_command_a_list_or_a_mapping(written):
    assert parse_graph(graph({"workspace.install": written})).workspace.install.run == (
        "make deps",
    )


def test_every_key_survives_the_trip_through_json():
    install = {
        "tools": ["python=3.12", "uv", "nodejs>=20,<23"],
        "run": ["uv sync"],
        "inputs": ["uv.lock"],
        "path": [".venv/bin"],
        "env": {"UV_INDEX_TOKEN": SECRET, "max_tokens": "1"},
        "egress_policy": {"mode": "strict", "allow_domains": ["example.org"]},
        "secrets_on_patch": True,
    }
    parsed = parse_graph(graph({"workspace.install": install}))
    assert parsed.workspace.install.secrets_on_patch
    assert list(parsed.workspace.install.env) == ["UV_INDEX_TOKEN", "max_tokens"]
    assert parse_graph(parsed.model_dump(mode="json", exclude_defaults=True)) == parsed


@pytest.mark.parametrize(
    ("install", "path", "words"),
    [
        ({}, "", "installs nothing"),
        ([], "", "installs nothing"),
        (3, "", "must be a mapping"),
        ({"tools": ["other::python"]}, ".tools[0]", "not a conda-forge package"),
        ({"tools": ["node@20"]}, ".tools[0]", "python=3.12"),
        ({"run": "a", "inputs": ["./uv.lock"]}, ".inputs[0]", "git matches no path"),
        ({"run": "a", "path": ["a:b"]}, ".path[0]", "list each folder"),
        ({"run": "a", "env": {"NPM_TOKEN": "abc"}}, ".env.NPM_TOKEN", "secret-ref"),
        ({"run": "a", "env": {"PATH": "/bin"}}, ".env.PATH", "install.path"),
        ({"run": "a", "input": []}, ".input", 'Did you mean "inputs"?'),
        (
            {"run": "a", "egressPolicy": {"mode": "strict", "allowDomains": ["*"]}},
            ".egressPolicy.allowDomains[0]",
            "every host",
        ),
    ],
)
def test_a_bad_install_is_refused_with_its_path(install, path, words):
    found = faults(graph({"workspace.install": install}))
    assert words in found[f"workspace.install{path}"]
