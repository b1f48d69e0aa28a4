"""How much of the pool a node of a flow may spend.

A flow has no lead to keep a reserve for. So by default the nodes that start together divide all
that is free, and a node that runs alone may spend the whole pool.
"""

from retinue.core.budget.account import KEYS, Amounts, amount_of, caps_of
from retinue.core.budget.pool import Pool
from retinue.core.graph.models.budget import Limits
from retinue.core.payloads.flow import Scope, Visit
from retinue.workflows.flow.steps import Flow

ItemBudgets = list[tuple[Scope, Limits]]


def share_for(pool: Pool, ceiling: Amounts, starting: int) -> Amounts | None:
    """The next worker's share, or None if it should wait for a running worker to end.

    `ceiling` holds the limits that the graph states. `starting` counts the workers that are ready.
    """
    share, running = dict(ceiling), len(pool.reserved)
    if pool.budget.max_parallel:
        starting = max(min(starting, pool.budget.max_parallel - running), 1)
    for channel, free in pool.free().items():
        held = [each[channel] for each in pool.reserved.values() if each[channel]]
        fair = ceiling.get(channel) or (free + sum(held)) // (starting + len(held))
        share[channel] = min(ceiling[channel], free) if channel in ceiling else free // starting
        if held and share[channel] * 2 < fair:
            return None
    return share


def item_budgets(flow: Flow, visit: Visit) -> ItemBudgets:
    """The items that the visit is part of, innermost first, whose map has an `itemBudget`."""
    found, scope = [], flow.state.scopes[visit.scope]
    while scope.map_edge and scope.map_visit:
        if limits := flow.map_edges[scope.map_edge].item_budget:
            found.append((scope, limits))
        scope = flow.state.scopes[flow.state.maps[scope.map_visit].scope]
    return found


def ceiling_for(per_worker: Limits, items: ItemBudgets) -> Amounts:
    """Parallel nodes of one item divide what is left of its budget."""
    ceiling = caps_of(per_worker)
    for scope, limits in items:
        for channel, left in _left(scope, limits).items():
            share = max(left // max(sum(not v.started for v in scope.visits.values()), 1), 1)
            ceiling[channel] = min(share, ceiling.get(channel, share))
    return ceiling


def spent_item_budget(items: ItemBudgets, *, uses_model: bool) -> str | None:
    for scope, limits in items:
        started = scope.spent.iterations + len(scope.reserved)
        if limits.max_iterations and started >= limits.max_iterations:
            return "the budget is spent (itemBudget.maxIterations)"
        for channel, left in _left(scope, limits).items():
            if uses_model and left <= 0:
                return f"the budget is spent (itemBudget.{KEYS[channel]})"
    return None


def _left(scope: Scope, limits: Limits) -> Amounts:
    return {
        channel: cap
        - amount_of(scope.spent, channel)
        - sum(share.get(channel, 0) for share in scope.reserved.values())
        for channel, cap in caps_of(limits).items()
    }
