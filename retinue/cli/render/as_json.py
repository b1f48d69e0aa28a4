"""The view model as `retinue show --json` prints it."""

from retinue.core.redaction import redact
from retinue.journal.reports.attempts import Attempt
from retinue.journal.reports.batches import BatchReport, ItemReport, Report
from retinue.journal.reports.evals import eval_of
from retinue.journal.reports.needs import Need
from retinue.journal.reports.runs import RunReport

Data = dict[str, object]


def json_of(report: Report, name: str, link: str | None) -> Data:
    """For an item, it has the run that is called `name`, and the item under the key `item`."""
    if isinstance(report, BatchReport):
        data = _batch(report)
        data |= eval_of(report).model_dump(mode="json") if report.view.backlog.cases else {}
    elif isinstance(report, ItemReport):
        data = next((_run(run) for run in report.runs if run.name == name), {})
        data["item"] = _item(report)
    else:
        data = _run(report)
    return data | {"needs": list(map(_need, report.needs)), "link": link}


def _run(run: RunReport) -> Data:
    view = run.view

    def agent(attempt: Attempt) -> Data:
        each, changes = attempt.agent, None if attempt.agent.read_only else attempt.changes
        return {
            "workerId": each.worker_id,
            "node": each.node,
            "harness": each.harness,
            "task": each.task,
            "doing": None if each.settled or view.ended else each.doing,
            "spent": each.spent,
            "seconds": attempt.seconds,
            "changes": changes and changes.summary,
            "lastMessage": redact(each.last_message) or None,
        }

    return {
        "runId": view.run_id,
        "graph": run.started.graph,
        "state": view.state,
        "outcome": view.outcome,
        "error": view.ended.detail if view.ended and not view.outcome else None,
        "startedAt": run.started.at,
        "endedAt": view.ended and view.ended.at,
        "base": view.pinned and view.pinned.commit,
        "budget": run.started.budget,
        "spent": view.spent,
        "lead": next((agent(each) for each in run.attempts if each.agent is view.lead), None),
        "workers": list(map(agent, run.workers)),
        "ledger": view.ledger,
        "approvals": run.approvals,
        "gates": view.gates,
        "rulings": view.approval_results,
    }


def _batch(batch: BatchReport) -> Data:
    view, base = batch.view, batch.view.progress.base
    return {
        "batchId": view.batch_id,
        "state": view.ended or "running",
        "outcome": view.outcome() if view.ended else None,
        "base": base.commit if base else None,
        "spent": batch.spent,
        "items": [_item(each) for each in sorted(batch.items, key=lambda it: it.state.index)],
        "changes": view.progress.changes,
    }


def _item(item: ItemReport) -> Data:
    run = item.current
    return {
        "id": item.item.id,
        "task": item.item.task,
        "status": item.state.stage,
        "runIds": item.state.run_ids,
        "reason": item.state.reason,
        "spent": item.spent,
        "failure": item.state.failure,
        "sentBack": item.state.sent_back,
        "review": run and run.review,
        "concerns": run.concerns if run else (),
        "waivers": run.waivers if run else (),
    }


def _need(need: Need) -> Data:
    return {
        "kind": need.kind,
        "name": need.name,
        "heading": need.heading,
        "text": redact(need.text),
        "commands": [step.command for step in need.steps],
    }
