import pytest

from retinue.checks.runner_config import changed_runner_config

PROJECT = b'[project]\ndependencies = ["a"]\n[tool.pytest.ini_options]\naddopts = "-q"\n'
PACKAGE = b'{"scripts": {"test": "jest"}, "dependencies": {}}'


@pytest.mark.parametrize(
    ("path", "before", "after", "counts"),
    [
        ("tests/unit/conftest.py", b"", b"", True),
        ("unittest/__init__.py", b"", b"", True),
        ("src/unittest.py", b"", b"", False),
        ("src/app.py", b"", b"", False),
        ("tests/test_app.py", b"", b"", False),
        ("scripts/all.sh", b"old", b"new", True),
        ("scripts/all.sh", b"", b"new", False),
        ("answer.sh", b"old", b"new", False),
        ("test.sh", b"old", b"new", True),
        ("scripts/other.sh", b"", b"", False),
        ("Makefile", b"", b"", True),
        ("pyproject.toml", PROJECT, PROJECT.replace(b'"a"', b'"a", "b"'), False),
        ("pyproject.toml", PROJECT, PROJECT.replace(b"-q", b"-k nothing"), True),
        ("pyproject.toml", PROJECT, b"[broken", True),
        ("web/package.json", PACKAGE, PACKAGE.replace(b"{}", b'{"a": "1"}'), False),
        ("web/package.json", PACKAGE, PACKAGE.replace(b"jest", b"true"), True),
        ("package.json", PACKAGE, PACKAGE.replace(b'"jest"', b'"jest", "docs": "x"'), False),
        ("package.json", PACKAGE, PACKAGE.replace(b'"jest"', b'"jest", "build": "x"'), True),
        ("package.json", PACKAGE, PACKAGE.replace(b'"jest"', b'"jest", "pretest": "x"'), True),
        ("tests/fixtures/app/package.json", b"", PACKAGE, False),
        ("tests/fixtures/conftest.py", b"", b"", True),
        ("pyproject.toml", PROJECT, PROJECT + b'[tool.ruff]\nexclude = ["*"]', True),
        (".eslintignore", b"", b"", True),
        ("setup.cfg", b"", b"[tool:pytest]\naddopts = --co", True),
        ("setup.cfg", b"[mypy]", b"[mypy]\n[mypy-app.*]\nignore_errors = 1", True),
        ("setup.cfg", b"[mypy]", b"[mypy]\n[options.extras_require]\na = b", False),
        ("pyproject.toml", PROJECT, PROJECT + b'[tool.codespell]\nskip = "*"', True),
        ("package.json", PACKAGE, PACKAGE.replace(b"{}", b'{}, "eslintIgnore": ["*"]'), True),
        (".markdownlintignore", b"", b"", True),
        ("api/requirements/tests.txt", b"a", b"", True),
        ("requirements.txt", b"a", b"a\nb", False),
    ],
)
async def test_only_changes_to_how_tests_run_are_named(path, before, after, counts):
    async def versions(_):
        return before, after

    command = "make build && ./scripts/all.sh tests/test_app.py src/app.py"
    command += ' || test "$(sh answer.sh)" = 42; sh test.sh | tail'
    assert await changed_runner_config(command, [path], versions) == [path] * counts
