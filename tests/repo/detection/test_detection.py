import json

import pytest
from ruamel.yaml import YAML

from retinue.cli.starter import as_yaml
from retinue.core.errors import BadInput
from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.model import Model
from retinue.core.graph.models.workspace import Workspace
from retinue.core.graph.rules import parse_graph
from retinue.jobs.ticket.graph import Job
from retinue.repo.detection import detect
from retinue.repo.detection.detect import detect_in
from retinue.repo.detection.files import RepoFiles
from tests.repo.workspaces.repositories import repository, sh

PYTHON = {"tests/test_a.py": ""}
PROJECT = '[project]\nname = "a"\n'


def found_in(texts, **given):
    """What is detected. It must make a valid graph."""
    found = detect_in(RepoFiles(list(texts), texts), **given)
    if found.check:
        assert written_graph(found, ".").deliverable.check.command
    return found


def written_graph(found, repo):
    model, check = Model(provider="openai", default="m"), CommandCheck.model_validate(found.check)
    workspace = {"repo": repo} | found.workspace
    job = Job("Do it.", workspace, found.sandbox, check, model, model, "cli-base", 3, {})
    return parse_graph(YAML(typ="safe").load(as_yaml(job.graph())))


def package(test="node --test", **keys):
    return {"package.json": json.dumps({"scripts": {"test": test}} | keys), "test/a.js": ""}


@pytest.mark.parametrize(
    ("texts", "command"),
    [
        ({}, "pip install pytest"),
        (
            {"pyproject.toml": PROJECT + "optional-dependencies = {docs=[], dev=[], test=[]}"},
            "pip install -e '.[test]' pytest",
        ),
        (
            {"pyproject.toml": PROJECT + "[dependency-groups]\ndev = []\nlint = []"},
            "pip install -e . --group dev pytest",
        ),
        (
            {"setup.py": "", "setup.cfg": "[options.extras_require]\ntesting = mock"},
            "pip install -e '.[testing]' pytest",
        ),
        (
            {"setup.py": "setup(extras_require={'tests': ['mock']})"},
            "pip install -e '.[tests]' pytest",
        ),
        (
            {"setup.py": "", "tox.ini": "[testenv]\ndeps =\n mock>=4\n py27: six\n -c{x}"},
            "pip install -e . 'mock>=4' pytest",
        ),
        (
            dict.fromkeys(
                ["requirements.txt", "requirements-docs.txt", "dev-requirements.txt"], ""
            ),
            "pip install -r requirements.txt; pip install -r dev-requirements.txt; pip install pyt",
        ),
        ({"requirements/tests.txt": ""}, "pip install -r requirements/tests.txt"),
        (
            {"pyproject.toml": PROJECT + "[dependency-groups]\ntests = []", "uv.lock": ""},
            "uv sync --no-default-groups --group tests --frozen",
        ),
        (
            {"pyproject.toml": "[tool.poetry.group.test]\noptional = true"},
            "poetry install --no-cache --with test",
        ),
        ({"Pipfile": ""}, "pipenv install --dev"),
    ],
)
def test_python_is_installed_as_the_project_declares(texts, command):
    found = found_in(PYTHON | texts)
    assert command in "; ".join(found.workspace["install"]["run"])
    assert (found.check["junit"], found.check["protectExisting"]) == ("junit.xml", ["tests/"])


