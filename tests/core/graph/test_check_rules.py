import pytest

from retinue.core.graph.errors import InvalidGraph
from retinue.core.graph.rules import parse_graph
from tests.runs import graph

JUNIT = {"junit": "report.xml"}


def problems(data):
    with pytest.raises(InvalidGraph) as refusal:
        parse_graph(data)
    return [(problem.path, problem.message) for problem in refusal.value.problems]


@pytest.mark.parametrize(
    ("keys", "key", "said"),
    [
        ({"mayFail": "base"}, "mayFail", "needs `junit`"),
        ({"mustPass": ["*"]}, "mustPass", "needs `junit`"),
        (JUNIT | {"mayFail": "test_a"}, "mayFail", 'must be "base", or a list'),
        (JUNIT | {"mayFail": [" "]}, "mayFail", 'must be "base", or a list'),
        (JUNIT | {"mayFail": ["base"]}, "mayFail", "with no brackets"),
        (JUNIT | {"mayFail": "base", "onBase": "skip"}, "mayFail", "remove `onBase`"),
        ({"junit": "reports/*.xml"}, "junit", "must name one file"),
        ({"waive": ["secrets"]}, "waive[0]", "secret"),
        ({"filesCommand": "pytest {files}"}, "filesCommand", "needs `junit`"),
        (JUNIT | {"filesCommand": "pytest '{files}'"}, "filesCommand", "with no quotes"),
        ({"projects": [{"command": "a", "folder": "../b"}]}, "projects[0].folder", "inside"),
        ({"onBase": True}, "onBase", "skip"),
        ({"newTests": ["./tests"]}, "newTests[0]", "git matches no path"),
        ({"protectExisting": ["../tests"]}, "protectExisting[0]", "git matches no path"),
    ],
)
def test_a_check_that_cannot_work_is_refused(keys, key, said):
    ((path, message),) = problems(graph(check={"command": "pytest"} | keys))
    assert path == f"deliverable.check.{key}"
    assert said in message


@pytest.mark.parametrize("history", [0, -1, True, "all", 1.5])
def test_history_is_full_or_a_number_of_commits(history):
    ((path, message),) = problems(graph(workspace={"repo": ".", "history": history}))
    assert (path, 'must be "full", or a number' in message) == ("workspace.history", True)
