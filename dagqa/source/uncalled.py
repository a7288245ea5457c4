"""Code that would build a DAG, and that parsing never runs."""

import ast
from collections.abc import Iterator

from dagqa.facts.source import UncalledDag
from dagqa.findings import Place
from dagqa.source.authoring.builder import Builder
from dagqa.source.python.functions import Function
from dagqa.source.python.modules import Module


def uncalled(builder: Builder, module: Module, tree: ast.Module) -> Iterator[UncalledDag]:
    for factory in builder.factories:
        function = factory.function
        if not factory.used and isinstance(function, Function) and function.closure.module is module:
            yield UncalledDag(
                "dag-function", function.name, Place(module.path, function.node.lineno), function.first_line
            )
    if not builder.dags and not builder.factories:
        yield from _builders(module.path, tree)


def _builders(path: str, tree: ast.Module) -> Iterator[UncalledDag]:
    """A function with parameters is taken for a helper that is on offer to other files."""
    parsed = [node for node in tree.body if not _is_main_block(node)]
    used = {name.id for node in parsed for name in ast.walk(node) if isinstance(name, ast.Name)}
    if "DAG" not in used and len(parsed) == len(tree.body):
        return
    for node in tree.body:
        calls = (call for call in ast.walk(node) if isinstance(call, ast.Call))
        made = next((call for call in calls if getattr(call.func, "id", "") == "DAG"), None)
        if made and _is_main_block(node):
            yield UncalledDag("main-block", "", Place(path, made.lineno), node.lineno)
        elif made and isinstance(node, ast.FunctionDef) and node.name not in used:
            may_be_called_elsewhere = node.decorator_list or ast.unparse(node.args) or node.name.startswith("test")
            if not may_be_called_elsewhere:
                yield UncalledDag("plain-function", node.name, Place(path, node.lineno), node.lineno)


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