@pytest.mark.parametrize(
    ("texts", "command", "test"),
    [
        (package() | {"package-lock.json": ""}, "npm ci", "CI=true npm run test"),
        (package() | {"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm@8", "pnpm run test"),
        (package(packageManager="pnpm@9.1.0+sha512.ab"), "pnpm@9.1.0;", "pnpm run test"),
        (package() | {"yarn.lock": "# v1"}, " yarn@1", "yarn run test"),
        (package() | {"yarn.lock": "__metadata:"}, "cli-dist@4", "yarn run test"),
        (package("tsc && vitest"), "--no-package-lock", "test -- --reporter=default"),
        (package("jest") | {"yarn.lock": ""}, "jest-junit@", "yarn run test --reporters=default"),
        (
            package(scripts={"pretest": "tsc", "test": "tap", "posttest": "npm audit"}),
            "npm install",
            "npm run pretest && CI=true npm run test --ignore-scripts",
        ),
        (package(scripts={"test": "npm run unit", "unit": "jest"}), "jest-junit", "run unit -- "),
    ],
)
def test_node_is_installed_and_tested_with_its_own_package_manager(texts, command, test):
    found = found_in(texts)
    assert command in "; ".join(found.workspace["install"]["run"])
    assert test in found.check["command"]


GO = {"go.mod": "module m\n\ngo 1.22.3\n", "a_test.go": ""}
CONTAINER = ".devcontainer/devcontainer.json"


@pytest.mark.parametrize(
    ("texts", "tool"),
    [
        (PYTHON | {".python-version": "# ours\r\n3.11.4\r\n3.9\r\n"}, "python=3.11"),
        (PYTHON | {"pyproject.toml": PROJECT + 'requires-python = ">=3.13.1"'}, "python=3.13"),
        (
            PYTHON | {"pyproject.toml": '[tool.poetry.dependencies]\npython = "~3.10"'},
            "python=3.10",
        ),
        (PYTHON | {"setup.py": 'setup(python_requires=">=3.6, <3.10")'}, "python=3.9"),
        (PYTHON | {"mise.toml": '[tools]\npython = ["3.14", "3.9"]'}, "python=3.14"),
        (PYTHON | {CONTAINER: '{"image": "example.org/python:1-3.11-bookworm"}'}, "python=3.11"),
        (package() | {".nvmrc": "v20.11.0\n"}, "nodejs=20"),
        (package() | {".nvmrc": "lts/jod"}, "nodejs=22"),
        (package() | {".nvmrc": "lts/*", ".tool-versions": "ruby 3\nnodejs 18.2"}, "nodejs=18"),
        (package(engines={"node": ">= 0.8"}), "nodejs=24"),
        (package(engines={"node": "^18.12 || ^20.9.0"}), "nodejs=20"),
        (package(engines={"node": ">=18 <22.0.0"}), "nodejs=20"),
        ({"Cargo.toml": "", "rust-toolchain.toml": '[toolchain]\nchannel="1.85.1"'}, "rust=1.85"),
        ({"Cargo.toml": "", "rust-toolchain": "nightly-2025-01-01"}, "rust"),
        (GO, "go-nocgo>=1.22.3"),
        (GO | {".go-version": "1.23.1", "a.c": ""}, "go-cgo=1.23"),
    ],
)
def test_the_version_comes_from_the_projects_files(texts, tool):
    assert found_in(texts).workspace["install"]["tools"][0] == tool


def test_a_devcontainer_gives_tools_variables_and_commands():
    container = """{ // comments and trailing commas are allowed here
        "build": {"dockerfile": "Dockerfile"}, /* and these */
        "features": {"example.org/features/node:1": {"version": "20"},},
        "containerEnv": {"URL": "http://example.org/a,]", "PATH": "${containerEnv:PATH}:/x"},
        "postCreateCommand": {"one": ["./configure", "a b"], "two": "make"},
    }"""
    found = found_in({CONTAINER: container, "Makefile": "test: all\n\tgit describe"})
    assert found.workspace == {
        "history": "full",
        "install": {"tools": ["nodejs=20", "make"], "run": ["./configure 'a b'", "make"]},
    }
    assert found.sandbox == {"env": {"URL": "http://example.org/a,]"}}
    assert found.check == {"command": "make test"}
    assert "not used: the image" in " ".join(found.guesses)


def test_every_language_with_tests_is_checked_and_compiled_code_is_an_input():
    python = PYTHON | {"setup.py": "ext_modules=[]", "fast.c": "", "a.py": ""}
    found = found_in(python | package("vitest"))
    assert found.check["command"].endswith("--junitxml=junit.xml && CI=true npm run test")
    assert found.workspace["install"]["inputs"] == ["/setup.py", "*.c", "package.json"]

    untested = found_in(python | package('echo "Error: no test specified" && exit 1'))
    assert untested.workspace["install"]["tools"] == ["python=3.12", "c-compiler"]


def test_the_users_commands_replace_the_guesses_and_stay_text():
    command = "make check # {all}: 'of'\n\"it\""
    found = found_in(PYTHON, check=command, install="./bootstrap")
    graph = written_graph(found, "my: repo")
    assert (graph.deliverable.check.command, graph.deliverable.check.junit) == (command, None)
    assert (graph.workspace.install.run, graph.workspace.install.inputs) == (("./bootstrap",), None)


async def test_files_are_read_from_the_commit_in_any_encoding(tmp_path):
    script = r"""mkdir tests; touch tests/test_a.py; ln -s version .python-version
        printf '\377\3763\0.\0001\0001\0\r\0\n\0' > version
        printf '\357\273\277[project]\r\nname = "a"\r\n' > pyproject.toml"""
    repo = repository(tmp_path / "repo", script)
    sh(repo, "touch uv.lock")

    async def tools(**keys):
        return (await detect(Workspace(repo=str(repo), **keys))).workspace["install"]["tools"]

    assert await tools() == ["python=3.11"]
    assert await tools(include_uncommitted=True) == ["python=3.11", "uv"]
    sh(repo, "echo '[' > pyproject.toml; git commit -qam broken")
    with pytest.raises(BadInput, match=r"cannot read the repository's pyproject\.toml: .*line 1"):
        await tools()


async def test_projects_are_found_one_folder_down_or_in_the_folder_that_is_named(tmp_path):
    script = """mkdir -p 'my api/tests' web/test docs libs/core; echo 3.11 > .python-version
        touch 'my api/setup.py' 'my api/tests/test_a.py' web/test/a.js docs/requirements.txt
        echo '{"scripts": {"test": "tap"}}' > web/package.json
        echo 'module m' > libs/core/go.mod; touch libs/core/a_test.go"""
    repo = repository(tmp_path / "repo", script)
    found = await detect(Workspace(repo=str(repo)))

    install = found.workspace["install"]
    assert install["tools"] == ["python=3.11", "nodejs=24"]
    assert install["run"][0] == "(cd './my api' || exit; python -m venv .venv)"
    assert install["path"] == ["my api/.venv/bin", "web/node_modules/.bin"]
    assert install["inputs"] == ["/my api/setup.py", "/web/**/package.json"]
    assert found.check["junit"] == "my api/junit.xml"
    assert found.check["protectExisting"] == ["/my api/**/tests/", "/web/**/test/"]
    named = await detect(Workspace(repo=str(repo / "libs/core")))
    assert named.check["command"] == "(cd ./libs/core || exit; go test ./...)"


async def test_init_asks_for_a_test_command_that_it_cannot_guess(cli, tmp_path):
    repository(tmp_path / "repo", "mkdir api; touch api/go.mod")
    refused = await cli("init", "out", "--repo", tmp_path / "repo")
    assert (refused.status, (cli.folder / "out").exists()) == (2, False)
    assert "there is 'api/go.mod'" in refused.err
    assert "--check COMMAND" in refused.err
