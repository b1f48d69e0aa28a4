import pytest

from retinue.core.errors import BadInput
from retinue.core.graph.models.workspace import Workspace
from retinue.repo.detection import detect
from tests.repo.detection.projects import PROJECT, PYTHON, found_in, inside, package, workflow
from tests.repo.workspaces.repositories import repository, sh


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
            "pip install -r requirements.txt; test ! -e dev-requirements.txt || "
            "pip install -r dev-requirements.txt; pip install pyt",
        ),
        ({"requirements/tests.txt": ""}, "pip install -r requirements/tests.txt"),
        (
            {"pyproject.toml": PROJECT + "[dependency-groups]\ntests = []", "uv.lock": ""},
            "uv sync --group tests --frozen",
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
    assert (found.check["junit"], found.test_paths) == ("junit.xml", ("tests/",))
    assert found.check["filesCommand"] == found.check["command"] + " {files}"


@pytest.mark.parametrize(
    ("texts", "command", "test"),
    [
        (package("tap") | {"package-lock.json": ""}, "npm ci", "CI=true; npm run test"),
        (package("tap") | {"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm@8", "pnpm run test"),
        (package("tap", packageManager="pnpm@9.1.0+sha512.ab"), "pnpm@9.1.0;", "pnpm run test"),
        (package("tap") | {"yarn.lock": "# v1"}, " yarn@1", "yarn run test"),
        (package("tap") | {"yarn.lock": "__metadata:"}, "cli-dist@4", "yarn run test"),
        (package("bun test") | {"bun.lock": ""}, "bun install", "bun run test"),
        (package("tsc && vitest"), "--no-package-lock", "; tsc && vitest run --reporter=default"),
        (package("jest") | {"yarn.lock": ""}, "jest-junit@", " jest --reporters=default"),
        (package("mocha") | {"yarn.lock": "__metadata:"}, "yarn install", "yarn exec mocha --rep"),
        (package("vitest test/audit"), "npm install", "vitest run test/audit"),
        (package("sh all.sh") | {"all.sh": "if a; then jest; fi"}, "npm install", "npm run test"),
        (package("jest || jest -i"), "npm install", "npm run test"),
        (
            package(scripts={"pretest": "tsc", "test": "tap", "posttest": "npm audit"}),
            "npm install",
            "npm run pretest && npm run test --ignore-scripts",
        ),
        (package(scripts={"test": "npm run unit", "unit": "jest"}), "jest-junit", " jest --rep"),
        (package(scripts={"test": "mocha", "prepare": "tsc"}), "mocha-junit", "prepare && mocha"),
    ],
)
def test_node_is_installed_and_tested_with_its_own_package_manager(texts, command, test):
    found = found_in(texts)
    assert command in "; ".join(found.workspace["install"]["run"])
    assert test in found.check["command"]


@pytest.mark.parametrize(
    ("script", "start", "end"),
    [
        ("vitest --typecheck", "vitest run --typecheck", "junit.xml {files}"),
        ("node --experimental-vm-modules node_modules/jest/bin/jest.js", "jest.js", "Path {files}"),
        ("c8 mocha -r ./env --exit 'test/**'", "c8 mocha -r ./env --exit --reporter", " {files}"),
        ("node --import=tsx --test test/*.ts", "node --import=tsx --test --", "junit.xml {files}"),
    ],
)
def test_a_node_runner_can_be_given_only_some_files(script, start, end):
    command = found_in(package(script)).check["filesCommand"]
    assert start in command
    assert command.endswith(end)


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
        ({"Cargo.toml": "", CONTAINER: '{"image": "x/devcontainers/rust:1.0.20-slim"}'}, "rust"),
        ({"Cargo.toml": "", CONTAINER: '{"image": "rust:1.85.1-slim"}'}, "rust=1.85"),
        (PYTHON | {CONTAINER: '{"image": "x/devcontainers/python:2.0.1-slim"}'}, "python=3.12"),
        (PYTHON | {"pyproject.toml": PROJECT + 'requires-python = ">=3.15"'}, "python=3.15"),
        (GO, "go-cgo>=1.22.3"),
        (GO | {".go-version": "1.23.1"}, "go-cgo=1.23"),
    ],
)
def test_the_version_comes_from_the_projects_files(texts, tool):
    assert found_in(texts).workspace["install"]["tools"][0] == tool


