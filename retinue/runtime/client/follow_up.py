"""Starting a run from the patch and the conversations of one that has ended."""

import structlog

from retinue.core.errors import BadInput
from retinue.core.graph.models.graph import Graph
from retinue.core.payloads.origin import EarlierCommit, FollowUp, RunOrigin
from retinue.core.payloads.workspace import Base
from retinue.core.records.ids import run_of
from retinue.core.records.outcome import NoWinner, Winner
from retinue.core.records.text import cut
from retinue.journal.commits import MAX_SECTION, message_for_worker, whole_task
from retinue.journal.origin import conversations_of, passed_the_check, patch_of
from retinue.journal.view import View
from retinue.runtime.client import run_handle
from retinue.runtime.client.connection import Temporal
from retinue.storage.blobs.store import BlobStore

log = structlog.get_logger()


async def read_origin(source: str, temporal: Temporal, blobs: BlobStore) -> tuple[Graph, RunOrigin]:
    """The graph of the run that `source` names as RUN[:WORKER], and what a follow-up keeps."""
    run = await run_handle.find_run(run_of(source), temporal, blobs)
    view = View(run.id, await run.journal())
    if not view.ended:
        raise BadInput(f'the run "{run.id}" has not ended; wait for it, or cancel it')
    worker_id, patch = patch_of(view, None if source == run.id else source)
    graph, earlier = await run_handle.input_of(run.id, temporal)
    worker = view.workers.get(worker_id)
    settled = worker.settled if worker else None
    result = view.outcome.result if view.outcome else None
    accepted = worker is not None and passed_the_check(view, worker)
    if isinstance(result, Winner) and patch == result.out.patch and not accepted:
        accepted = patch is not None or worker_id == result.worker_id
    commits = earlier.follows.commits if earlier.follows else ()
    if accepted and patch:
        author = result.worker_id if view.is_flow and isinstance(result, Winner) else worker_id
        message = await blobs.put(message_for_worker(view, author).encode())
        commits += (EarlierCommit(patch=patch, message=message),)
    # A worker that a reviewer rejected has no reason of its own.
    lost = cut(result.detail, MAX_SECTION) if isinstance(result, NoWinner) else None
    follows = FollowUp(
        worker_id=worker_id,
        task=cut(whole_task(view, worker_id), MAX_SECTION),
        accepted=accepted,
        reason=None if accepted or not settled else settled.reason or lost,
        commits=commits,
    )
    return graph, RunOrigin(
        base=view.pinned,
        patch=patch or earlier.patch,  # a worker that failed early has none of its own
        inherited=patch if accepted else earlier.inherited,
        conversations=conversations_of(view, worker),
        checks=earlier.checks,
        follows=follows,
    )


async def origin_for(
    graph: Graph, source: str | None, temporal: Temporal, blobs: BlobStore
) -> RunOrigin | None:
    """The origin of a new run of `graph`, if it follows up on a `source`."""
    if source is None:
        return None
    earlier, origin = await read_origin(source, temporal, blobs)
    before, now = (each.workspace.repo if each.workspace else None for each in (earlier, graph))
    if before != now:
        raise BadInput(
            f'the run "{run_of(source)}" worked on {before or "no repository"}, and this graph on '
            f"{now or 'none'}. A follow-up keeps the earlier run's base, so give it the same one"
        )
    harnesses = {node.id: node.profile.harness for node in graph.agents.values()}
    conversations = {
        node: saved
        for node, saved in origin.conversations.items()
        if harnesses.get(node) == saved.harness
    }
    if origin.conversations and not conversations:
        had = ", ".join(f"{node} on {it.harness}" for node, it in origin.conversations.items())
        log.warning(
            "the follow-up starts new conversations: no node has an earlier one's id and harness",
            earlier=had,
        )
    base = _base_for(graph, earlier, origin.base)
    return origin.model_copy(update={"conversations": conversations, "base": base})


async def require_same_source(run_id: str, source: str | None, temporal: Temporal) -> None:
    """For an id that is used again. A follow-up may be resumed without naming its source."""
    if source is None:
        return
    follows = (await run_handle.input_of(run_id, temporal))[1].follows
    if not follows or source not in (follows.worker_id, run_of(follows.worker_id)):
        began = f"as a follow-up of {follows.worker_id}" if follows else "as no follow-up"
        raise BadInput(f'the run "{run_id}" began {began}; give this follow-up a new id')


def _base_for(graph: Graph, earlier: Graph, base: Base | None) -> Base | None:
    """The digest of one install's inputs must not name another install's snapshot."""
    before, now = (each.workspace.install if each.workspace else None for each in (earlier, graph))
    return base if base is None or before == now else base.model_copy(update={"inputs": None})
