"""Narrows the place of a call or statement to one of its lines."""

import ast
from functools import lru_cache
from pathlib import Path

from dagqa.findings import Place
from dagqa.source.files import parse, read_bytes


def keyword_line(root: Path, place: Place, keyword: str) -> Place:
    """Return the line of a keyword argument, or of a dict's key, in the call or statement at `place`."""
    for node in _nodes_at(root, place):
        for inner in ast.walk(node):
            if isinstance(inner, ast.keyword) and inner.arg == keyword:
                return Place(place.path, inner.lineno)
            for key in inner.keys if isinstance(inner, ast.Dict) else ():
                if isinstance(key, ast.Constant) and key.value == keyword:
                    return Place(place.path, key.lineno)
    return place


def text_line(root: Path, place: Place, text: str) -> Place:
    """Return the first line that holds `text` in the call or statement at `place`."""
    lines = _read(root, place.path)[0].splitlines()
    for node in _nodes_at(root, place):
        for number in range(node.lineno, (node.end_lineno or node.lineno) + 1):
            if text.encode() in lines[number - 1]:
                return Place(place.path, number)
    return place


def _nodes_at(root: Path, place: Place) -> list[ast.expr | ast.stmt]:
    """Return the calls that start on the line, then the calls and simple statements around it, innermost first."""
    found: list[ast.expr | ast.stmt] = []
    pending: list[ast.AST] = [_read(root, place.path)[1]]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.lineno == place.line:
            found += node.decorator_list
        if isinstance(node, ast.expr | ast.stmt):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
            if not first <= place.line <= (node.end_lineno or first):
                continue
            if isinstance(node, ast.Call | ast.Assign | ast.AnnAssign | ast.Expr | ast.Return):
                found.append(node)
        pending += ast.iter_child_nodes(node)
    starting = [node for node in found if node.lineno == place.line]
    return starting or sorted(found, key=lambda node: -node.lineno)


def _read(root: Path, path: str) -> tuple[bytes, ast.Module]:
    content = read_bytes(str(root / path)) or b""
    return content, _tree(content)


@lru_cache(maxsize=16)
def _tree(content: bytes) -> ast.Module:
    try:
        return parse(content)
    except SyntaxError:
        return ast.Module([], [])
