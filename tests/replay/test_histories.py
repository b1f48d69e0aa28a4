"""The stored histories hold the branches that they were recorded for."""

import pytest

from retinue.journal.batch import BatchReader
from retinue.journal.decoding import Decoder
from retinue.runtime.client.converter import data_converter
from tests.replay.outputs import recorded_outputs
from tests.replay.record import kinds
from tests.replay.stored import (
    HISTORIES,
    history_files,
    is_version_2_batch,
    read_history,
    replayed_file,
    replayed_files,
)
from tests.runs import scheduled


def stored(name):
    return read_history(replayed_file(name))


def recordings(name):
    """The outputs of each recording of a workflow."""
    files = sorted(HISTORIES.glob(f"*/{name}.json.gz"))
    assert files
    return [recorded_outputs(read_history(file)) for file in files]


def result_of(name):
    return recorded_outputs(stored(name))["result"]["value"]


def declined(history):
    """The names of the activities, local ones aside, that failed with WrongHost."""
    failures = (event.activity_task_failed_event_attributes for event in history.events)
    events = [
        history.events[each.scheduled_event_id - 1]
        for each in failures
        if each.failure.application_failure_info.type == "WrongHost"
    ]
    return [event.activity_task_scheduled_event_attributes.activity_type.name for event in events]


def test_every_kind_of_run_has_a_stored_history():
    assert set(kinds()) <= {file.name.removesuffix(".json.gz") for file in replayed_files()}


def test_an_activity_is_scheduled_again_after_wrong_host():
    assert "create_sandbox" in declined(stored("wrong-host+s0"))
    assert result_of("wrong-host+s0")["valid"]


def test_a_delete_fails_with_wrong_host_while_the_worker_stops():
    assert declined(stored("wrong-host-stopping+s0")) == ["delete_sandbox"]
    assert result_of("wrong-host-stopping+s0")["status"] == "cancelled"


def test_a_worker_loses_its_machine():
    assert "machine is lost" in result_of("machine-lost+s0")["reason"]


@pytest.mark.parametrize(
    ("names", "activity"),
    [(["await-seat+s0", "await-seat+s1"], "await_seat"), (["save-agent-log+s0"], "save_agent_log")],
)
def test_an_activity_runs_to_completion(names, activity):
    def completes(events):
        done = {e.activity_task_completed_event_attributes.scheduled_event_id for e in events}
        return any(event.event_id in done for event in scheduled(events, activity))

    assert any(completes(stored(name).events) for name in names)


@pytest.mark.parametrize(("name", "status"), [("report+s0", "down"), ("report+s1", "done")])
def test_an_agent_that_tangle_runs_reports_its_spend(name, status):
    signals = (e.workflow_execution_signaled_event_attributes for e in stored(name).events)
    assert "report" in [signal.signal_name for signal in signals]
    assert result_of(name)["status"] == status


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("install-junit", {"install_workspace"}),
        ("background", {"observe_worker", "steer"}),
        ("compaction+s0", {"compact_conversation"}),
        ("lead-compaction", {"compact_conversation"}),
        ("flow+s10", {"merge_patches", "model_turn"}),
        ("continued", {"save_conversation"}),
        ("continued@2", {"wait_for_worker"}),
        ("continued-cli+s1@2", {"run_agent"}),
        ("batch", {"GraphRun", "store_items"}),
        ("batch.a+s0", {"tools_and_turn"}),
        ("batch-cancelled@2", {"wait_for_item"}),
    ],
)
def test_a_workflow_sends_what_it_was_recorded_for(name, sent):
    for outputs in recordings(name):
        assert sent <= {each.get("name") for each in outputs.values()}


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("batch.a", {"cancel_with_batch", "cancel_with_parent"}),
        ("install-junit", {"base_checked"}),
        ("continued", {"detach"}),
    ],
)
def test_what_differs_between_versions_is_in_one_of_the_recordings(name, sent):
    assert sent <= {each.get("name") for outputs in recordings(name) for each in outputs.values()}


@pytest.mark.parametrize(
    "name",
    ["continued", "continued+s0", "continued-cli", "continued-cli+s1", "batch", "bot", "bot#3"],
)
def test_a_workflow_continues_as_new_and_its_next_execution_is_stored(name):
    for first, _ in zip(recordings(name), recordings(f"{name}@2"), strict=True):
        assert first["continue as new"]["input"]


@pytest.mark.parametrize("name", ["bot", "bot@2", "bot#1", "bot#3@2"])
def test_each_execution_of_a_bot_and_of_an_issue_records_its_version(name):
    markers = (event.marker_recorded_event_attributes for event in stored(name).events)
    assert any(b"version-" in each.SerializeToString() for each in markers)


@pytest.mark.parametrize("name", ["batch", "batch-cancelled"])
async def test_the_journal_reads_a_batch_that_no_longer_replays(name):
    class Blobs:  # they were not stored with the histories
        async def get(self, ref):
            return b"[]" if reader.view else backlog

    files = [
        f
        for f in history_files()
        if is_version_2_batch(f) and f.name.startswith((f"{name}.", f"{name}@"))
    ]
    backlog = b'{"graph": {}, "items": [], "checks": [], "checksOf": [], "budgets": {}}'
    reader, decoder = BatchReader(name, Blobs()), Decoder(data_converter(), name)
    seen = set()
    for file in files:
        for event in read_history(file).events:
            await reader.read(event, decoder)
            seen |= {(item.id, item.stage) for item in reader.changed}

    assert reader.ended == ("completed" if name == "batch" else "cancelled")
    assert reader.view.progress.version == 2
    assert (("conflict", "landed") if name == "batch" else ("slow", "skipped")) in seen
