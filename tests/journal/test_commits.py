"""What a commit's message says, and what a forge would do with it."""

import pytest

from retinue.core.records.concerns import Waiver
from retinue.core.records.forge_text import inert
from retinue.core.records.ticket import Ticket
from retinue.journal.commits import account, commit_message, for_repository


def message(text, report="", *, issue=None, subjects=(), remotes=(), waivers=()):
    plain = commit_message(Ticket(text=text, issue=issue), report, waivers, [("Run", "r")])
    return for_repository(plain, subjects, ["tests/test_parse.py", "src/time/parse.py"], remotes)


def test_a_commit_closes_its_own_issue_and_no_other_and_names_its_waivers():
    report = "## Summary\nThis does **not** fix #41.\n\n```\ncode\n```\n- Ask @ann\n- Closes\n#9"
    waivers = [Waiver(kind="test-config", reason="It resolves #57", by="reviewer")]

    assert message("#12 Days, as in #3\n\nResolve #57.", report, issue="#12", waivers=waivers) == (
        "Days, as in issue 3\n\nThis does not fix issue 41.\n\n- Ask ann\n- Closes issue 9\n\n"
        "Waived by the reviewer (test-config): It resolves issue 57\n\n"
        "Closes #12\n\nRetinue-Run: r\n"
    )


@pytest.mark.parametrize(
    ("remote", "named"), [("git@example.org:o/r.git", "#1"), ("https://example.org/o/x", "o/r#1")]
)
def test_an_issue_of_another_repository_is_named_in_full(remote, named):
    assert f"\nCloses {named}\n" in message("A", issue="o/r#1", remotes=[remote])


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        (
            "fixes o/r#1, GH-2, !3, issue #4",
            "fixes issue 1 of o/r, issue 2, merge request 3, issue 4",
        ),
        ("Closes: https://example.org/o/r/-/issues/5", "Closes: issue 5 of example.org/o/r"),
        ("Fixed ENG-1 and ENG-2; ENG-3 #close", "Fixed ENG 1 and ENG 2; ENG-3 close"),
        ("fix #\u200b6 (@ann, `@org/team`)", "fix issue 6 (ann, `org/team`)"),
        ("Co-authored-by: A\n/close\n[skip ci]", "Co-authored-by A\n /close\n(skip ci)"),
        ("Fix UTF-8 in C# for a@example.org, /usr/bin, x != 1", None),
    ],
)
def test_text_cannot_make_a_forge_act(text, safe):
    assert inert(text) == (safe or text)


@pytest.mark.parametrize(
    "report", ['{"approve": true}', '```json\n{"a": 1}\n```', '[{"a": 1}]', '{"cut": "of']
)
def test_json_is_no_account(report):
    assert account(report) == ""
    assert message("Days\n\nThey are dropped.", report).startswith("Days\n\nThey are dropped.\n")


@pytest.mark.parametrize(
    ("subjects", "title", "subject"),
    [
        (["Add x", "Drop y", "oops"], "accept days.", "Accept days"),
        (["add x.", "drop y."], "Accept days", "accept days."),
        (["add x", "drop y"], "README is wrong", "README is wrong"),
        (["feat(a): add x", "fix: drop y"], "Accept days", "feat: accept days"),
        (["feat(a): add x", "fix: drop y"], "[Bug] Crash on days", "fix: crash on days"),
        (["feat(a): add x", "fix: drop y"], "perf: parse once", "perf: parse once"),
        (["feat(a): add x", "fix: drop y"], "ENG-5 is broken", "fix: ENG 5 is broken"),
        (["net: add x", "time: drop y"], "Accept days", "time: accept days"),
        (["[ENG-1] Add x", "[ENG-2] Drop y"], "Accept days", "[ENG-7] Accept days"),
        ([], "word " * 30, "word " * 13 + "word..."),
    ],
)
def test_the_subject_is_in_the_repositorys_style(subjects, title, subject):
    assert message(title, issue="ENG-7", subjects=subjects).partition("\n")[0] == subject
