"""Settings that matter on Temporal Cloud."""

from retinue.runtime.client.connection import heartbeat_timeout
from tests.runs import ANSWER, graph, history_of, run_scripted, team


def test_heartbeats_are_slower_by_default_only_on_temporal_cloud():
    addresses = ("team.a1b2c.tmprl.cloud:7233", "temporal.example.org:7233")
    assert [heartbeat_timeout(None, address) for address in addresses] == [30, 3]
    assert heartbeat_timeout(5, addresses[0]) == 5


async def test_a_run_uses_the_heartbeat_setting_and_ignores_an_empty_key(home, client, monkeypatch):
    monkeypatch.setenv("RETINUE_HEARTBEAT_TIMEOUT_SECONDS", "20")
    monkeypatch.setenv("TEMPORAL_API_KEY", "")  # as the example Secret leaves it
    outcome, _ = await run_scripted(team(ANSWER), graph())

    timeouts = {
        event.activity_task_scheduled_event_attributes.heartbeat_timeout.seconds
        for event in await history_of(client, f"{outcome.run_id}:s0")
        if event.HasField("activity_task_scheduled_event_attributes")
    }
    assert timeouts == {20}
