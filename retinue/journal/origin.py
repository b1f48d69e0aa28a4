"""What a later run takes over from a finished one."""

from retinue.core.errors import BadInput
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.agent import SavedConversation
from retinue.core.payloads.origin import Unreviewed
from retinue.core.records.outcome import Winner
from retinue.core.records.record import BlobRef
from retinue.journal.view import Agent, View


def patch_of(view: View, name: str | None) -> tuple[str, BlobRef | None]:
    """The id and the patch of the worker with this name, or else of the winner."""
    if name is not None:
        worker = view.agent(name)
        if worker.settled is None or worker.worker_id not in view.workers:
            raise BadInput(f"{worker.worker_id} is not a worker that has ended, so it has no patch")
        return worker.worker_id, worker.settled.patch
    if view.outcome and isinstance(view.outcome.result, Winner):
        return view.outcome.result.worker_id, view.outcome.result.out.patch
    having = [it.worker_id for it in view.workers.values() if it.settled and it.settled.patch]
    fix = f"give --from one of: {', '.join(having[-20:])}" if having else "no worker left a patch"
    raise BadInput(f'the run "{view.run_id}" has no winner; {fix}')


def passed_the_check(view: View, worker: Agent) -> bool:
    """Whether a worker is valid by the deliverable's check. A flow's or a map's has its own."""
    return bool(worker.settled and worker.settled.valid and not (view.is_flow or worker.row))


def conversations_of(view: View, worker: Agent | None) -> dict[str, SavedConversation]:
    """Each node's last conversation. For the node of `worker`, or the winner, it is that one's."""
    result = view.outcome.result if view.outcome else None
    if worker is None and isinstance(result, Winner):
        worker = view.workers.get(result.worker_id)
    return {
        each.node: each.settled.conversation
        for each in (*view.workers.values(), *filter(None, [worker]))
        if each.settled and each.settled.conversation
    }


def unreviewed_in(view: View, graph: Graph) -> Unreviewed | None:
    """For a run that ended between its coder's check and a review, as when the reviewer failed."""
    result = view.outcome.result if view.outcome else None
    replies = [(it.node, end) for it in view.workers.values() if (end := it.settled) and end.output]
    if isinstance(result, Winner) or not replies or len(graph.entry) != 1:
        return None
    if result and result.failure and result.failure.kind == "review":  # an earlier review stood
        return None
    (node, last), author = replies[-1], graph.any_node(graph.entry[0].node)
    if not (node == author.id and last.valid and last.output and graph.is_reviewed(author)):
        return None
    return Unreviewed(node=node, report=last.output.content)
