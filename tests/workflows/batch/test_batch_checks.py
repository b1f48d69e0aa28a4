"""What keeps a later item of a batch from undoing an earlier one."""

import asyncio

import pytest

from retinue import rebase
from retinue.testing import ScriptedModel
from tests.flow_runs import agent, flow
from tests.repo.workspaces.repositories import repository, sh
from tests.workflows.batch.test_batches import (
    batch_of,
    coder,
    item,
    landed_files,
    statuses,
)

pytestmark = pytest.mark.usefixtures("home")

# Each file in tests/$PARAM_PART is a test, which passes if it holds "ok" and no file breaks it.
PROJECT = r"""
mkdir -p tests/a tests/b; echo ok | tee tests/a/fine tests/b/fine
echo bad | tee tests/a/bug tests/a/known tests/b/bug
cat > check.sh <<'END'
for test in $(find tests/$PARAM_PART -type f); do
    printf '<testcase classname="t" name="%s">' $test
    grep -q ok $test && test ! -e "breaks-$(echo $test | tr / -)" || printf '<failure/>'
    echo '</testcase>'
done | sed '1i<testsuite>' | sed '$a</testsuite>' > report.xml
! grep -q failure report.xml
END
"""
# The items mend a test by changing its own file.
CHECK = {
    "command": "sh check.sh",
    "junit": "report.xml",
    "mayFail": "base",
    "waive": ["changed-tests"],
}


def coder_on(tmp_path, check, **keys):
    repo = repository(tmp_path / "repo", PROJECT)
    return repo, flow([agent("coder")], check=CHECK | check, workspace={"repo": str(repo)}, **keys)


async def test_a_test_that_one_item_fixed_or_added_is_guarded_from_the_next(home, tmp_path):
    repo, data = coder_on(tmp_path, {"protectExisting": ["tests/b/"]})
    items = [
        item("fixes", "echo ok | tee tests/a/bug tests/b/new"),
        item("breaks-it", "touch breaks-tests-a-bug", "mv breaks-tests-a-bug harmless"),
        item("rewrites", "echo ok, always > tests/b/new", after=["fixes"]),
    ]

    fixed = asyncio.Event()

    async def script(request):  # so that "breaks-it" passes on the base, and is merged second
        if "TASK rewrites" in request.task:
            fixed.set()
        elif "TASK breaks-it" in request.task:
            await fixed.wait()
        return coder(request)

    outcome, model = await batch_of(data, items, script)

    assert statuses(outcome) == {"fixes": "landed", "breaks-it": "landed", "rewrites": "failed"}
    assert len(outcome.items[1].retries) == 1
    assert any("tests failed: t::tests/a/bug" in r.messages[-1].text for r in model.requests)
    assert "'tests/b/new', which `protectExisting` forbids" in outcome.items[2].reason
    assert {"harmless=", "tests/b/new=ok"} <= set(await landed_files(home, repo, outcome))


async def test_the_graphs_check_is_run_again_with_each_items_params(home, tmp_path):
    """Only the script reads the parameter, and each item may change only its own part."""
    allow = ["tests/${params.part}/", "breaks-*"]
    repo, data = coder_on(tmp_path, {"allow": allow}, params={"part": {}})
    items = [
        item("a", "echo ok > tests/a/bug", params={"part": "a"}),
        item(
            "b",
            "echo ok > tests/b/bug; touch breaks-tests-a-bug",
            "rm breaks-*",
            params={"part": "b"},
        ),
    ]

    outcome, model = await batch_of(data, items, parallel=1)

    assert statuses(outcome) == {"a": "landed", "b": "landed"}, outcome
    told = 'the check of the graph, as the item "a" has it, failed; tests failed: t::tests/a/bug;'
    assert told in "".join(request.messages[-1].text for request in model.requests)
    files = await landed_files(home, repo, outcome)
    assert {"tests/a/bug=ok", "tests/b/bug=ok"} <= set(files)
    assert not any(name.startswith("breaks") for name in files)


async def test_an_item_that_breaks_what_a_newer_base_fixed_goes_back_after_a_rebase(tmp_path):
    repo, data = coder_on(tmp_path, {})
    items = [item("a", "touch breaks-tests-a-bug", "mv breaks-tests-a-bug harmless")]
    first, _ = await batch_of(data, items)
    sh(repo, "echo ok > tests/a/bug; git commit -qam 'Fix the bug'")

    async with ScriptedModel(coder) as model:
        outcome = await rebase(first.batch_id, providers={"openai": model.endpoint})

    assert (statuses(outcome), len(outcome.items[0].retries)) == ({"a": "landed"}, 1)
    assert "tests failed: t::tests/a/bug" in model.requests[0].messages[-1].text
