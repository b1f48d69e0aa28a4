"""Results stay until `retinue delete`, or until the retention of the user's own server."""

from datetime import timedelta
from functools import partial

import pytest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest

from retinue import BadInput, open_run
from retinue.cli.doctor_checks import _temporal
from retinue.host.config.home import Home
from retinue.host.config.settings import load_settings
from retinue.runtime.client.connection import connect
from tests.needs import until
from tests.runs import unique


async def test_delete_removes_a_batch_with_its_runs_and_nothing_else(restored, cli):
    client = (await connect(Home(load_settings()))).client

    async def ids():
        return {each.id async for each in client.list_workflows()}

    async def is_listed(name):
        return name in await ids()

    before = await ids()
    item = min(name for name in before if name.startswith("finished."))
    kept = {name for name in before if name.startswith("open")}
    for names, why in (
        (["finished", "open"], '"open" has not ended'),
        ([item], 'is part of "finished"'),
        (["finshed"], 'there is no run or batch "finshed"'),
    ):
        refused = await cli("delete", *names)
        assert (refused.status, why in refused.err) == (2, True), refused.err
    assert (await cli("delete", "--older-than-days", 36_500, "--json")).json["deleted"] == []
    listed = await cli("delete", "--older-than-days", 0, "--dry-run")
    assert listed.out == "Would delete finished\n"
    assert await ids() == before

    await (await client.start_workflow("GraphRun", id='a "new" one', task_queue="none")).terminate()
    await until(partial(is_listed, 'a "new" one'))
    deleted = await cli("delete", "finished", 'a "new" one')
    assert deleted.out.startswith('Deleted finished\nDeleted a "new" one\n')

    async def only_the_open_batch_is_left():
        return await ids() == kept

    await until(only_the_open_batch_is_left)
    with pytest.raises(BadInput, match=r'there is no run "finished"\.$'):
        await open_run("finished")


async def test_another_servers_retention_is_named(home, client, monkeypatch):
    name, period = unique("short"), timedelta(days=3)
    request = RegisterNamespaceRequest(namespace=name, workflow_execution_retention_period=period)
    await client.workflow_service.register_namespace(request)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", name)

    with pytest.raises(BadInput, match=r'no run "old".*3-day retention.*`retinue export RUN`'):
        await open_run("old")
    assert "3-day retention" in await _temporal(Home(load_settings()))
