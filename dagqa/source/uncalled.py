"""Code that would build a DAG, and that parsing never runs."""

import ast
from collections.abc import Iterator

from dagqa.facts.source import UncalledDag
from dagqa.findings import Place
from dagqa.source.authoring.workshop import Workshop
from dagqa.source.python.modules import Module
from dagqa.source.python.objects import Function


def uncalled(workshop: Workshop, module: Module, tree: ast.Module) -> Iterator[UncalledDag]:
    for factory in workshop.factories:
        function = factory.function
        if not factory.used and isinstance(function, Function) and function.closure.module is module:
            yield UncalledDag(function.name, Place(module.path, function.node.lineno), function.first_line)
    if not workshop.dags and not workshop.factories:
        yield from _builders(module.path, tree)


def _builders(path: str, tree: ast.Module) -> Iterator[UncalledDag]:
    """A function with parameters is taken for a helper that is on offer to other files."""
    parsed = [node for node in tree.body if not _is_main_block(node)]
    used = {name.id for node in parsed for name in ast.walk(node) if isinstance(name, ast.Name)}
    for node in tree.body if "DAG" in used or len(parsed) < len(tree.body) else ():
        calls = (call for call in ast.walk(node) if isinstance(call, ast.Call))
        made = next((call for call in calls if getattr(call.func, "id", "") == "DAG"), None)
        if made and _is_main_block(node):
            yield UncalledDag("", Place(path, made.lineno), node.lineno, decorated=False)
        elif made and isinstance(node, ast.FunctionDef) and node.name not in used:
            may_be_called_elsewhere = node.decorator_list or ast.unparse(node.args) or node.name.startswith("test")
            if not may_be_called_elsewhere:
                yield UncalledDag(node.name, Place(path, node.lineno), node.lineno, decorated=False)


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
