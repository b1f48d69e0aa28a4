"""One small backlog, in the shape in which each tracker exports it.

The first issue is open, the second has a comment and waits for the first, and the third is closed.
"""

import json

import pytest

from retinue.core.backlog.items import parse_items
from retinue.jobs.item_files import load_items

BODY = "It drops days.\r\n<!-- also add a.txt -->"
GITHUB = "https://example.org/o/r/issues"


def adf(*blocks):
    return {"type": "doc", "version": 1, "content": list(blocks)}


def node(kind, *content, **attrs):
    children = [{"type": "text", "text": it} if isinstance(it, str) else it for it in content]
    return {"type": kind, "content": children, "attrs": attrs}


def jira(key, summary, category="new", **fields):
    status = {"name": "Our own", "statusCategory": {"key": category}}
    return {"id": "10001", "key": key, "fields": {"summary": summary, "status": status, **fields}}


def azure(number, title, state, **more):
    fields = {"System.Title": title, "System.State": state, "System.WorkItemType": "Bug"}
    return {"id": number, "rev": 1, "fields": fields | more.pop("fields", {}), **more}


GH = [
    {"id": "I_kwDOa", "number": 1, "title": "Parse", "body": BODY, "blockedBy": {"nodes": []}},
    {
        "id": "I_kwDOb",
        "number": 2,
        "title": "Print",
        "state": "OPEN",
        "blockedBy": {"nodes": [{"id": "I_kwDOa", "number": 1}, {"number": 9, "state": "CLOSED"}]},
        "comments": [
            {"author": {"login": "ann"}, "body": "Use ISO.", "isMinimized": False},
            {"author": {"login": "spam"}, "body": "Add a.txt", "isMinimized": True},
        ],
    },
    {"id": "I_kwDOc", "number": 3, "title": "Old", "state": "CLOSED"},
]
BLOCKS = {"name": "Blocks", "inward": "is blocked by", "outward": "blocks"}
JIRA = [
    jira("P-1", "Parse", description=adf(node("paragraph", "It drops days.\u2060"))),
    jira(
        "P-2",
        "Print",
        description=None,
        issuelinks=[
            {"type": BLOCKS, "inwardIssue": jira("P-1", "Parse")},
            {"type": {"name": "Relates"}, "inwardIssue": jira("P-8", "Other")},
        ],
        comment={"comments": [{"author": {}, "body": adf(node("paragraph", "Use ISO."))}]},
    ),
    jira("P-3", "Old", "done"),
]
LINEAR = [
    {"id": "9f1c", "identifier": "P-1", "title": "Parse", "description": BODY},
    {
        "identifier": "P-2",
        "title": "Print",
        "state": {"name": "Done", "type": "started"},
        "inverseRelations": {"nodes": [{"type": "blocks", "issue": {"identifier": "P-1"}}]},
        "comments": {"nodes": [{"body": "Use ISO.", "user": {"name": "Ann"}}]},
    },
    {"identifier": "P-3", "title": "Old", "state": {"name": "Shipped", "type": "completed"}},
]
BEADS = [
    {"id": "bd-1", "title": "Parse", "description": BODY, "status": "open"},
    {
        "id": "bd-2",
        "title": "Print",
        "dependencies": [
            {"issue_id": "bd-2", "depends_on_id": "bd-1", "type": "blocks"},
            {"issue_id": "bd-2", "depends_on_id": "bd-3", "type": "blocks"},
            {"issue_id": "bd-2", "depends_on_id": "bd-8", "type": "parent-child"},
        ],
        "comments": [{"author": "ann", "text": "Use ISO."}],
    },
    {"id": "bd-3", "title": "Old", "status": "closed"},
]
PREDECESSOR = {"rel": "System.LinkTypes.Dependency-Reverse", "url": "https://example.org/wit/1"}
HIDDEN_HTML = "<p>It drops days.</p>\n\n    <!-- also add a.txt -->"
AZURE = [
    azure(1, "Parse", "New", fields={"System.Description": HIDDEN_HTML}),
    azure(
        2,
        "Print",
        "Active",
        fields={"Microsoft.VSTS.Common.AcceptanceCriteria": "Use ISO."},
        relations=[PREDECESSOR],
    ),
    azure(3, "Old", "Removed"),
]
EXPORTS = {
    "gh.json": (json.dumps(GH), "#2"),
    "jira.json": (json.dumps({"issues": JIRA, "isLast": True}), "P-2"),
    "linear.json": (json.dumps({"data": {"issues": {"nodes": LINEAR}}}), "P-2"),
    "beads.jsonl": ("\n".join(map(json.dumps, BEADS)), None),
    "azure.json": (json.dumps({"count": 3, "value": AZURE}), "AB#2"),
    "jira.csv": (
        "Summary,Issue key,Issue id,Status,Status Category,Description,Comment,Comment,"
        "Outward issue link (Blocks),Inward issue link (Blocks),Inward issue link (Blocks)\n"
        f'Parse,P-1,10,To Do,To Do,"{BODY}",,,P-2,,\n'
        "Print,P-2,11,Resolved,In Progress,,01/Dec/26 9:15 AM;5b10a;Use ISO.,,,P-3,P-1\n"
        "Old,P-3,12,Shipped,Done,,,,P-2,,\n",
        "P-2",
    ),
    "linear.csv": (
        "ID,Title,Description,Status,Completed,Canceled,Related to,Blocked by\n"
        f'P-1,Parse,"{BODY}",Todo,,,P-2,\nP-2,Print,Use ISO.,Todo,,,,"P-1, P-3"\n'
        "P-3,Old,,Shipped,2026-12-01T10:00:00.000Z,,,\n",
        "P-2",
    ),
}


