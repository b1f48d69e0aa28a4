"""Items as people save and export them."""

import json

import pytest

from retinue import BadInput
from retinue.core.payloads.batch import Item
from retinue.jobs.item_files import load_items

TWO = (
    Item(id="T-1", task="Fix the parser.\n\nIt drops “é”, and more."),
    Item(id="T-2", task="Document it.", check="test -f README", after=("T-1",)),
)
DATA = [item.model_dump(exclude_defaults=True) for item in TWO]
CSV = (
    'id,task,check,after\nT-1,"Fix the parser.\n\nIt drops “é”, and more.",,\n'
    "T-2,Document it.,test -f README,T-1\n"
)
YAML = """\
# Tonight
- id: T-1
  task: |
    Fix the parser.

    It drops “é”, and more.
  check:
- {id: T-2, task: Document it., check: test -f README, after: T-1}
"""
LINES = "".join(json.dumps(each) + "\n" for each in DATA)
FORMS = {
    "items.jsonl": LINES,
    "blank-lines.jsonl": "\n" + LINES.replace("}\n", "}\n\n"),
    "lines.json": LINES,
    "items.json": json.dumps(DATA, indent=2),
    "wrapped.json": json.dumps({"items": DATA, "total": 2}),
    "items.yaml": YAML,
    "wrapped.yml": "items:\n" + YAML,
    "items.csv": CSV,
    "titled.csv": "Backlog,,,\n\n" + CSV.replace("id,task", " ID , Task") + ",,,\n",
    "semicolons.csv": "sep=;\n" + CSV.replace(",", ";").replace("”;", "”,"),
    "tabs.tsv": CSV.replace(",", "\t").replace("”\t", "”,"),
    "json-in-a-pipe": LINES,
    "csv-in-a-pipe": CSV,
    "yaml-in-a-pipe": YAML,
}


def load(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_items(folder / name)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_items_however_it_is_encoded(name, tmp_path):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        for ending in ("\n", "\r\n"):
            content = FORMS[name].replace("\n", ending).encode(encoding)
            assert load(tmp_path, name, content) == TWO


def test_a_trackers_columns_and_parameters_are_read(tmp_path):
    text = "Summary,Issue key,Issue id,Description,params.Area,After,After\n"
    text += "A,P-1,10,,,,\nB,P-2,11,,,,\nC,P-3,12,More.,cli,P-1,P-2\n"
    last = load(tmp_path, "export.csv", text)[-1]
    assert (last.id, last.task, last.after) == ("P-3", "C\n\nMore.", ("P-1", "P-2"))
    assert last.params == {"Area": "cli"}


def test_yaml_scalars_stay_text(tmp_path):
    (item,) = load(tmp_path, "a.yaml", "- {id: 007, task: no, check: true}")
    assert (item.id, item.task, item.check) == ("007", "no", "true")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.csv", 'id,task\nA,"x\ny"\nA,z\n', 'line 4: the id "A" is also on line 2'),
        ("a.json", '[\n{"id": 1, "task": "x"},\n{"id": 2, "task": " "}]', "item 2: the task"),
        ("a.yaml", "- {id: A, task: x}\n- {id: B, task: x, after: [a]}", 'item 2.*mean "A"'),
        ("a.csv", "id,task,after\nA,x,B\nB,y,A\n", r'line \d: "after" is circular'),
        ("a.csv", "id,task,after\nA,x,A\n", '"A" after "A"'),
        ("a.jsonl", '{"id": "A", "task": "x"}\n{"id": "B",}\n', "not JSON at line 2"),
        ("a.jsonl", '{"id": "A", "task": "x", "task": "y"}', '"task" is given twice'),
        ("a.jsonl", '{"id": "A", "task": "x", "chek": "y"}', 'Did you mean "check"'),
        ("a.yaml", "- id: A\n  task: x\n  task: y", 'the key "task" twice, at line 3'),
        ("a.yaml", "&a [*a]", "nested too deeply"),
        ("a.jsonl", '{"id": "A", "task": "<!-- x -->"}', "empty once its hidden text is removed"),
        ("a.csv", "id,title,state\n1,x,Closed\n", "has no open items"),
        ("a.jsonl", '{"id": "a b", "task": "x"}', "cannot be an id"),
        ("a.jsonl", '{"task": "x"}', "item 1: the item has no id"),
        ("a.json", '["Fix it"]', "must be a mapping"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", "[]", "has no items"),
        ("a.csv", "id,task\nA,Fix a, b and c\n", "more values than columns at line 2"),
        ("a.csv", 'id,task\nA,"open\nB,x\n', "not CSV in the row that starts at line 2"),
        ("a.csv", "A,x\n", "no header row"),
        ("a.csv", "id,task\nA,é".encode("latin-1"), "not UTF-8 at line 2"),
        ("a.xlsx", b"PK\x03\x04", "save it as CSV"),
        ("a.yaml", "- id: A\n\ttask: x", "line 2"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_with_the_cause_and_the_line(name, content, said, tmp_path):
    with pytest.raises(BadInput, match=said):
        load(tmp_path, name, content)


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [
        ("a.jsonl", "", '{"id": %d, "task": "x"}\n'),
        ("a.csv", "id,task\n", "%d,x\n"),
        ("a.yaml", "", "- id: %d\n  task: x\n"),
        ("a.yaml", "issues:\n", "    - {summary: x, key: %d}\n"),
        ("a.yaml", "", "---\nid: %d\ntask: x\n"),
    ],
)
def test_the_limit_is_ten_thousand_items(name, head, row, tmp_path):
    with pytest.raises(BadInput, match="limit of 10,000 items"):
        load(tmp_path, name, head + "".join(row % n for n in range(10_001)))
    if name != "a.yaml":  # whose parser takes seconds
        assert len(load(tmp_path, name, head + "".join(row % n for n in range(10_000)))) == 10_000
