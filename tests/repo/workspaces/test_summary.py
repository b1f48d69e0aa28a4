import pytest

from retinue.repo.workspaces.summary import summary_of
from tests.repo.workspaces.repositories import repository, sh


def summarized(tmp_path, before, change):
    repo = repository(tmp_path / "repo", before)
    sh(repo, f"{change}\ngit add -A; git diff --cached --binary > ../patch")
    return summary_of((tmp_path / "patch").read_bytes())


def test_the_diffstat_names_every_kind_of_change(tmp_path):
    summary = summarized(
        tmp_path,
        r"seq 50 > 'old é'; printf -- '-- a/x\nkept\n' > 'a b'"
        r"; echo x > gone; printf '\0' > data; echo y > link; echo z > tool",
        r"""mv 'old é' 'new "é'; printf '++ b/x\ndiff --git a b\nkept\n' > 'a b'; rm gone
        printf '\1' >> data; ln -sf tool link; chmod +x tool; seq 3 > "$(printf 'l\nb')" """,
    )
    assert summary.text().splitlines() == [
        "7 files changed, +6 -3",
        "  modified a b (+2 -1)",
        "  modified data (binary)",
        "  deleted gone (+0 -1)",
        "  added l b (+3 -0)",
        "  modified link (+1 -1)",
        '  renamed old é -> new "é (+0 -0)',
        "  modified tool (+0 -0)",
    ]
    assert summary.text(1).endswith("\n  and 6 more")
    assert (summary.warnings, summary.unresolved) == ((), ())


@pytest.mark.parametrize(
    ("before", "after", "damaged"),
    [
        (r"a\r\nb\r\nc\r\n", r"a\nB\nc\n", "line endings"),
        (r"a\nb\n", r"a\r\nb\r\n", "line endings"),
        (r"a\r\nb\r\n", r"a\r\nB\r\n", None),
        (r"caf\351\nb\n", r"caf\303\251\nB\n", "encoding"),
        (r"caf\351\nb\n", r"caf\357\277\275\nB\n", "encoding"),
        (r"caf\351\nb\n", r"caf\nB\n", "encoding"),
        (r"caf\303\251\nb\n", r"caf\351\nB\n", "encoding"),
        (r"caf\351\nb\n", r"caf\351\n\303\251\n", "encoding"),
        (r"\357\273\277a\nb\n", r"a\nB\n", "encoding"),
        (r"\377\376a\0\n\0", r"a\n", "encoding"),
        (r"\377\376a\0\n\0", r"\377\376b\0\n\0", None),
        (r"caf\351\nb\n", r"th\351\nB\n", None),
        (r"caf\351\nb\n", r"b\n", None),
        (r"caf\303\251\n", r"cafe\n", None),
    ],
)
def test_damage_to_a_file_is_a_warning(tmp_path, before, after, damaged):
    summary = summarized(tmp_path, f"printf '{before}' > f", f"printf '{after}' > f")
    assert summary.warnings == ((f"the patch changes the {damaged} of 'f'",) if damaged else ())


def test_markers_that_no_merge_of_ours_wrote_are_ordinary_text(tmp_path):
    change = r"printf '<<<<<<< HEAD\n=======\n>>>>>>> topic\n' > fixture"
    assert summarized(tmp_path, "touch a", change).unresolved == ()
