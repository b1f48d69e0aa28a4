"""A run keeps its options after its end."""

from retinue.host.config.home import Home
from retinue.host.config.settings import Settings
from retinue.jobs.hosting import RunWork
from retinue.jobs.retry import Plan
from retinue.jobs.saved_options import SavedOptions, SavedOptionsStore


def test_a_retry_has_the_script_and_the_backend_of_the_run_that_ended(tmp_path):
    settings, script = Settings(home=tmp_path / "home"), tmp_path / "script.yaml"
    store, plan = SavedOptionsStore(Home(settings)), Plan(RunWork(None, "days"), remote=False)
    store.keep(SavedOptions(run_id="days", script=script, backend="docker"))

    store.set_aside("days")

    assert store.all() == []
    kept = plan.options(settings, SavedOptions())
    assert (kept.script, kept.backend) == (script, "docker")
    assert plan.options(settings, SavedOptions(backend="local")).backend == "local"
