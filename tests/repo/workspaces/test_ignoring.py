from retinue.core.graph.models.check import CommandCheck
from retinue.core.graph.models.workspace import Workspace
from retinue.repo import workspaces
from tests.repo.workspaces.repositories import repository, sh


async def test_caches_reports_and_what_the_user_ignores_stay_out_of_a_patch(tmp_path, laid, blobs):
    repo = repository(tmp_path / "repo", "mkdir node_modules; touch node_modules/vendored.js")
    sh(repo, r"printf '\357\273\277notes/\r\n' > .git/info/exclude; echo '*.swp' > ../ignore")
    (tmp_path / "gitconfig").write_text(f"[core]\nexcludesFile = {tmp_path}/ignore\n")
    checks = [CommandCheck(command="true", junit="./out [1].xml")]
    base = await workspaces.pin(
        Workspace(repo=str(repo)), blobs, allowed=None, scratch=tmp_path, checks=checks
    )
    sandbox = await laid(base)
    await sandbox.sh(
        "mkdir -p notes src/__pycache__ .pytest_cache; touch notes/a a.swp 'out [1].xml' "
        "src/__pycache__/a.pyc .pytest_cache/v src/a.py node_modules/second.js"
    )

    summary = await workspaces.summarize(await workspaces.collect(sandbox, base, blobs), blobs)
    assert [file.path for file in summary.files] == ["node_modules/second.js", "src/a.py"]
    assert (await sandbox.sh("git status -suall")).split()[1::2] == [f.path for f in summary.files]
