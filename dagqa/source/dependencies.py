"""Finds the project files that a DAG file depends on, whether or not parsing reaches the line that names them."""

import ast
import os
import re
from collections.abc import Iterable, Iterator

from dagqa.source.codebase import Codebase, Location
from dagqa.source.files import read_bytes
from dagqa.source.python.machine import Imports
from dagqa.source.python.modules import absolute_name

_EXTENSIONS = r"sql|hql|sh|bash|ya?ml|json|toml|ini|cfg|j2|jinja2?|html|md|txt|csv|py|ipynb"
_QUOTED = re.compile(rf"""\.(?:{_EXTENSIONS}) ?["']""".encode())
_NAME = re.compile(rb"[\w./-]+$")
_CONFIGURATION = (".yml", ".yaml", ".json", ".sql")
_MAX_NAME = 300
_MAX_FILES = 5_000


def dependencies(codebase: Codebase, imports: Imports, file: str, texts: Iterable[str], search: list[str]) -> set[str]:
    """Return the files that `file` needs. `texts` may name files, and `search` is where templates are looked for."""
    import_paths = tuple(imports.search)
    named = [path for path in imports.named if os.path.isfile(path)]
    named += [path for text in texts if (path := find_named(codebase, text, search))]
    modules = [module for module in imports.modules.values() if module.location.file]
    pending = [(file, ""), *((module.location.file or "", module.package) for module in modules)]
    pending += [(path, "") for path in named]
    found = set()
    while pending:
        path, package = pending.pop()
        if path in found:
            continue
        found.add(path)
        if path.endswith(".py"):
            pending += codebase.once(_imported, codebase, path, package, import_paths)
        if path.endswith((".py", ".sql", ".j2", ".yml", ".yaml")):
            names = codebase.once(_quoted_names, codebase, path)
            folders = [os.path.dirname(path), *search]
            pending += [(each, "") for name in names for each in _find_anywhere(codebase, name, folders)]
    if any(name.startswith(("dagfactory", "gusty")) for name in imports.foreign):
        found |= {
            path
            for paths in codebase.once(_index, codebase).values()
            for path in paths
            if path.endswith(_CONFIGURATION)
        }
    return found - {file}


def has_extension(text: str) -> bool:
    return "." in text[-7:]


def find_named(codebase: Codebase, text: str, folders: list[str]) -> str | None:
    name = text.strip()
    if len(name) > _MAX_NAME or not has_extension(name) or "\n" in name:
        return None
    candidates = (codebase.on_disk(os.path.join(folder, name)) for folder in (*folders, ""))
    return next((path for path in candidates if path and os.path.isfile(path)), None)


def _find_anywhere(codebase: Codebase, name: str, folders: list[str]) -> list[str]:
    """Find the named file, or else every file of that name, since unseen code may join it to any folder."""
    exact = find_named(codebase, name, folders)
    return [exact] if exact else codebase.once(_index, codebase).get(os.path.basename(name), [])


def _index(codebase: Codebase) -> dict[str, list[str]]:
    """Return the files near the DAGs, by their bare names."""
    index: dict[str, list[str]] = {}
    deployment = codebase.deployment
    pending = [str(deployment.dags), *(str(deployment.home / name) for name in ("include", "plugins", "sql"))]
    for visited, folder in enumerate(pending):
        if visited > _MAX_FILES or len(index) > _MAX_FILES:
            break
        for name, is_folder in codebase.listing(folder).items():
            if not is_folder:
                index.setdefault(name, []).append(os.path.join(folder, name))
            elif not name.startswith((".", "__", "venv")):
                pending.append(os.path.join(folder, name))
    return index


def _quoted_names(codebase: Codebase, path: str) -> set[str]:
    content = codebase.source(path).content if path.endswith(".py") else read_bytes(path) or b""
    stems = ((_NAME.search(content[max(0, end.start() - 120) : end.start()]), end) for end in _QUOTED.finditer(content))
    return {(stem[0] + end[0][:-1]).decode().strip() for stem, end in stems if stem}


def _import_statements(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    pending: list[ast.AST] = list(block)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield node
        elif not isinstance(node, ast.Expr | ast.Assign):
            for field in ("body", "orelse", "finalbody", "handlers", "cases"):
                pending += getattr(node, field, ())


def _imported(codebase: Codebase, path: str, package: str, search: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return the project's files that a module imports anywhere, each with its package."""
    names = set()
    for node in _import_statements(codebase.source(path).tree.body):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and (module := absolute_name(package, node)):
            names |= {f"{module}.{alias.name}" for alias in node.names}
    found = []
    for name in names:
        steps = name.split(".")
        location: Location | None = codebase.locate_top(steps[0], search)
        for depth, step in enumerate([*steps[1:], ""], 1):
            if location is None:
                break
            if location.file:
                found.append((location.file, ".".join(steps[: depth if location.folders else depth - 1])))
            location = codebase.locate(step, location.folders) if step else None
    return found
