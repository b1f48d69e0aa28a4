"""From a graph and its items to a backlog."""

import pytest

from retinue import BadInput
from retinue.core.backlog.plan import make_backlog, make_plan, parse_input
from retinue.core.payloads.batch import Item
from retinue.core.records.record import BlobRef
from tests.runs import graph


def items_with(name, *values):
    return [Item(id=f"T-{n}", task="Do it.", params={name: it}) for n, it in enumerate(values)]


@pytest.mark.parametrize("key", ["repo", "ref"])
def test_items_cannot_name_different_bases(key):
    data = graph(params={"at": {}}, workspace={"repo": "/repo"} | {key: "${params.at}"})

    assert len(make_backlog(data, items_with("at", "one", "one"), None).items) == 2
    with pytest.raises(BadInput, match=r'"T-1" change workspace\.repo or workspace\.ref'):
        make_backlog(data, items_with("at", "one", "two"), None)


@pytest.mark.parametrize(
    "install", [{"run": ['pip install "$PARAM_AT"']}, {"tools": ["python=${params.at}"]}]
)
def test_items_cannot_need_different_installs(install):
    data = graph(params={"at": {}}, workspace={"repo": "/repo", "install": install})

    assert len(make_backlog(data, items_with("at", "3.12", "3.12"), None).items) == 2
    with pytest.raises(BadInput, match='"T-1" change the install'):
        make_backlog(data, items_with("at", "3.12", "3.13"), None)


def test_each_item_has_the_ceiling_that_its_params_give_it():
    data = graph(params={"most": {"type": "integer"}}, budget={"maxTokens": "${params.most}"})
    items = items_with("most", 5_000, 9_000, 5_000)
    given = parse_input({"graph": data, "items": []})

    plan = make_plan(make_backlog(data, items, None), BlobRef(digest="", size=0), 0, {}, given)

    assert plan.ceiling == {"tokens": 5_000}
    assert plan.ceilings == {1: {"tokens": 9_000}}


def test_a_check_that_items_share_is_listed_once():
    data = graph(params={"part": {}}, check={"command": "./check.sh"})
    items = [it.model_copy(update={"check": "make"}) for it in items_with("part", "a", "b", "a")]

    assert make_backlog(data, items, None).checks_of == ((0, 1), (2, 3), (0, 1))
