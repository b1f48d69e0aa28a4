"""The ceiling of a flow's node: `perWorker`, within the budgets of the map items that it is in."""

from retinue.core.budget.account import KEYS, Amounts, caps_of, free_of
from retinue.core.graph.models.budget import Limits
from retinue.core.payloads.flow import FlowScope, Visit
from retinue.workflows.flow.steps import Flow

ItemBudgets = list[tuple[FlowScope, Limits]]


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


def _left(scope: FlowScope, limits: Limits) -> Amounts:
    return free_of(caps_of(limits), scope.spent, scope.reserved.values())
