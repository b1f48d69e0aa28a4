"""The models that the manual, the examples and the defaults name can be called today."""

import re

import pytest

from retinue.cli.starter import write_starter
from retinue.core.graph.loading import load_graph
from retinue.core.graph.models.model import Model
from retinue.models.defaults import DEFAULT_MODELS, usable_defaults
from retinue.models.endpoints import BUILT_IN
from retinue.models.prices import priced
from retinue.testing.scripted.known_models import rules_for
from tests.docs.pages import PAGES
from tests.runs import ROOT

NAMED = re.compile(r"""(?:default"?: "?|--model [\w-]+/)((?:\w+/)?(?:gpt|claude|gemini)-[\w.-]+)""")


def test_every_model_in_the_manual_and_the_examples_is_current():
    files = [*PAGES, *ROOT.glob("examples/**/*.yaml"), *ROOT.glob("examples/**/*.py")]
    names = {name for file in files for name in NAMED.findall(file.read_text())}

    assert DEFAULT_MODELS["openai"] in names
    assert all(rules_for(name) for name in names)  # a retired or unknown one raises


@pytest.mark.parametrize("provider", sorted(set(BUILT_IN) - {"ollama"}))
def test_each_provider_with_a_key_has_a_current_default_with_a_price(provider):
    rules_for(DEFAULT_MODELS[provider])
    assert priced(Model(provider=provider, default=DEFAULT_MODELS[provider])).rates


def test_the_usable_defaults_follow_the_keys_that_are_set():
    keys = {"OPENROUTER_API_KEY": "dummy-key", "ANTHROPIC_API_KEY": "dummy-key"}
    assert [model.provider for model in usable_defaults({}, keys)] == ["anthropic", "openrouter"]


def test_the_starter_graph_has_the_default_model(tmp_path):
    graph = load_graph(write_starter(tmp_path)[0])
    assert {node.profile.model.default for node in graph.nodes} == {DEFAULT_MODELS["openai"]}
