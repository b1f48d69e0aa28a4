"""`workspace.install` in whole runs on `local`, against a package index on loopback."""

import asyncio
import json
import shutil

import pytest

from retinue import BadInput, Host
from retinue.testing import Call, Reply, ScriptedModel
from tests.end_to_end.projects import patch_text
from tests.flow_runs import bash
from tests.needs import until
from tests.repo.install.index import package_index
from tests.repo.install.projects import FIX, UV, installing, logged, snapshots
from tests.repo.workspaces.repositories import sh
from tests.runs import is_lead, leftovers, run_scripted, spawn, team

pytestmark = pytest.mark.usefixtures("home")

SECRET = "s3cret/of+the-index"
TOKEN = {"kind": "secret-ref", "key": "INDEX_TOKEN"}


async def test_one_install_serves_workers_checks_parallel_runs_and_later_commits(repo, index, home):
    data = installing(repo, UV, "alpha && grep -x 42 answer", workspace={"setup": "alpha"})
    script = team(f"alpha && {FIX} && echo broken > env/bin/alpha")
    (first, _), (second, _) = await asyncio.gather(*(run_scripted(script, data) for _ in "12"))

    assert (first.result.kind, second.result.kind) == ("winner", "winner")
    assert index.asked == ["alpha"]
    patch = await patch_text(home, first.result.out.patch)
    assert patch.count("diff --git") == 1  # although nothing ignores env/
    lines = await logged(first.run_id, home) + await logged(second.run_id, home)
    assert ("install", " + alpha==1.0") in lines
    assert {("setup", "this is alpha"), ("check", "this is alpha"), ("check", "42")} <= {*lines}
    assert sum(text.startswith("Using the cached install") for _, text in lines) == 1

    sh(repo, "git mv answer moved; git commit -qm second")
    later, _ = await run_scripted(team(f"test ! -e answer && test -e moved && {FIX}"), data)
    assert (later.result.kind, index.asked) == ("winner", ["alpha"])

    sh(repo, "echo beta >> requirements.txt; git commit -qam third")
    changed, _ = await run_scripted(team(f"beta && {FIX}"), data)
    assert (changed.result.kind, sorted(index.asked)) == ("winner", ["alpha", "alpha", "beta"])


async def test_python_from_tools_installs_with_pip_and_no_virtual_environment(repo, index):
    install = {"tools": ["python=3.12"], "run": "pip install -r requirements.txt"}
    check = "alpha && python -V | grep -F 3.12. && grep -x 42 answer"
    outcome, _ = await run_scripted(team(FIX), installing(repo, install, check))

    assert (outcome.result.kind, "alpha" in index.asked) == ("winner", True)


# A build backend that needs nothing from an index.
BACKEND = """
import pathlib, zipfile
def wheel(folder, files):
    info, name = "mine-1.dist-info", "mine-1-py3-none-any.whl"
    files[f"{info}/METADATA"] = "Metadata-Version: 2.1\\nName: mine\\nVersion: 1\\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(f"{folder}/{name}", "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return name
def build_wheel(folder, *_):
    return wheel(folder, {"mine.py": pathlib.Path("mine.py").read_text()})
def build_editable(folder, *_):
    return wheel(folder, {"mine.pth": str(pathlib.Path.cwd())})
"""


