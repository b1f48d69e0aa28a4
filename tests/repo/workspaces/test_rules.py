import pytest

from retinue.repo.workspaces import forbidden


@pytest.mark.parametrize(
    ("path", "pattern", "matches"),
    [
        ("tests/a.py", "tests/", True),
        ("pkg/tests/a.py", "tests/", True),
        ("pkg/tests/a.py", "/tests/", False),
        ("tests.py", "tests/", False),
        ("a/b/conftest.py", "conftest.py", True),
        ("src/a/b.py", "src/**/*.py", True),
        ("line\nbreak/conftest.py", "conftest.py", True),
        ("a.py\n", "*.py", False),
    ],
)
def test_patterns_mean_what_they_do_in_gitignore(path, pattern, matches):
    assert (forbidden([path], [pattern], None) is not None) == matches
    assert (forbidden([path], [], [pattern]) is None) == matches


def test_a_pattern_can_make_an_exception():
    assert forbidden(["tests/new.py"], ["tests/*", "!tests/new.py"], None) is None


def test_an_empty_allow_allows_no_change():
    assert forbidden([], [], []) is None
    assert "`allow` does not cover (it is empty)" in forbidden(["a"], [], [])


def test_the_reason_names_paths_and_rules():
    assert forbidden(["src/a.py", "src/test_a.py", "\x1b[2J"], ["test_*"], ["src/"]) == (
        "the patch changes 'src/test_a.py', which `protect` forbids (test_*); "
        "and '\\x1b[2J', which `allow` does not cover (src/)"
    )


def test_many_paths_are_counted():
    assert "'4' and 995 more" in forbidden(map(str, range(1000)), ["*"], None)
