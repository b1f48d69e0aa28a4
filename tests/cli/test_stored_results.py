from retinue.testing import ScriptedModel
from tests.end_to_end.projects import MEND_DAYS, job, sample_repository
from tests.repo.workspaces.repositories import sh
from tests.runs import reaching, team


async def test_an_old_result_and_an_old_patch_file_do_not_pass_for_new_ones(cli, tmp_path):
    repo = sample_repository(tmp_path / "repo")
    base, patch = sh(repo, "git rev-parse HEAD"), cli.write("fix.patch", "earlier")
    run = ["run", cli.write("graph.json", job(repo)), "--id", "same", "--patch", patch]
    async with ScriptedModel(team(MEND_DAYS)) as model:
        first = await cli(*run, env=reaching(model))
        sh(repo, "git commit -q --allow-empty -m later")
        second = await cli(*run, env=reaching(model))

    assert first.out.startswith(f"There is no winner, so {patch} was left as it was.\n")
    assert "the check also fails on the base" in first.out
    assert (second.status, patch.read_text()) == (1, "earlier")
    assert second.out.startswith("This run had already finished at 20")
    assert f"on the base {base[:12]}." in second.out
    assert "FAIL: test_several_parts" in (await cli("logs", "same", "base")).out
    assert (await cli("server", "stop")).out == "Stopped the embedded Temporal server.\n"
