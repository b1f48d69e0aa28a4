"""Sandboxes that no host is left to delete."""

import pytest

from benchmarks.chaos.leaks import find_leaks
from retinue import Host
from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.runtime.wiring import provider_of, slots_of
from tests.durability.gated_run import kill, workspace_in
from tests.needs import until
from tests.runs import graph, unique

pytestmark = pytest.mark.usefixtures("home")


async def test_with_no_host_a_sandbox_ends_itself_at_its_lifetime(gated):
    gated.hold("coder", 0)
    host = await gated.run(graph(sandbox={"maxLifetimeSeconds": 4}))
    await gated.asked_for("coder", 0)
    await kill(host)
    (slot,) = gated.home.glob("seats/*")

    # The folder of its sockets is the host's, and waits for the next one.
    await until(lambda: find_leaks(gated.home, {slot.name}) == {slot.name: {"folder"}})
    await until(lambda: not list(gated.home.glob("sandboxes/local/*")))

    (row,) = (await (await gated.run()).done()).json["ledger"]
    assert row["status"] == "down"
    assert "reached its lifetime" in row["reason"]


async def abandon(gated, client, *, terminate):
    """Leave a run's sandbox with no host, and give its key."""
    before, run_id = set(find_leaks(gated.home, set())), unique()
    async with Host(providers={"openai": gated.model.endpoint}) as host:
        await host.start(graph(), run_id=run_id)
        await workspace_in(gated.home, count=len(before) + 1)
    if terminate:
        await client.get_workflow_handle(run_id).terminate()
    (key,) = set(find_leaks(gated.home, set())) - before
    return key


@pytest.mark.parametrize("sweeper", ["a host", "retinue gc"])
async def test_orphans_are_removed_but_not_live_runs_or_other_deployments(
    gated, client, monkeypatch, sweeper
):
    with monkeypatch.context() as other:
        other.setenv("RETINUE_SECRET", "the secret of another deployment")
        foreign = await abandon(gated, client, terminate=True)
    live = await abandon(gated, client, terminate=False)
    orphan = await abandon(gated, client, terminate=True)

    if sweeper == "a host":
        async with Host():
            await until(lambda: orphan not in find_leaks(gated.home, set()))
    else:
        done = await gated.cli("gc")
        assert done.status == 0, done.err
        assert orphan in done.out + done.err

    left = find_leaks(gated.home, set())
    assert left.keys() == {foreign, live}
    assert all("process" in kinds for kinds in left.values())
    home = Home(load_settings())
    for key in left:
        await provider_of("local", home).delete(key)
        slots_of(home).release(key)
