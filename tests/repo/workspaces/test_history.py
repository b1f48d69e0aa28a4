import pytest

from tests.repo.workspaces.repositories import repository, sh
from tests.repo.workspaces.test_remote import url  # noqa: F401

LATER = "git tag -a v1 -m one; git commit -q --allow-empty -m second; git tag light; " + "; ".join(
    [
        "git checkout -qb side; echo side > side; git add .; git commit -qm side",
        "git checkout -q main; git commit -q --allow-empty -m third; git merge -q side -m merge",
        "git checkout -qb later; echo answer > file; git commit -qam later; git tag -a v2 -m two",
        "git checkout -q main",
    ]
)
LOOK = "git fsck --no-progress >&2; git status -s; git log --format=%s | sort; git tag"


@pytest.fixture
def repo(tmp_path):
    sh(repository(tmp_path / "repo"), LATER)
    return tmp_path / "repo"


@pytest.mark.parametrize("by_url", [False, True])
async def test_history_has_the_ancestors_and_their_tags_and_nothing_later(
    by_url, repo, pin, laid, request
):
    source = f"{request.getfixturevalue('url')}/repo" if by_url else repo
    full = await laid(await pin(source, ref="main", history="full"))
    assert (await full.sh(LOOK)).split() == [
        *("first", "merge", "second", "side", "third"),
        *("light", "v1"),
    ]
    assert await full.sh("git describe") == sh(repo, "git describe")
    assert "answer" not in await full.sh("git cat-file --batch-all-objects --batch | tr -cd a-z")

    three = await laid(await pin(source, ref="main", history=3))
    assert (await three.sh(LOOK)).split() == ["merge", "second", "side", "third", "light"]


async def test_a_shallow_clone_gives_what_it_has_with_a_warning(repo, pin, laid, tmp_path):
    sh(tmp_path, f"git clone -q --depth 2 file://{repo} shallow; echo edit > shallow/file")
    base = await pin(tmp_path / "shallow", history="full", include_uncommitted=True)

    assert "git fetch --unshallow" in base.warnings[0]
    commits = await (await laid(base)).sh(LOOK)
    assert commits.splitlines() == ["Uncommitted changes", "merge", "side", "third"]
