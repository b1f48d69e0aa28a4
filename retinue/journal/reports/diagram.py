"""Where to draw a graph's nodes and edges: in rows from the entry down, with loops at the sides."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from retinue.core.graph.outline import Outline, OutlineEdge, OutlineNode
from retinue.journal.view import View

WIDTH, HEIGHT = 156, 48  # of a node
_COLUMN, _ROW, _SIDE = WIDTH + 36, HEIGHT + 48, 84
_MOST_NODES = 60

Point = tuple[float, float]


@dataclass(frozen=True)
class Box:
    node: OutlineNode
    x: float
    y: float
    visits: int


@dataclass(frozen=True)
class Arrow:
    """An edge with a label has a `number`, which is drawn at `middle` and explained in a list."""

    edge: OutlineEdge
    path: str  # SVG path data
    middle: Point
    number: int | None


@dataclass(frozen=True)
class Diagram:
    width: float
    height: float
    boxes: list[Box]
    arrows: list[Arrow]


def diagram_of(outline: Outline, view: View) -> Diagram | None:
    """None for a graph that is too large to read as a picture."""
    if not 0 < len(outline.nodes) <= _MOST_NODES:
        return None
    edges, rows = _merged(outline), defaultdict[int, list[OutlineNode]](list)
    ranks = _ranks(outline)
    for node in outline.nodes:
        rows[ranks[node.id]].append(node)
    # Only its decision counts for a gate, and not the merge that may run under its name.
    gates = {node.id for node in outline.nodes if node.kind == "gate"}
    reached = (row for row in view.ledger if not row.worker_id and row.outcome == "delivered")
    visits = Counter(row.to for row in reached if row.decision or row.to not in gates)
    visits.update(it.node for it in (view.lead, *view.workers.values()) if it.node not in gates)
    visits.update(gate.gate for gate in view.gates)
    widest = max(map(len, rows.values()))
    boxes = {
        node.id: Box(
            node, _SIDE + (i + (widest - len(row)) / 2) * _COLUMN, 4 + rank * _ROW, visits[node.id]
        )
        for rank, row in rows.items()
        for i, node in enumerate(row)
    }
    arrows, numbered, lanes = [], 0, 0
    for edge in edges:
        source, target = boxes[edge.source], boxes[edge.target]
        path, middle = _route(source, target, boxes.values(), lanes)
        lanes += target.y - source.y not in (0, _ROW)
        numbered += bool(edge.label)
        arrows.append(Arrow(edge, path, middle, numbered if edge.label else None))
    width = 2 * _SIDE + (widest - 1) * _COLUMN + WIDTH
    return Diagram(width, max(rows) * _ROW + HEIGHT + 8, list(boxes.values()), arrows)


def _merged(outline: Outline) -> list[OutlineEdge]:
    """One edge for each pair of nodes."""
    labels = defaultdict[tuple[str, str], list[str]](list)
    for edge in outline.edges:
        labels[edge.source, edge.target].append(edge.label)
    return [
        OutlineEdge(
            source=source,
            target=target,
            label="; or ".join(text or "by default" for text in texts) if any(texts) else "",
        )
        for (source, target), texts in labels.items()
    ]


def _ranks(outline: Outline) -> dict[str, int]:
    """Each node's longest distance from the entry, not counting the edges that close a loop."""
    targets, finished, seen = defaultdict[str, list[str]](list), list[str](), set[str]()
    for edge in outline.edges:
        targets[edge.source].append(edge.target)

    def visit(name: str) -> None:
        if name not in seen:
            seen.add(name)
            for target in targets[name]:
                visit(target)
            finished.append(name)

    for name in (*outline.entry, *(node.id for node in outline.nodes)):
        visit(name)
    ranks = dict.fromkeys(finished, 0)
    for index, name in reversed(list(enumerate(finished))):
        for target in set(targets[name]) & set(finished[:index]):
            ranks[target] = max(ranks[target], ranks[name] + 1)
    return ranks


def _route(source: Box, target: Box, boxes: Iterable[Box], lane: int) -> tuple[str, Point]:
    """An edge's SVG path, and its middle. `lane` keeps apart edges that go around other rows."""
    (x0, y0), (x1, y1) = (source.x, source.y + HEIGHT / 2), (target.x, target.y + HEIGHT / 2)
    if source is target:
        return f"M{x0 + WIDTH} {y0 - 12} c40 -14 40 38 0 24", (x0 + WIDTH + 30, y0)
    if y1 - y0 == _ROW:
        x0, x1, y0, y1 = x0 + WIDTH / 2, x1 + WIDTH / 2, y0 + HEIGHT / 2, y1 - HEIGHT / 2
        y = (y0 + y1) / 2
        return f"M{x0} {y0} C{x0} {y} {x1} {y - 8} {x1} {y1}", ((x0 + x1) / 2, y - 3)
    top, bottom = sorted((source.y, target.y))
    passed, gap = [box.x for box in boxes if top <= box.y <= bottom], 28 + 22 * (lane % 3)
    x = min(passed) - gap  # a loop goes up on the left
    if y1 > y0:  # and an edge that skips a row goes down on the right
        x, x0, x1 = max(passed) + WIDTH + gap, x0 + WIDTH, x1 + WIDTH
    return f"M{x0} {y0} H{x} V{y1} H{x1}", (x, (y0 + y1) / 2)
