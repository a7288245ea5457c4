"""Finds paths and loops in a directed graph, in time linear in its size and without recursion."""

from collections import defaultdict, deque
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def successors(edges: Iterable[tuple[Node, Node]]) -> dict[Node, list[Node]]:
    graph: defaultdict[Node, list[Node]] = defaultdict(list)
    for start, end in edges:
        graph[start].append(end)
    return dict(graph)


def reachable(graph: Mapping[Node, list[Node]], starts: Iterable[Node], beyond: Container[Node] = ()) -> set[Node]:
    """Return the starts and all that follows from them, without passing through `beyond`."""
    found, waiting = set(), list(starts)
    while waiting:
        if (node := waiting.pop()) not in found and node not in beyond:
            found.add(node)
            waiting += graph.get(node, ())
    return found


def cyclic_components(edges: Iterable[tuple[Node, Node]]) -> Iterator[set[Node]]:
    """Yield the strongly connected components that hold a loop (Kosaraju's algorithm)."""
    pairs = dict.fromkeys(edges)
    forward, backward = successors(pairs), successors((end, start) for start, end in pairs)
    placed: set[Node] = set()
    for node in reversed(_finishing_order(forward)):
        if node not in placed:
            component = reachable(backward, [node], placed)
            placed |= component
            if len(component) > 1 or (node, node) in pairs:
                yield component


def loops(edges: Iterable[tuple[Node, Node]]) -> Iterator[list[tuple[Node, Node]]]:
    """Yield the edges of one loop for each cyclic component: the shortest through its earliest node."""
    pairs = list(edges)
    graph = successors(pairs)
    order = {node: position for position, node in enumerate(graph)}
    for component in cyclic_components(pairs):
        yield _shortest_loop(graph, min(component, key=order.__getitem__), component)


def _finishing_order(graph: Mapping[Node, list[Node]]) -> list[Node]:
    finished, seen = [], set()
    stack = [(node, False) for node in graph]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            finished.append(node)
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((following, False) for following in graph.get(node, ()))]
    return finished


def _shortest_loop(graph: Mapping[Node, list[Node]], start: Node, within: set[Node]) -> list[tuple[Node, Node]]:
    came_from: dict[Node, Node] = {}
    waiting = deque([start])
    while start not in came_from:
        node = waiting.popleft()
        for following in graph[node]:
            if following in within and following not in came_from:
                came_from[following] = node
                waiting.append(following)
    path = [(came_from[start], start)]
    while path[-1][0] != start:
        path.append((came_from[path[-1][0]], path[-1][0]))
    return path[::-1]
