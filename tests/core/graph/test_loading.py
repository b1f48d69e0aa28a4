import copy
import json
import re
from pathlib import Path

import pytest
from jsonschema import validate

from retinue.core.errors import BadInput
from retinue.core.graph.loading import apply_overrides, load_graph, read_graph
from retinue.core.graph.models.budget import Limits
from retinue.core.graph.rules import parse_graph
from retinue.core.graph.schema import graph_schema
from tests.core.graph.samples import faults, full_graph, graph

TEAM = """\
nodes:
  - id: chef-d'équipe
    profile: &lead
      name: chef-d'équipe
      harness: cli-base
      model: {provider: openai, default: gpt-5-mini}
      tools: {agent_runtime_coordination_spawn_worker: true}
  - id: no
    profile: {name: no, <<: *lead, tools: {}}
edges:
  - {kind: delegates, from: chef-d'équipe, to: no, directive: delegates/worker-brief/v1}
deliverable:
  describe: |
    Two
    lines
  check: {contains: 2026-01-02}
budget: {maxTokens: 400_000, deadline_ms: 4e5}
"""


@pytest.fixture
def save(tmp_path):
    def write(content, name="team.yaml"):
        file = tmp_path / name
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    return write


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_a_file_gives_the_same_graph_however_it_was_saved(save, encoding, newline):
    team = load_graph(save(TEAM.replace("\n", newline).encode(encoding)))
    assert (team.name, team.lead.id) == ("team", "chef-d'équipe")
    assert team.node("no").profile.model == team.lead.profile.model
    assert team.deliverable.describe == "Two\nlines\n"
    assert team.deliverable.check.contains == "2026-01-02"
    assert team.budget.max_tokens == team.budget.deadline_ms == 400_000


@pytest.mark.parametrize("name", ["team.json", "team.yaml", "team"])
def test_json_is_read_under_any_name(save, name):
    file = save(json.dumps(full_graph(), indent="\t").encode("utf-16"), name)
    assert load_graph(file) == parse_graph(full_graph())


@pytest.mark.parametrize("start", ["", "%YAML 1.1\n"])
def test_yaml_scalars_follow_version_1_2_and_keys_stay_as_typed(save, start):
    text = '---\nmax_usd: [010, 0x10, 1:30, on, ~, !!str 1, "\\ud83d\\ude00"]\n007: .5\n---\n'
    assert read_graph(save(start + text)) == {
        "max_usd": [10, 16, "1:30", "on", None, "1", "😀"],
        "007": 0.5,
    }


def test_the_first_of_several_merged_mappings_wins(save):
    text = "a: &a {x: 1}\nb: &b {x: 2, y: 2}\nc: {<<: [*a, *b]}"
    assert read_graph(save(text))["c"] == {"x": 1, "y": 2}


BOMB = "a0: &a0 {x: y}\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(30))
BAD_FILES = {
    "is empty": "# nothing\n",
    "is not a mapping": "- a\n",
    "not UTF-8 at line 2": TEAM.encode("latin-1"),
    "tab at line 2": "a:\n\tb: 1\n",
    "Markdown fence at line 1": "```yaml\na: 1\n```\n",
    "no-break space at line 1": "a:\xa0b\nc: d\n",
    "second YAML document": "a: 1\n---\nb: 1\n",
    'the key "b" twice, at line 3': "a:\n  b: canary\n  'b': 2\n",
    'the key "c" twice, at line 2': "a: &a {x: 1}\nb: {<<: *a, c: 1, c: 2}\n",
    "a[0].b is a duplicate key": '{"a": [{"b": 1, "b": 2}]}',
    "not YAML at line 1": "a: b: canary\n",
    "control character U+001B at line 1": "a: \x1b\n",
    "is not YAML": 'a: "\\UFFFFFFFF"\n',
    "has the tag": "a: !!python/name:os.system x\n",
    "key that is not text": "a: {{ task }}\n",
    "mappings for merging": "<<: 1\n",
    "alias": "a: &a [*a]\n",
    "1 MiB with aliases expanded": BOMB,
    "limit of 1 MiB": "#" * 2**20 + "\n",
    "nested too deeply": "- " * 100_000,
    "limit of 64 levels": "[" * 100_000,
    "thousands of digits": '{"a": ' + "1" * 5000 + "}",
}


@pytest.mark.parametrize("words", BAD_FILES)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(save, words):
    with pytest.raises(BadInput, match=re.escape(words)) as raised:
        read_graph(save(BAD_FILES[words]))
    assert "team.yaml" in str(raised.value)
    assert "canary" not in str(raised.value)


def test_broken_json_is_refused_with_its_line(save):
    with pytest.raises(BadInput, match="not JSON at line 2"):
        read_graph(save('{"a":\n // note\n 1}', "team.json"))


@pytest.mark.parametrize(("name", "words"), [("gone.yaml", "No such file"), ("", "directory")])
def test_a_path_that_is_no_file_is_refused(tmp_path, name, words):
    with pytest.raises(BadInput, match=words):
        load_graph(tmp_path / name)


def test_a_local_repository_is_found_from_the_file_and_an_option_from_here(save, monkeypatch):
    def repo(written, **options):
        file = save(json.dumps(graph({"workspace.repo": written})))
        return load_graph(file, **options).workspace.repo

    monkeypatch.setenv("HOME", "/nobody")
    assert repo("app") == str(save("").parent.resolve() / "app")
    assert repo("~/app") == "/nobody/app"
    assert repo("app", repo=".") == str(Path.cwd())
    for remote in ("git@example.org:app.git", "https://example.org/app.git"):
        assert repo(remote) == remote


@pytest.mark.parametrize("form", [dict, parse_graph])
def test_options_override_either_spelling_and_leave_the_original_alone(form):
    data = full_graph()
    data["per_worker"] = data.pop("perWorker")
    data["nodes"][0]["profile"]["harness"] = "codex"
    original = form(data | {"driver_backend": "local"})
    before = copy.deepcopy(original)
    options = {"task": "New.", "repo": "/app", "model": ("ollama", "q"), "driver_backend": "docker"}
    team = parse_graph(
        apply_overrides(
            original, **options, include_uncommitted=True, per_worker=Limits(max_tokens=7)
        )
    )
    assert original == before
    assert (team.deliverable.describe, team.driver_backend) == ("New.", "docker")
    assert (team.workspace.repo, team.workspace.include_uncommitted) == ("/app", True)
    assert team.per_worker == Limits(max_tokens=7, max_turns=500)
    for node in team.nodes:
        chosen = node.profile.model.model_dump(exclude_none=True)
        assert chosen == {"provider": "ollama", "default": "q"}


def test_options_hide_no_fault():
    broken = graph({"deliverable": 1, "nodes.1.profile": [], "perWorker": {}, "per_worker": {}})
    amended = apply_overrides(broken, task="New.", model=("a", "b"), per_worker={"max_usd": 1})
    assert faults(amended) == faults(broken)


def test_the_graph_in_the_reference_is_sound_and_fits_the_schema(save):
    page = (Path(__file__).parents[3] / "docs" / "reference" / "graph.md").read_text()
    file = save(page.split("```yaml\n")[1].split("```")[0])
    assert load_graph(file).lead.id == "lead"
    validate(read_graph(file), graph_schema())
