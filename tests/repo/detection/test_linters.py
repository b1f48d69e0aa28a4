import subprocess

import pytest

from tests.repo.detection.projects import (
    PROJECT,
    PYTHON,
    WORKFLOW,
    found_in,
    inside,
    package,
    workflow,
)
from tests.repo.workspaces.repositories import repository, sh

HOOKS = ".pre-commit-config.yaml"
TOX = '[tool.tox.env.types]\ncommands = [["mypy", "--strict"], ["pyright"]]'


@pytest.mark.parametrize(
    ("texts", "lint"),
    [
        ({}, []),
        ({"pyproject.toml": "[tool.ruff.lint]\n[tool.mypy]"}, ["ruff check --no-fix .", "mypy ."]),
        ({"setup.cfg": "[mypy]\nfiles = src"}, ["mypy"]),
        (workflow("pip install ruff", "ruff --version", "echo black"), []),
        (workflow("uv run --group lint ruff check --fix src"), ["ruff check --no-fix src"]),
        (
            {"pyproject.toml": "[project]\n[tool.black]\nexclude = 'docs'"},
            [r"black '--force-exclude=/\.venv/' --check --diff --quiet ."],
        ),
        (
            workflow("black --exclude a --force-exclude=b ."),
            [
                r"black '--extend-exclude=/\.venv/' --check --diff --quiet"
                " --exclude a --force-exclude=b ."
            ],
        ),
        (workflow("python -m black . > log  # all"), ["black --check --diff --quiet ."]),
        (workflow("flake8 ${{ steps.changed.files }}"), ["flake8 --extend-exclude=.venv ."]),
        (
            {".flake8": "[flake8]\nextend-exclude =\n  docs,\n  *_pb2.py"},
            ["flake8 '--extend-exclude=.venv,docs,*_pb2.py'"],
        ),
        (workflow("cd 'my lib' && \\\n pylint x"), ["cd 'my lib' && pylint x"]),
        (workflow({"run": "mypy x", "working-directory": "../up"}), []),
        (
            workflow({"uses": "astral-sh/ruff-action@v3", "with": {"args": "format --check"}}),
            ["ruff format --diff ."],
        ),
        (workflow("tox run -e types") | {"pyproject.toml": TOX}, ["mypy --strict", "pyright"]),
        (
            workflow("tox -e lint") | {"tox.ini": "[testenv:lint]\ncommands = isort {posargs:a}"},
            ["isort --check-only --diff a"],
        ),
        (
            workflow("make all") | {"Makefile": "D = a b\nall: lint all\nlint:\n\t@flake8 $(D)\n"},
            ["flake8 --extend-exclude=.venv a b"],
        ),
        (workflow("scripts/check") | {"scripts/check": '#!/bin/sh\nP=""\n${P}mypy a'}, ["mypy a"]),
        (workflow("mypy src") | {"mypy.ini": "[mypy]"}, ["mypy src"]),
        ({".gitlab-ci.yml": "lint:\n  script: [!reference [a, b], mypy a]"}, ["mypy a"]),
    ],
)
def test_linters_are_found_wherever_a_project_names_them_and_only_report(texts, lint):
    found = found_in(PYTHON | texts)

    assert found.check.get("lint", []) == lint
    installs = "; ".join(found.workspace["install"]["run"])
    assert installs.count("test -x .venv/bin/") == len(lint)


def test_a_linter_that_would_search_the_environment_gets_only_the_projects_files(tmp_path):
    files = "echo a: 1 > 'b c.yml'; echo .venv > .gitignore"
    repo = repository(tmp_path / "repo", files)
    sh(repo, "mkdir .venv; echo a: 1 | tee .venv/theirs.yml new.yaml")
    (line,) = found_in(PYTHON | workflow("A=1 yamllint --strict .")).check["lint"]

    given = sh(repo, line.replace("yamllint", "printf '%s,'"))
    assert given == "--strict,b c.yml,new.yaml,"


def test_a_linter_is_installed_from_the_list_that_pins_it():
    groups = '[dependency-groups]\ndev = ["a", "mypy-x"]\ntest = []\ntypes = ["mypy==1", "b", "c"]'
    found = found_in(PYTHON | {"uv.lock": "", "pyproject.toml": f"{PROJECT}{groups}\n[tool.mypy]"})
    *_, installs, fills_its_cache = found.workspace["install"]["run"]
    assert "mypy || uv sync --inexact --frozen --group types" in installs
    assert fills_its_cache == "(mypy .) >/dev/null || true"


