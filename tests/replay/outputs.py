"""What a workflow sent to Temporal, read from its history or from a replay, as plain data.

Both readers give a dict from a label, such as "activity 3" or "memo 1", to what was sent. A replay
is observed through its workflow runner, because interceptors do not see memos or search attributes.
"""

import json
from collections import Counter
from dataclasses import replace

from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, WorkflowInstance

from retinue.runtime.client.converter import data_converter
from retinue.runtime.pollers import WORKFLOWS
from retinue.workflows.bot.bot import Bot
from retinue.workflows.bot.ticket import Ticket

REPLAYED = (*WORKFLOWS, Bot, Ticket)


async def replayed_outputs(history):
    """Replay `history` on the current code. Raises if the order of its commands has changed."""
    commands = []
    started = history.events[0].workflow_execution_started_event_attributes
    queue = started.task_queue.name

    class Instance(WorkflowInstance):
        def __init__(self, instance):
            self._instance = instance

        def activate(self, activation):
            completion = self._instance.activate(activation)
            commands.extend(completion.successful.commands)
            return completion

        def get_serialization_context(self, command_info):
            return self._instance.get_serialization_context(command_info)

        def get_external_store_context(self, command_info):
            return self._instance.get_external_store_context(command_info)

        def get_info(self):
            return self._instance.get_info()

    class Runner(UnsandboxedWorkflowRunner):
        def create_instance(self, details):
            # The Replayer makes up a task queue, which activities and children would inherit.
            info = replace(details.info, task_queue=queue)
            return Instance(super().create_instance(replace(details, info=info)))

    await Replayer(
        workflows=REPLAYED,
        data_converter=data_converter(),
        workflow_runner=Runner(),
        unsandboxed_workflow_runner=Runner(),
    ).replay_workflow(history)
    outputs = _labelled(commands, "variant", _of_command)
    if continued := outputs.get("continue as new"):
        # The SDK fills in the memo that this execution started with, if the command has none.
        continued["memo"] = continued["memo"] or _values(started.memo.fields)
    return outputs


def recorded_outputs(history):
    return _labelled(history.events, "attributes", _of_event)


def local_inputs(outputs):
    """The part of a replay's outputs that a history does not hold."""
    return {label: each for label, each in outputs.items() if label.startswith("local input")}


def _labelled(messages, oneof, read):
    outputs, counts = {}, Counter()
    for message in messages:
        kind = message.WhichOneof(oneof)
        summary = _value(message.user_metadata.summary)
        for label, output in read(kind, getattr(message, kind), summary):
            counts[label] += 1
            outputs[label.replace("#", str(counts[label]))] = output
    return outputs


def _of_command(kind, command, summary):
    match kind:
        case "schedule_activity":
            sent = _call(command.activity_type, command.arguments, summary)
            yield f"activity {command.activity_id}", sent | {"taskQueue": command.task_queue}
        case "schedule_local_activity":
            name = command.activity_type
            yield f"local activity {command.activity_id}", {"name": name, "summary": summary}
            yield f"local input {command.activity_id}", _call(name, command.arguments)
        case "start_child_workflow_execution":
            sent = _call(command.workflow_type, command.input, summary)
            yield "child #", sent | {"id": command.workflow_id, "taskQueue": command.task_queue}
        case "signal_external_workflow_execution":
            to = command.child_workflow_id or command.workflow_execution.workflow_id
            yield "signal #", _call(command.signal_name, command.args) | {"to": to}
        case "start_timer":
            yield "timer #", _timer(command, summary)
        case "update_response" if command.HasField("completed"):
            yield f"update {command.protocol_instance_id}", {"value": _value(command.completed)}
        case "update_response" if command.HasField("rejected"):
            yield f"update {command.protocol_instance_id}", _failure(command.rejected)
        case "modify_workflow_properties":
            yield "memo #", _values(command.upserted_memo.fields)
        case "upsert_workflow_search_attributes":
            yield "search attributes #", _values(command.search_attributes.indexed_fields)
        case "continue_as_new_workflow_execution":
            yield "continue as new", _continuation(command.arguments, command.memo)
        case "complete_workflow_execution":
            yield "result", {"value": _value(command.result)}
        case "fail_workflow_execution":
            yield "result", _failure(command.failure)
        case "cancel_workflow_execution":
            yield "result", {"cancelled": True}


def _of_event(kind, event, summary):
    match kind.removesuffix("_event_attributes"):
        case "activity_task_scheduled":
            sent = _call(event.activity_type.name, event.input.payloads, summary)
            yield f"activity {event.activity_id}", sent | {"taskQueue": event.task_queue.name}
        case "marker_recorded" if event.marker_name == "core_local_activity":
            marker = _value(event.details["data"].payloads[0])
            sent = {"name": marker["activity_type"], "summary": summary}
            yield f"local activity {marker['activity_id']}", sent
        case "start_child_workflow_execution_initiated":
            sent = _call(event.workflow_type.name, event.input.payloads, summary)
            yield "child #", sent | {"id": event.workflow_id, "taskQueue": event.task_queue.name}
        case "signal_external_workflow_execution_initiated":
            to = event.workflow_execution.workflow_id
            yield "signal #", _call(event.signal_name, event.input.payloads) | {"to": to}
        case "timer_started":
            yield "timer #", _timer(event, summary)
        case "workflow_execution_update_completed" if event.outcome.HasField("success"):
            value = _value(event.outcome.success.payloads[0])
            yield f"update {event.meta.update_id}", {"value": value}
        case "workflow_execution_update_completed":
            yield f"update {event.meta.update_id}", _failure(event.outcome.failure)
        case "workflow_properties_modified":
            yield "memo #", _values(event.upserted_memo.fields)
        case "upsert_workflow_search_attributes":
            fields = event.search_attributes.indexed_fields
            if "TemporalChangeVersion" not in fields:  # the SDK sets it for `workflow.patched`
                yield "search attributes #", _values(fields)
        case "workflow_execution_continued_as_new":
            yield "continue as new", _continuation(event.input.payloads, event.memo.fields)
        case "workflow_execution_completed":
            yield "result", {"value": _value(event.result.payloads[0])}
        case "workflow_execution_failed":
            yield "result", _failure(event.failure)
        case "workflow_execution_canceled":
            yield "result", {"cancelled": True}


def _call(name, payloads, summary=None):
    return {"name": name, "input": [_value(payload) for payload in payloads], "summary": summary}


def _continuation(payloads, memo):
    return {"input": [_value(payload) for payload in payloads], "memo": _values(memo)}


def _timer(timer, summary):
    return {"milliseconds": timer.start_to_fire_timeout.ToMilliseconds(), "summary": summary}


def _failure(failure):
    return {"failure": {"type": failure.application_failure_info.type, "message": failure.message}}


def _values(payloads):
    return {name: _value(payload) for name, payload in payloads.items()}


def _value(payload):
    return json.loads(payload.data) if payload.data else None
