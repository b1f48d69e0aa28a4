"""The difference between two patches, checked against real git."""

import random
import subprocess

import pytest

from retinue.repo.workspaces.hunks import hunks_in, interdiff, sections
from retinue.repo.workspaces.summary import summary_of
from tests.repo.workspaces.repositories import repository, sh


def patch_of(repo):
    sh(repo, "git add -A")
    words = ["git", "diff", "--cached", "--binary", "--full-index", "-M"]
    return subprocess.run(words, cwd=repo, capture_output=True, check=True).stdout


def edited(lines, chance):
    lines = list(lines)
    for _ in range(chance.randint(0, 4)):
        at = chance.randint(0, len(lines))
        new = [f"new {chance.random()}\n" for _ in range(chance.randint(0, 3))]
        lines[at : at + chance.randint(0, 3)] = new
    return lines


def text_of(lines, chance):
    return "".join(lines).removesuffix("\n" * (chance.random() < 0.2)).encode()


@pytest.mark.parametrize("seed", range(3))
def test_applying_it_to_the_first_result_gives_the_second(seed, tmp_path):
    chance = random.Random(seed)
    base = {f"f{n}": [f"{n} {i}\n" for i in range(chance.choice([0, 3, 60]))] for n in range(60)}
    repo = repository(tmp_path / "repo")
    for name, lines in base.items():
        (repo / name).write_text("".join(lines))
    sh(repo, "git add -A; git -c user.name=t -c user.email=t@example.org commit -qm files")
    first = {name: edited(lines, chance) for name, lines in base.items()}
    second = {name: edited(chance.choice([first, base])[name], chance) for name in base}
    trees, patches = [], []
    for version in (first, second):
        trees.append({name: text_of(lines, chance) for name, lines in version.items()})
        for name, content in trees[-1].items():
            (repo / name).write_bytes(content)
        patches.append(patch_of(repo))

    result = dict(trees[0])
    for section in sections(interdiff(*patches)):
        name = summary_of(section).files[0].path
        lines = result[name].splitlines(keepends=True)
        for hunk in hunks_in(section):
            where = slice(hunk.new_start - 1, hunk.new_start - 1 + len(hunk.old))
            assert lines[where] == hunk.old
            assert (
                trees[0][name].splitlines(True)[hunk.old_start - 1 :][: len(hunk.old)] == hunk.old
            )
            lines[where] = hunk.new
        result[name] = b"".join(lines)
    assert result == trees[1]


def test_it_follows_files_that_are_added_deleted_renamed_or_binary(tmp_path):
    repo = repository(tmp_path / "repo", "seq 50 > moved; echo x > back; seq 90 99 > 'é \"q\"'")
    sh(repo, "echo same > same; echo t > temporary; rm back; mv moved once; printf '\\0a' > bin")
    sh(repo, "echo 1 >> 'é \"q\"'")
    old = patch_of(repo)
    sh(repo, "rm temporary; echo x > back; mv once twice; printf '\\0b' > bin; echo n > new")
    sh(repo, "echo 2 >> 'é \"q\"'")

    assert [file.line() for file in summary_of(interdiff(old, patch_of(repo))).files] == [
        "added back (+1 -0)",
        "modified bin (binary)",
        "renamed once -> twice (+0 -0)",
        "added new (+1 -0)",
        "deleted temporary (+0 -1)",
        'modified é "q" (+1 -0)',
    ]
