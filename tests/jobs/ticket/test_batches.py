"""A batch's default caps, and a batch on the ticket graph, with fake activities."""

import pytest

from retinue import BadInput, retry, run_batch
from retinue.activities import CHECK_COMMAND, MODEL_TURN, PIN_WORKSPACE
from retinue.core.budget.defaults import BatchCaps
from retinue.core.payloads.workspace import Base
from retinue.core.records.spend import Spend, Tokens
from retinue.testing import Reply, ScriptedModel
from tests.fake_activities import HOST, reply
from tests.repo.workspaces.repositories import repository, sh
from tests.tickets import is_reviewer, verdict

DOLLARS, TOKENS = {"nanodollars": 10**9}, {"tokens": 1000}


@pytest.mark.parametrize(
    ("total", "item", "priced", "words"),
    [
        ({}, {}, True, "$50 in all, and $5 for each item"),
        ({}, {}, False, "50,000,000 tokens in all, and 5,000,000 tokens for each item"),
        ({}, TOKENS, True, "$50 in all, and 1,000 tokens and $5 for each item"),
        (TOKENS, {}, False, "1,000 tokens in all"),
        (DOLLARS, {}, True, "$1 in all"),
        ({}, DOLLARS, True, "none for the whole batch, and $1 for each item"),
    ],
)
def test_the_default_caps_apply_only_where_no_cap_could_be_in_dollars(total, item, priced, words):
    caps = BatchCaps(total, item)

    assert (caps | caps.defaults(priced=priced)).in_words() == words


async def test_an_item_of_a_batch_with_no_cap_stops_at_the_default(fakes):
    costly = Spend(tokens=Tokens(input=3_000_000))
    fakes[MODEL_TURN] = lambda args: reply("", costly).model_copy(update={"unfinished": "empty"})

    outcome = await fakes.batch(["a"], fakes.graph(budget={}))

    assert (outcome.items[0].status, len(fakes.inputs(MODEL_TURN))) == ("failed", 1)
    assert "budget is spent" in outcome.items[0].reason


async def test_a_batch_with_no_graph_checks_its_base_once_and_never_pays_a_coder_for_a_review(
    fakes, tmp_path
):
    repo, reviews = repository(tmp_path / "project"), [Reply("It is down", status=400)] * 3
    fakes[PIN_WORKSPACE] = lambda args: args.pinned or Base(commit=sh(repo, "git rev-parse HEAD"))
    del fakes[MODEL_TURN]

    def script(request):
        return (reviews.pop() if reviews else verdict()) if is_reviewer(request) else "Done."

    async with ScriptedModel(script, strict=True) as model:
        host = HOST | {"providers": {"openai": model.endpoint}}
        items = [{"id": name, "task": f"Do {name}."} for name in "ab"]
        options = {"repo": repo, "check": "make test", "parallel": 1}
        first = await run_batch(None, items, **options, **host)
        second = await retry(first.batch_id, **host)
        other = options | {"review": False, "services": "redis"}
        with pytest.raises(BadInput, match="differs in --service, --no-review"):
            await run_batch(None, items, batch_id=first.batch_id, **other, **host)
        again = await run_batch(None, items, batch_id=first.batch_id, **options, **host)

    assert [item.status for item in first.items] == ["failed", "landed"]
    assert [item.status for item in second.items] == ["landed", "landed"]
    assert again.items == second.items
    assert sum(not is_reviewer(request) for request in model.requests) == 2
    assert [args.stage for args in fakes.inputs(CHECK_COMMAND)].count("base") == 1