def test_pyright_is_started_while_the_install_has_a_network():
    install = found_in(PYTHON | workflow("pyright")).workspace["install"]
    assert ("nodejs" in install["tools"], install["run"][-1]) == (True, "pyright --version || true")


def test_the_linters_of_a_test_script_run_apart_from_its_tests():
    scripts = {
        "test": "npm run lint && npm run build && vitest run && tsd",
        "lint": "eslint --fix . && prettier -w 'src/**' && publint",
        "lint:fix": "xo --fix",
        "build": "tsc",
    }
    found = found_in(inside("web", package(scripts=scripts)))

    assert found.check["command"].startswith("export CI=true; publint && tsc && vitest run")
    linters = ["eslint .", "prettier --check 'src/**'", "tsd"]
    assert found.check["lint"] == [f"cd web && {each}" for each in linters]


def test_no_step_after_the_runner_is_dropped():
    found = found_in(package("mocha && tsc && node dist/more-tests.js && eslint --fix ."))
    assert found.check["lint"] == ["tsc && node dist/more-tests.js && eslint ."]


def test_hooks_run_at_their_own_versions_and_the_rest_are_named():
    hooks = f"""
        repos:
        - repo: https://example.org/ruff-pre-commit
          rev: {"a" * 40}  # frozen: v0.15.9
          hooks: [{{id: ruff, args: [--fix]}}, {{id: ruff-format, stages: [manual]}}]
        - {{repo: https://example.org/pyupgrade, rev: v3, hooks: [id: pyupgrade]}}
        - {{repo: local, hooks: [{{id: types, entry: uv run mypy}}]}}
    """
    found = found_in(PYTHON | {HOOKS: hooks, "ruff.toml": ""} | workflow("ruff check", "yamlfmt"))

    assert found.check["lint"] == ["~/.linters/bin/ruff check --no-fix --force-exclude .", "mypy ."]
    assert found.workspace["install"]["run"][-2].endswith(" ruff==0.15.9 || true")
    assert [line.partition(" of ")[0] for line in found.left_out] == [
        "the hooks pyupgrade",
        "yamlfmt",
    ]


@pytest.mark.parametrize(
    ("change", "fails"),
    [
        ("rm a.txt; echo 'x ' > 'skip me.txt'; printf x > ignored", [False, False]),
        ("echo 'x ' > 'new file'", [True, False]),
        ("printf x > a.txt", [False, True]),
    ],
)
def test_a_hook_that_would_rewrite_files_reports_them_instead(tmp_path, change, fails):
    hooks = """
        exclude: |
          (?x)^(
            skip\\ me.txt  # why
            | other
          )$
        repos: [{repo: x, hooks: [id: trailing-whitespace, id: end-of-file-fixer]}]
    """
    repo = repository(tmp_path / "repo", "echo a > a.txt; echo ignored > .gitignore")
    before = sh(repo, f"{change}; git diff")
    lint = found_in(PYTHON | {HOOKS: hooks}).check["lint"]

    done = [subprocess.run(["sh", "-c", line], cwd=repo, check=False) for line in lint]
    assert [each.returncode != 0 for each in done] == fails
    assert sh(repo, "git diff") == before


@pytest.mark.parametrize("path", [WORKFLOW, HOOKS, "compose.yaml"])
def test_a_file_that_cannot_be_read_is_named_and_the_rest_is_still_found(path):
    found = found_in(PYTHON | {path: "a:\n\tb: 1"})
    assert f"{path}: it has a tab at line 2" in found.left_out[0]
    assert "pytest" in found.check["command"]
    for odd in (
        "[1]",
        "jobs: {a: {steps: [1, {run: [2]}], services: [3]}}",
        "repos: [{hooks: [4]}]",
    ):
        assert found_in(PYTHON | {path: odd}).check == found.check


def test_a_file_whose_merges_would_take_hours_to_expand_is_refused():
    merges = "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}\n" for n in range(30))
    found = found_in(PYTHON | {WORKFLOW: "a0: &a0 {x: y}\n" + merges})
    assert "with aliases expanded" in found.left_out[0]
