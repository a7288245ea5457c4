"""Lays a DAG's tasks out in columns, from left to right."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from dagqa.findings import Finding
from dagqa.results import DagResult

MOST_TASKS = 60
HEIGHT = 28
_ROW = 42
_GAP = 40
_MARGIN = 6
_LETTER = 7.3
_LONGEST_LABEL = 30
_SIDE = 20
_LANE = 6
_MOST_LANES = 8

Edge = tuple[str, str]


@dataclass
class Node:
    task_id: str
    x: int
    y: int
    width: int
    mark: str

    @property
    def label(self) -> str:
        return _label(self.task_id)


@dataclass
class Link:
    path: str
    on_loop: bool


@dataclass
class Graph:
    nodes: list[Node]
    links: list[Link]
    width: int
    height: int
    left_out: int


def draw(dag: DagResult, findings: Sequence[Finding]) -> Graph | None:
    if not dag.tasks:
        return None
    marks = dict.fromkeys(dag.stubbed, "stubbed")
    for finding in sorted(findings, key=lambda finding: finding.severity == "error"):
        marks |= {task: finding.severity for task in (finding.task_id, *finding.tasks) if task}
    loops = [set(finding.tasks) for finding in findings if finding.check == "cycles"]
    tasks = _worth_showing(dag, [task for task in dag.tasks if marks.get(task, "stubbed") != "stubbed"])
    edges = [(up, down) for up, down in dag.edges if up in tasks and down in tasks]
    columns = _columns(list(tasks), edges)
    tallest = max(map(len, columns))
    nodes: dict[str, Node] = {}
    x = _SIDE
    for column in columns:
        width = round(max(len(_label(task)) for task in column) * _LETTER) + 22
        top = _MARGIN + (tallest - len(column)) * _ROW // 2
        nodes |= {task: Node(task, x, top + row * _ROW, width, marks.get(task, "")) for row, task in enumerate(column)}
        x += width + _GAP
    floor = _MARGIN + (tallest - 1) * _ROW + HEIGHT
    detours = [(up, down) for up, down in edges if not _is_clear(nodes[up], nodes[down], nodes.values())]
    lanes = {edge: floor + _LANE * (2 + number % _MOST_LANES) for number, edge in enumerate(detours)}
    links = [
        Link(_path(nodes[up], nodes[down], lanes.get((up, down))), any(loop >= {up, down} for loop in loops))
        for up, down in edges
    ]
    links.sort(key=lambda link: link.on_loop)
    height = max(lanes.values(), default=floor) + _MARGIN
    return Graph(list(nodes.values()), links, x - _GAP + _SIDE, height, len(dag.tasks) - len(tasks))


def _label(task_id: str) -> str:
    return task_id if len(task_id) <= _LONGEST_LABEL else f"…{task_id[1 - _LONGEST_LABEL :]}"


def _worth_showing(dag: DagResult, faulty: list[str]) -> dict[str, None]:
    """Of a DAG too large to read, the faulty tasks and those nearest to them."""
    if len(dag.tasks) <= MOST_TASKS:
        return dict.fromkeys(dag.tasks)
    neighbours = defaultdict(list)
    for up, down in dag.edges:
        neighbours[up].append(down)
        neighbours[down].append(up)
    order = faulty[:MOST_TASKS]
    for task in order:
        order += [other for other in dict.fromkeys(neighbours[task][: 2 * MOST_TASKS]) if other not in order]
        del order[MOST_TASKS:]
    chosen = set(order or dag.tasks[:MOST_TASKS])
    return dict.fromkeys(task for task in dag.tasks if task in chosen)


def _columns(tasks: list[str], edges: list[Edge]) -> list[list[str]]:
    upstream, downstream = defaultdict(list), defaultdict(list)
    for up, down in edges:
        upstream[down].append(up)
        downstream[up].append(down)
    finished: list[str] = []
    visited: set[str] = set()

    def visit(task: str) -> None:
        if task not in visited:
            visited.add(task)
            for other in downstream[task]:
                visit(other)
            finished.append(task)

    for task in sorted(tasks, key=lambda task: bool(upstream[task])):
        visit(task)
    # In this order only the edges that close a loop point backwards, and they are left out of the ranks.
    ranks: dict[str, int] = {}
    for task in reversed(finished):
        ranks[task] = max((ranks[up] + 1 for up in upstream[task] if up in ranks), default=0)
    columns = [[task for task in tasks if ranks[task] == rank] for rank in range(max(ranks.values()) + 1)]
    rows: dict[str, float] = {}
    for column in columns:
        column.sort(key=lambda task: fmean([rows[up] for up in upstream[task] if up in rows] or [0]))
        rows |= {task: row - len(column) / 2 for row, task in enumerate(column)}
    return columns


def _is_clear(up: Node, down: Node, nodes: Iterable[Node]) -> bool:
    """Whether a direct edge would go forwards and pass behind no task."""
    top, bottom = sorted((up.y, down.y))
    in_the_way = (up.x < node.x < down.x and top - HEIGHT < node.y < bottom + HEIGHT for node in nodes)
    return up.x < down.x and not any(in_the_way)


def _path(up: Node, down: Node, lane: int | None) -> str:
    """Direct, or through the gaps between columns to a lane below all the tasks."""
    x1, y1, x2, y2 = up.x + up.width, up.y + HEIGHT // 2, down.x - 1, down.y + HEIGHT // 2
    if lane is None:
        middle = (x1 + x2) // 2
        return f"M{x1} {y1}C{middle} {y1} {middle} {y2} {x2} {y2}"
    turn = 6 if x2 > x1 else -6
    down_to_lane = f"M{x1} {y1}h4q6 0 6 6V{lane - 6}q0 6 {turn} 6"
    return f"{down_to_lane}H{x2 - 16 - turn}q{turn} 0 {turn} -6V{y2 + 6}q0 -6 6 -6H{x2}"