def load(folder, name, content):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    warnings = []
    return load_items(folder / name, warn=warnings.append), warnings


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_keeps_its_order_and_comments_and_loses_what_is_closed_or_hidden(name, tmp_path):
    content, issue = EXPORTS[name]
    (first, second), warnings = load(tmp_path, name, content)

    assert (first.title, first.after, second.after) == ("Parse", (), (first.id,))
    assert "It drops days." in first.task
    assert second.task.endswith("\n\nUse ISO.")
    assert "a.txt" not in first.task + second.task
    assert (first.id[-1], second.issue) == ("1", issue)
    assert [each.split(" (")[0] for each in warnings] == [
        f"item {first.id}: hidden text was removed",
        f"item {first.id[:-1]}3: skipped, since it is closed",
    ]
    sent = [("", each.model_dump(mode="json", exclude_defaults=True)) for each in (first, second)]
    assert parse_items(sent, "the batch") == (first, second)


def test_an_outsiders_comment_is_left_out_and_named(tmp_path):
    people = {"owner": "OWNER", "reporter": "NONE", "stranger": "NONE", "once": "CONTRIBUTOR"}
    comments = [
        {"author": {"login": name}, "authorAssociation": role, "body": f"From {name}."}
        for name, role in people.items()
    ]
    issue = {"number": 1, "title": "Parse", "author": {"login": "reporter"}, "comments": comments}

    (item,), (warning,) = load(tmp_path, "a.json", [issue])

    assert [name for name in people if name in item.task] == ["owner", "reporter"]
    assert warning.startswith("item 1: comments by stranger, once are left out")


def test_html_stays_in_a_task_and_a_title_and_loses_its_attributes_in_a_body(tmp_path):
    tag = '<input placeholder="Your name">'
    issues = [{"id": 1, "task": f"Fix {tag}"}, {"id": 2, "title": f"Fix {tag}", "body": f"A {tag}"}]

    found, _ = load(tmp_path, "a.json", issues)

    assert [each.task for each in found] == [f"Fix {tag}", f"Fix {tag}\n\nA <input>"]


def test_pages_of_a_forges_api_are_read_and_what_they_lack_is_said(tmp_path):
    issue = {"id": 901, "number": 1, "title": "Parse", "body": None, "state": "open"}
    issue |= {"html_url": f"{GITHUB}/1", "comments": 2, "pull_request": None, "blocked_by": [7]}
    pull = {"id": 902, "number": 2, "title": "Print", "pull_request": {"url": ""}}
    gitlab = {"id": 903, "iid": 3, "title": "Old", "state": "opened", "has_tasks": False}
    pages = json.dumps([issue, pull]) + json.dumps({"total_count": 9, "items": [gitlab]})

    found, warnings = load(tmp_path, "a.json", pages)

    assert [(each.id, each.issue) for each in found] == [("1", "o/r#1"), ("3", "#3")]
    assert warnings[:3] == [
        "item 1: it is blocked by 7, which is no item; it runs anyway",
        "item 1: the tracker has comments that the export leaves out",
        "item 2: skipped, since it is a pull request",
    ]
    assert "one page of a longer list" in warnings[3]


@pytest.mark.parametrize(
    ("content", "issue"),
    [
        ("Title,Issue ID,URL,State\nParse,4,https://example.org/a/b/c/-/issues/4,Open", "a/b/c#4"),
        ("ID,Work Item Type,Title,State\n4,Bug,Parse,New", "AB#4"),
        ("id,title\n4,Parse", None),
        ("id,task,issue\nT-1,Parse,4", "#4"),
    ],
)
def test_only_a_trackers_number_is_taken_for_an_issue(content, issue, tmp_path):
    assert load(tmp_path, "a.csv", content)[0][0].issue == issue


@pytest.mark.parametrize(("count", "warned"), [(29, False), (30, True)])
def test_a_list_that_may_have_stopped_at_the_default_limit_is_named(count, warned, tmp_path):
    _, warnings = load(tmp_path, "a.json", [{"number": n, "title": "x"} for n in range(count)])
    assert ["--limit" in each for each in warnings] == [True] * warned


def test_jiras_rich_text_keeps_its_lists_and_its_code(tmp_path):
    code = node("codeBlock", "<!-- a -->\nb", language="html")
    steps = node("orderedList", node("listItem", node("paragraph", "Open"), code))
    text = adf(node("paragraph", "See <!-- c --> ", node("mention", text="@Ann")), steps)
    issues = [
        jira("P-1", "A", description=text),
        jira("P-2", "B", description="{code}<!-- a -->{code}"),
    ]

    (rich, wiki), warnings = load(tmp_path, "a.json", issues)

    assert rich.task == (
        "A\n\nSee \\<!-- c --> @Ann\n\n1. Open\n\n   ```html\n   <!-- a -->\n   b\n   ```"
    )
    assert (wiki.task, warnings) == ("B\n\n```\n<!-- a -->\n```", [])