@pytest.mark.parametrize(
    ("settings", "tool"),
    [
        ('[tool.uv]\nrequired-version = ">=0.5, <0.6"', "uv>=0.5,<0.6"),
        ('[tool.uv]\nrequired-version = "0.5.1"', "uv==0.5.1"),
        ('[tool.uv]\nrequired-version = "; rm"', "uv"),
    ],
)
def test_the_installer_has_a_version_that_the_project_accepts(settings, tool):
    found = found_in(PYTHON | {"uv.lock": "", "pyproject.toml": PROJECT + settings})
    assert found.workspace["install"]["tools"][1] == tool


def test_django_and_gotestsum_have_their_own_commands():
    assert found_in(PYTHON | {"manage.py": ""}).check == {"command": "python manage.py test"}
    check = found_in(GO | {"go.mod": "module m\ntool gotest.tools/gotestsum\n"}).check
    assert (check["junit"], "{files}" in check["filesCommand"]) == ("junit.xml", True)


def test_a_dependency_first_gets_the_newest_version_that_ci_tests_with():
    matrix = {"r": [5, "latest"], "include": [{"r": "10.1"}, {"r": 8}]}
    step = "pip install redis==${{ matrix.r }} other==${{ matrix.r }}"
    texts = {"pyproject.toml": PROJECT + 'dependencies = ["Redis>=5"]'}
    found = found_in(PYTHON | texts | workflow(step, strategy={"matrix": matrix}))

    usual = "pip install -e . pytest"
    assert found.workspace["install"]["run"][-1] == f"{usual} redis==10.1 || {usual}"


def test_a_requirement_that_no_version_fits_is_named():
    found = found_in(PYTHON | {"pyproject.toml": PROJECT + 'requires-python = "<3"'})
    assert "the requirement of Python <3, which none of" in found.left_out[0]
    assert not found_in(PYTHON | {"pyproject.toml": PROJECT + 'requires-python = ">3"'}).left_out


def test_the_report_of_nextest_is_where_the_repositorys_settings_cannot_move_it():
    settings = '[store]\ndir = "out"\n[profile.default.junit]\npath = "own.xml"'
    found = found_in({"Cargo.toml": "", ".config/nextest.toml": settings})
    assert found.check["junit"] == "out/retinue/junit.xml"
    assert "--profile retinue" in found.check["command"]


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
    assert "pytest" in found.check["command"]
    assert "vitest run" in found.check["projects"][0]["command"]
    assert found.workspace["install"]["inputs"] == ["/setup.py", "*.c", "package.json"]

    untested = found_in(python | package('echo "Error: no test specified" && exit 1'))
    assert untested.workspace["install"]["tools"] == ["python=3.12", "c-compiler"]
    assert untested.left_out == ("the Node project at the top: it has no tests to run",)


def test_each_project_of_a_language_has_its_own_environment_and_sees_its_siblings_patch():
    api = PYTHON | {"pyproject.toml": '[project]\nname = "My_Api"', "a.py": ""}
    needs = '[project]\nname = "jobs"\nrequires-python = "<3.12"\ndependencies = ["my-api>=1"]'
    texts = inside("api", api) | inside("services/jobs", PYTHON | {"pyproject.toml": needs})
    others = inside("examples/one", api) | {"broken/package.json": "{", "java/pom.xml": ""}
    found = found_in(texts | others)

    install, (jobs,) = found.workspace["install"], found.check["projects"]
    assert (found.check["folder"], jobs["folder"]) == ("api", "services/jobs")
    assert jobs["command"].startswith('export PATH="$PWD/.venv/bin:$PATH"; python -m pytest')
    assert install["tools"] == ["python=3.11"]
    assert install["run"][-1].endswith("; pip install -e ../../api/ -e . pytest)")
    broken, java = found.left_out
    assert broken.startswith("the project in broken/: cannot read the repository's broken/")
    assert "'java', whose languages are not detected" in java


