"""A graph as a Mermaid flowchart."""

import re

from retinue.core.graph.models.check import CheckField
from retinue.core.graph.models.graph import CommandNode, Edge, Graph, MapEdge, Node, Subgraph
from retinue.core.graph.models.routing import Finish, Route
from retinue.core.graph.outline import route_notes
from retinue.core.records.text import one_line


def flowchart(graph: Graph) -> str:
    chart = _Chart(graph)
    chart.add_nodes(graph)
    for gate in graph.gates:
        chart.lines.append(f"{chart.ids[gate.id]}{{{_label(gate.id, gate.question)}}}")
    chart.lines.append(f"check{{{{{_label(*_check(graph.deliverable.check))}}}}}")
    chart.add_edges(graph, top_level=True)
    return "\n  ".join(["flowchart LR", *chart.lines])


class _Chart:
    def __init__(self, graph: Graph) -> None:
        # Mermaid's own ids are numbered, since a node may be called `end` or `a-->b`.
        names = [node.id for _, node in graph.nodes_by_path()] + [gate.id for gate in graph.gates]
        self.ids = {name: f"n{number}" for number, name in enumerate(names)}
        self.lines: list[str] = []
        self._winners = graph.deliverable.from_

    def add_nodes(self, graph: Subgraph) -> None:
        self.lines += [f"{self.ids[node.id]}[{_label(*_about(node))}]" for node in graph.nodes]

    def add_edges(self, graph: Subgraph, *, top_level: bool) -> None:
        if graph.entry:
            start = self._shape("((", "entry" if top_level else "item", "))")
            self.lines += [f"{start} --> {self.ids[entry.node]}" for entry in graph.entry]
        for edge in graph.edges:
            if isinstance(edge, Edge):
                self._arrow(self.ids[edge.from_], self.ids[edge.to], f"up to {edge.max_traversals}")
            elif isinstance(edge, MapEdge):
                self._add_map(edge)
            else:
                self._add_route(edge, top_level)
            if not graph.entry and (worker := edge.join if isinstance(edge, MapEdge) else edge.to):
                assert isinstance(worker, str)
                if worker in (self._winners or [worker]):
                    self.lines.append(f"{self.ids[worker]} -.-> check")
        if graph.entry and top_level:
            self.lines += [f"{self.ids[name]} -.-> check" for name in graph.last_nodes]

    def _add_route(self, edge: Route, top_level: bool) -> None:
        source = self.ids[edge.sources[0]]
        if len(edge.sources) > 1:
            source = self._shape("((", "join", "))")
            self.lines += [f"{self.ids[member]} --> {source}" for member in edge.sources]
        targets = [self.ids[target] for target in edge.targets]
        targets = targets or [self._shape("([", edge.target_name.replace(":", ": ", 1), "])")]
        self._arrow(source, " & ".join(targets), *route_notes(edge))
        if isinstance(edge.to, Finish) and top_level:
            self.lines.append(f"{targets[0]} -.-> check")

    def _add_map(self, edge: MapEdge) -> None:
        item = self.ids[edge.to] if edge.to else f"x{len(self.lines)}"
        if edge.graph:
            self.lines.append(f"subgraph {item}[{_label('for each item')}]")
            self.add_nodes(edge.graph)
            self.add_edges(edge.graph, top_level=False)
            self.lines.append("end")
        limits = f"up to {edge.max_items}, {edge.concurrency} at once"
        self._arrow(self.ids[edge.from_], item, f"each of {edge.pointer or 'its result'}", limits)
        self._arrow(item, self.ids[edge.join], edge.on_item_failure)

    def _shape(self, opening: str, text: str, closing: str) -> str:
        name = f"x{len(self.lines)}"
        self.lines.append(f"{name}{opening}{_label(text)}{closing}")
        return name

    def _arrow(self, source: str, target: str, *notes: str) -> None:
        label = f"|{_label(*notes)}|" if any(notes) else ""
        self.lines.append(f"{source} -->{label} {target}")


def _about(node: Node | CommandNode) -> list[str]:
    if isinstance(node, CommandNode):
        lines = [f"$ {node.command}"]
    else:
        tools = ", ".join(node.profile.host_tools)
        lines = [
            f"{node.profile.harness}, {node.profile.model.default}",
            tools and f"tools: {tools}",
        ]
    check = " ".join(_check(node.check)) if node.check else ""
    shared = f"sandbox: {node.shared_sandbox}" if node.shared_sandbox else ""
    return [node.id, *lines, "read-only" if node.read_only else "", shared, check]


def _check(check: CheckField) -> tuple[str, str]:
    kind, what = ("function", "") if callable(check) else next(iter(check.model_dump().items()))
    return f"check: {kind}", what if isinstance(what, str) else ""


def _label(*lines: str) -> str:
    """Whatever could mean something to Mermaid, Markdown or HTML becomes an entity code."""
    texts = (one_line(line, 100) for line in lines if line)
    coded = (re.sub(r"[^\w ,/=-]|_", lambda found: f"#{ord(found[0])};", text) for text in texts)
    return f'"{"<br>".join(coded)}"'