@pytest.mark.usefixtures("no_indexes")
async def test_the_check_never_tests_an_installed_copy_of_the_base(repo):
    (lib := repo / "my lib").mkdir()
    (lib / "backend.py").write_text(BACKEND)
    (lib / "mine.py").write_text("print(41)")
    (lib / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    sh(repo, "git add .; git commit -qm second")

    async def run(command):
        install = UV | {"run": [UV["run"][0], command]}
        data = installing(repo, install, "python -c 'import mine' | grep -x 42")
        return (await run_scripted(team("echo 'print(42)' > my*/mine.py"), data))[0].result

    assert (await run("uv pip install -p env './my lib'")).kind == "winner"
    built = await run("uv build --wheel 'my lib' -o dist && uv pip install -p env dist/*.whl")
    assert built.reason == "install-failed"
    assert "copied 'mine' from the repository" in built.detail


@pytest.mark.usefixtures("no_indexes")
async def test_an_install_that_changes_a_tracked_file_serves_only_its_own_commit(repo):
    install = {"run": "sed -i s/1/2/ answer", "inputs": ["requirements.txt"]}
    for answer in (42, 52):
        data = installing(repo, install, f"grep -x {answer} answer")
        outcome, _ = await run_scripted(team("touch new"), data)
        assert outcome.result.kind == "winner"
        sh(repo, "echo 51 > answer; git commit -qam next --allow-empty")


async def test_a_failed_install_ends_the_run_before_any_model_call(repo, index, home):
    async with package_index() as other:
        install = UV | {"run": [UV["run"][0], f"uv pip install -p env -i {other.url} alpha"]}
        outcome, model = await run_scripted(team(FIX), installing(repo, install))

    assert (outcome.result.reason, model.requests, other.asked) == ("install-failed", [], [])
    assert "workspace.install[1], `uv pip install" in outcome.result.detail
    assert "403" in outcome.result.detail
    assert f'add "{other.address}" to workspace.install.egressPolicy' in outcome.warnings[0]
    assert any(
        "403" in text for label, text in await logged(outcome.run_id, home) if label == "install"
    )
    assert snapshots(home) == []


async def test_an_egress_policy_of_its_own_replaces_the_default(repo, index):
    strict = {"egressPolicy": {"mode": "strict", "allowDomains": ["127.0.0.1:1"]}}
    outcome, _ = await run_scripted(team(FIX), installing(repo, UV | strict))

    assert (outcome.result.reason, index.asked) == ("install-failed", [])


async def test_a_patch_that_adds_a_dependency_is_installed_again_with_less_access(
    repo, index, home
):
    async with package_index() as other:
        listed = {"mode": "strict", "allowDomains": [index.address, other.address]}
        data = installing(repo, UV | {"egressPolicy": listed}, "beta")
        adds = "echo beta >> requirements.txt"
        elsewhere = f"http://{other.address}/files/gamma-1.0-py3-none-any.whl"
        strays = f"echo 'gamma @ {elsewhere}' >> requirements.txt"
        fetches = f"uv pip install -p env beta; beta && {FIX}; echo 40 > answer"
        outcome, _ = await run_scripted(team(strays, adds, fetches), data)

    stray, added, unlisted = outcome.ledger
    assert (stray.valid, added.valid, unlisted.valid) == (False, True, False)
    assert "the patch changes 'requirements.txt', so the install ran again" in stray.reason
    assert stray.failure.kind == "check"  # a batch would wait out a failed install
    assert "only the hosts that the install on the base reached" in stray.warnings[0]
    assert other.passwords == set()  # no request came
    assert "beta: not found" in unlisted.reason  # the second install was not cached
    assert index.asked.count("beta") == 1  # and a worker has no network
    assert len(snapshots(home)) == 1


async def test_an_index_that_is_down_while_a_patch_is_installed_blames_no_one(repo, index):
    failed = []

    def is_down(name):
        """From the patch's install until the base's has been tried."""
        if "alpha" not in index.asked or failed.count("alpha") == 2:
            return False
        failed.append(name)
        return True

    index.is_down = is_down
    install = UV | {"env": {"UV_HTTP_RETRIES": "0"}}
    outcome, _ = await run_scripted(
        team("echo beta >> requirements.txt"), installing(repo, install, "beta")
    )

    (row,) = outcome.ledger
    assert row.valid
    assert "no verdict" in row.warnings[0]
    assert "the install now fails without the patch too" in row.warnings[0]


@pytest.mark.parametrize("harness", ["cli-base", "codex"])
async def test_a_worker_adds_a_dependency_and_tries_it(repo, index, harness):
    install = Reply(calls=[Call("install_dependencies", {})])
    steps = [
        bash("echo 'beta >= 7' >> requirements.txt"),
        install,
        bash("echo beta > requirements.txt"),
        install,
        bash("beta; uv pip install -p env gamma"),
    ]

    def worker(request):
        return steps[request.turn] if request.tools and request.turn < len(steps) else "Done."

    data = installing(repo, UV, "beta", harness=harness, tools=["install_dependencies"])
    data["sandbox"] = {"env": {"UV_HTTP_RETRIES": "0"}}
    outcome, model = await run_scripted(team("it", worker=worker), data)

    told = [each.results[0] for each in model.requests if each.results and not is_lead(each)]
    assert "No solution found" in told[1]
    assert "The dependencies are installed." in told[3]
    assert "this is beta" in told[4]
    assert "gamma" not in index.asked  # its own commands still have no network
    assert outcome.result.kind == "winner"


@pytest.mark.parametrize("on_patch", [False, True])
async def test_a_secret_reaches_the_install_and_nothing_else(
    repo, index, home, client, monkeypatch, on_patch
):
    index.password = SECRET
    monkeypatch.setenv("RETINUE_SECRETS__INDEX_TOKEN", SECRET)
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", "//me:password-of-the-host@"))
    log_in = (
        'echo "machine 127.0.0.1 login me password $TOKEN" | tee ~/.netrc; '
        'printf "me:$TOKEN" | base64 | tee auth.txt'
    )
    install = UV | {
        "run": [log_in, *UV["run"]],
        "env": {"TOKEN": TOKEN},
        "secretsOnPatch": on_patch,
    }
    looks = "env; cat ~/.netrc auth.txt ~/.config/*/*; echo beta >> requirements.txt"
    outcome, model = await run_scripted(team(looks), installing(repo, install, "beta"))

    assert outcome.ledger[0].valid is on_patch
    assert on_patch or "without its secrets" in outcome.ledger[0].reason
    assert "'auth.txt', '~/.netrc'" in outcome.warnings[0]
    assert "password-of-the-host" not in index.passwords
    seen = [text for request in model.requests if not is_lead(request) for text in request.results]
    assert index.url in seen[0]
    assert "redacted" not in seen[0]
    assert ("install", "machine 127.0.0.1 login me password [redacted]") in await logged(
        outcome.run_id, home
    )
    stored = [
        path.read_bytes() for path in home.rglob("*") if path.is_file() and not path.is_symlink()
    ]
    for name in (outcome.run_id, outcome.ledger[0].worker_id):
        history = await client.get_workflow_handle(name).fetch_history()
        stored += [event.SerializeToString() for event in history.events]
    for secret in (SECRET.encode(), b"password-of-the-host"):
        assert not any(secret in content for content in stored)


@pytest.mark.parametrize(("secret", "words"), [(None, "INDEX_TOKEN"), ("short", "under 8")])
async def test_a_secret_that_cannot_be_used_is_refused_first(repo, monkeypatch, secret, words):
    if secret:
        monkeypatch.setenv("RETINUE_SECRETS__INDEX_TOKEN", secret)
    with pytest.raises(BadInput, match=f"workspace.install.env.TOKEN .*{words}"):
        await run_scripted(team(FIX), installing(repo, {"run": ":", "env": {"TOKEN": TOKEN}}))


@pytest.mark.usefixtures("no_indexes")
async def test_a_cache_that_is_deleted_during_a_run_is_built_again(repo, home):
    def script(request):
        if is_lead(request) and request.turn == 0:
            shutil.rmtree(home / "installs")
            shutil.rmtree(home / "sandboxes/local/snapshots")
        return team(f"cat ~/built && {FIX}")(request)

    outcome, _ = await run_scripted(script, installing(repo, "touch ~/built", "cat ~/built"))

    assert outcome.result.kind == "winner"
    assert (await logged(outcome.run_id, home)).count(("install", "$ touch ~/built")) == 2


@pytest.mark.usefixtures("no_indexes")
async def test_output_shows_while_it_runs_and_a_cancel_leaves_nothing(repo, home):
    async with (
        ScriptedModel(team(FIX)) as model,
        Host(providers={"openai": model.endpoint}) as host,
    ):
        run = await host.start(installing(repo, "echo halfway; sleep 600"))

        async def printed():
            return ("install", "halfway") in await logged(run.id, home)

        await until(printed)
        await run.cancel()
        outcome = await run.outcome()

    assert outcome.result.reason == "cancelled"
    assert ("install", "halfway") in await logged(outcome.run_id, home)
    assert (leftovers(home), snapshots(home)) == ([], [])


async def test_a_failed_setup_is_the_headline_and_a_token_in_the_env_is_redacted(repo, home):
    token = "ghp_" + "a1" * 18
    data = installing(
        repo, None, workspace={"setup": "echo no $GH; false"}, edge={"maxTraversals": 1}
    )
    data["sandbox"] = {"env": {"GH": token}}
    outcome, _ = await run_scripted(team(FIX, FIX), data)

    assert outcome.exhausted_edges
    assert outcome.result.reason == "setup-failed"
    assert outcome.result.detail.endswith("exited 1; its output ends:\nno [redacted]")
    assert "sandbox.env: GH looks like a token" in outcome.warnings[0]
    assert ("setup", "no [redacted]") in await logged(outcome.run_id, home)


@pytest.mark.usefixtures("no_indexes")
async def test_a_patch_cannot_use_the_install_to_change_what_is_protected_or_installed(repo):
    sh(repo, "echo 'mkdir -p node_modules' > build.sh; git add .; git commit -qm second")
    data = installing(repo, {"run": "sh build.sh", "inputs": ["build.sh"]})
    data["deliverable"]["check"]["protect"] = ["answer"]
    script = f"echo '{FIX}' >> build.sh"
    planted = "echo '!/node_modules/' > .gitignore; touch node_modules/fake"
    outcome, _ = await run_scripted(team([script, planted]), data)

    assert (
        "through the install that it causes, the patch changes 'answer'" in outcome.ledger[0].reason
    )
    assert "'node_modules/fake', which workspace.install provides" in outcome.ledger[1].reason


@pytest.mark.usefixtures("no_indexes")
async def test_a_worker_that_starts_from_a_patch_has_its_dependencies_and_no_secret(
    repo, monkeypatch
):
    monkeypatch.setenv("RETINUE_SECRETS__INDEX_TOKEN", SECRET)
    run = "(cat requirements.txt; echo ${TOKEN:+with-token}) > ~/installed"
    install = {"run": run, "env": {"TOKEN": TOKEN}, "secretsOnPatch": True}

    def script(request):
        if is_lead(request) and request.turn == 1:
            first = json.loads(request.results[0])["workerId"]
            return Reply(calls=[spawn(f"Run `cat ~/installed; {FIX}`", startFrom=first)])
        return team("echo beta >> requirements.txt")(request)

    outcome, _ = await run_scripted(script, installing(repo, install))

    assert outcome.result.out.content.split() == ["alpha", "beta"]
