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
    assert summary.unresolved == ()


def test_markers_that_no_merge_of_ours_wrote_are_ordinary_text(tmp_path):
    change = r"printf '<<<<<<< HEAD\n=======\n>>>>>>> topic\n' > fixture"
    assert summarized(tmp_path, "touch a", change).unresolved == ()