@pytest.mark.parametrize(
    ("top", "folders"),
    [
        ({"test": "pnpm -r test"}, ["packages/a", "packages/b"]),
        ({}, ["packages/a", "packages/b"]),
        ({"test": "vitest"}, [None]),
        ({"test": "turbo run test"}, [None]),
        ({"test": "mocha"}, [None, "packages/a", "packages/b"]),
    ],
)
def test_a_node_workspace_is_installed_once_and_all_of_it_is_tested(top, folders):
    texts = package(scripts=top) | {"pnpm-workspace.yaml": "packages: [packages/*]"}
    found = found_in(texts | inside("packages/a", package()) | inside("packages/b", package()))

    projects = [found.check, *found.check.get("projects", ())]
    assert [each.get("folder") for each in projects] == folders
    assert sum("pnpm install" in line for line in found.workspace["install"]["run"]) == 1


def test_a_uv_workspace_is_installed_once_and_each_member_is_tested_in_its_folder():
    top = PYTHON | {"pyproject.toml": PROJECT + '[tool.uv.workspace]\nmembers = ["libs/*"]'}
    member = PYTHON | {"pyproject.toml": PROJECT + "[dependency-groups]\ntest = []"}
    found = found_in(top | inside("libs/b", member))

    assert found.workspace["install"]["run"][0] == "uv sync --all-packages --group test"
    assert found.check["command"].endswith("--ignore=libs/b")
    assert [each["folder"] for each in found.check["projects"]] == ["libs/b"]


def test_the_users_commands_replace_the_guesses_and_stay_text():
    command = "make check # {all}: 'of'\n\"it\""
    found = found_in(PYTHON, check=command, install="./bootstrap")
    assert found.check == {"command": command}
    assert found.workspace["install"]["run"] == ["./bootstrap"]
    assert "inputs" not in found.workspace["install"]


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


async def test_projects_are_found_in_folders_or_in_the_folder_that_is_named(tmp_path):
    script = """mkdir -p 'my api/tests' web/test docs libs/core; echo 3.11 > .python-version
        touch 'my api/setup.py' 'my api/tests/test_a.py' web/test/a.js docs/requirements.txt
        echo '{"scripts": {"test": "tap"}}' > web/package.json
        echo 'module m' > libs/core/go.mod; touch libs/core/a_test.go"""
    repo = repository(tmp_path / "repo", script)
    found = await detect(Workspace(repo=str(repo)))

    install = found.workspace["install"]
    assert install["tools"] == ["python=3.11", "nodejs=24", "go-cgo"]
    assert install["run"][0] == "(cd 'my api' || exit; python -m venv .venv)"
    assert install["path"] == ["my api/.venv/bin", "web/node_modules/.bin"]
    assert install["inputs"] == ["/my api/setup.py", "/web/**/package.json", "/libs/core/**/go.mod"]
    assert (found.check["folder"], found.check["junit"]) == ("my api", "junit.xml")
    assert found.test_paths[:2] == ("/my api/**/tests/", "/web/**/test/")
    assert found.commit == sh(repo, "git rev-parse HEAD").strip()
    named = await detect(Workspace(repo=str(repo / "libs/core")))
    assert (named.check["folder"], named.check["command"]) == ("libs/core", "go test ./...")
    assert "projects" not in named.check


async def test_an_older_commit_first_tries_the_releases_of_its_time(tmp_path):
    repo = repository(tmp_path / "repo", "mkdir tests; touch tests/test_a.py")

    async def last_install(when):
        sh(repo, f"GIT_COMMITTER_DATE='{when}' git commit -q --amend --no-edit")
        return (await detect(Workspace(repo=str(repo)))).workspace["install"]["run"][-1]

    dated = "pip install pytest --uploaded-prior-to={}T00:00:00Z || pip install pytest"
    assert await last_install("2025-12-31 12:00 +0000") == dated.format("2026-01-01")
    assert await last_install("2019-05-05 12:00 +0000") == dated.format("2024-01-01")
    assert await last_install("") == "pip install pytest"


async def test_init_asks_for_a_test_command_that_it_cannot_guess(cli, tmp_path):
    repository(tmp_path / "repo", "mkdir api; touch api/go.mod")
    refused = await cli("init", "out", "--repo", tmp_path / "repo")
    assert (refused.status, (cli.folder / "out").exists()) == (2, False)
    assert "there is 'api/go.mod'" in refused.err
    assert "--check COMMAND" in refused.err
