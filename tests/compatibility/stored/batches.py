"""The graph, the items and the model of the two stored batches, `finished` and `open`."""

from pathlib import Path

from tests.flow_runs import agent, bash, flow

RECORDED_IN = Path("/tmp/retinue-fixture")
REPO = RECORDED_IN / "repo"
HOLD = RECORDED_IN / "hold" / "merge"  # sandboxes see it only during the recording

_CODER = agent("coder")
_CODER["profile"]["model"] |= {"price": {"inputPerMTok": 3, "outputPerMTok": 15}}
GRAPH = flow(
    [_CODER],
    check={"command": "test -s shared && ! grep -q '^<<<<<<<' shared", "onBase": "skip"},
    workspace={"repo": str(REPO)},
    budget={"maxTokens": 200_000},  # a deadline would have passed when it is restored
)


def _item(name, command=None, again=None, **keys):
    command = command or f"echo {name} > {name}"
    return {"id": name, "task": f"TASK {name}: `{command}` `{again or command}`", **keys}


FINISHED = [
    _item("a", "echo a > shared", check="grep -q a shared"),
    _item("conflict", "echo b > shared", "echo a b > shared"),
    _item("builds-on", "cp shared copy", after=["conflict"], check="test -s copy"),
    _item("idle", "true"),
    _item("blocked", after=["idle"]),
]

_HELD_IN_THE_MERGE = f"while test -e merged -a -e {HOLD}; do sleep 3.21; done; test -s queued"
OPEN = [
    _item("first", "echo first > shared", check="grep -q first shared"),
    _item("second", after=["first"], check="test -s second"),
    _item("merged", after=["second"], check="test -s merged"),
    _item("queued", check=_HELD_IN_THE_MERGE),
    _item("next"),
    _item("running", after=["merged"], check="test -s running"),
    _item("sent-back", "echo other > shared", "echo first other > shared"),
    _item("failed", "true"),
    _item("waiting", "cp running waiting", after=["running"], check="test -s waiting"),
    _item("blocked", after=["failed"]),
]
OPEN_STATUSES = {
    "first": "landed",
    "second": "landed",
    "merged": "merged",
    "queued": "queued",  # its merge is being checked
    "next": "queued",
    "running": "running",  # it has made one tool call, on the tree of `merged`
    "sent-back": "running",  # as `open.sent-back~2`, after a conflict; one tool call too
    "failed": "failed",
    "waiting": "waiting",
    "blocked": "blocked",
}


def item_of(request):
    return request.task.partition("TASK ")[2].partition(":")[0]


def coder(request):
    """Runs the first command of its task. When it is told anything more, it runs the second."""
    if request.messages[-1].role != "user":
        return "Done."
    first, again = request.task.partition("TASK ")[2].split("`")[1:4:2]
    return bash(again if any(each.role == "assistant" for each in request.messages) else first)
