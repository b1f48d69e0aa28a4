"""The data in the manual is valid, its commands exist and its links lead somewhere."""

import json
import re
import shlex
from itertools import takewhile

import pytest
import typer

from retinue import Outcome
from retinue.cli.app import app
from retinue.core.graph.models.profile import Profile
from retinue.core.graph.rules import parse_graph
from retinue.core.yaml_files import read_yaml
from retinue.testing import ScriptedModel
from tests.docs.pages import PAGES, blocks, each, readme_graph
from tests.runs import ROOT, graph


@each(blocks("yaml"))
def test_a_yaml_example_is_a_valid_script_graph_or_part_of_one(block):
    data, whole = read_yaml(block.text, 1 << 20), graph("opencode")
    if isinstance(data, list):
        assert ScriptedModel(data)
        return
    if data.keys() <= Profile.model_fields.keys():
        whole["nodes"][1]["profile"] |= data
    else:
        whole |= data
    assert parse_graph(whole)


def test_the_readmes_graph_is_valid():
    assert parse_graph(json.loads(readme_graph()))


@each([block for block in blocks("json") if '"ledger"' in block.text])
def test_the_outcome_is_shown_with_every_field(block):
    assert Outcome.model_validate_json(block.text).model_dump(mode="json") == json.loads(block.text)


@each([block for block in blocks("sh") if re.search("^retinue ", block.text, re.MULTILINE)])
def test_each_command_and_flag_exists(block):
    for line in block.text.replace("\\\n", " ").splitlines():
        program, *words = shlex.split(line, comments=True) or [""]
        words = list(takewhile(lambda word: word not in ("|", ">", "&"), words))
        command = typer.main.get_command(app)
        while program == "retinue" and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        if program == "retinue":
            assert command.make_context(command.name, words)


def anchors(page):
    titles = re.findall("^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub("```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    folders = "retinue|workflows|activities" + "|tests" * (page.parent.name == "internals")
    paths = re.findall(rf"`((?:{folders})/[\w./]*)`", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_index_lists_every_page():
    docs = ROOT / "docs"
    listed = re.findall(r"\]\((.*?)\)", (docs / "README.md").read_text())
    assert {docs / path for path in listed} == {*docs.glob("*/*.md"), docs / "../CHANGELOG.md"}
