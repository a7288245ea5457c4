"""The project files that a DAG file depends on, whether or not parsing reaches the line that names them."""

import ast
import os
import re
from collections.abc import Iterable, Iterator

from dagqa.source.files import read_bytes
from dagqa.source.python.modules import Importer, absolute_name
from dagqa.source.shelf import Location, Shelf

_EXTENSIONS = r"sql|hql|sh|bash|ya?ml|json|toml|ini|cfg|j2|jinja2?|html|md|txt|csv|py|ipynb"
_QUOTED = re.compile(rf"""\.(?:{_EXTENSIONS}) ?["']""".encode())
_NAME = re.compile(rb"[\w./-]+$")
_CONFIGURATION = (".yml", ".yaml", ".json", ".sql")
_MAX_NAME = 300
_MAX_FILES = 5_000


def dependencies(importer: Importer, file: str, texts: Iterable[str], search: list[str]) -> set[str]:
    """`texts` are values that may name a file, and `search` is where Airflow looks for templates."""
    shelf = importer.shelf
    import_paths = tuple(importer.search)
    found = {path for path in importer.named if os.path.isfile(path)}
    found |= {named for text in texts if (named := find_named(shelf, text, search))}
    modules = [module for module in importer.modules.values() if module and module.location.file]
    pending = [(file, ""), *((module.location.file or "", module.package) for module in modules)]
    pending += [(path, "") for path in found]
    found = set()
    while pending:
        path, package = pending.pop()
        if path in found:
            continue
        found.add(path)
        if path.endswith(".py"):
            pending += shelf.once(_imported, shelf, path, package, import_paths)
        if path.endswith((".py", ".sql", ".j2", ".yml", ".yaml")):
            names = shelf.once(_quoted_names, shelf, path)
            folders = [os.path.dirname(path), *search]
            pending += [(named, "") for name in names for named in _find_anywhere(shelf, name, folders)]
    if any(name.startswith(("dagfactory", "gusty")) for name in importer.foreign):
        found |= {
            path for paths in shelf.once(_index, shelf).values() for path in paths if path.endswith(_CONFIGURATION)
        }
    return found - {file}


def find_named(shelf: Shelf, text: str, folders: list[str]) -> str | None:
    name = text.strip()
    if len(name) > _MAX_NAME or "." not in name[-7:] or "\n" in name:
        return None
    candidates = (shelf.on_disk(os.path.join(folder, name)) for folder in (*folders, ""))
    return next((path for path in candidates if path and os.path.isfile(path)), None)


def _find_anywhere(shelf: Shelf, name: str, folders: list[str]) -> list[str]:
    """A name may be joined to a folder in code that is not followed, so any file of that name may be meant."""
    exact = find_named(shelf, name, folders)
    return [exact] if exact else shelf.once(_index, shelf).get(os.path.basename(name), [])


def _index(shelf: Shelf) -> dict[str, list[str]]:
    """The files near the DAGs, by their bare names."""
    index: dict[str, list[str]] = {}
    deployment = shelf.deployment
    pending = [str(deployment.dags), *(str(deployment.home / name) for name in ("include", "plugins", "sql"))]
    for visited, folder in enumerate(pending):
        if visited > _MAX_FILES or len(index) > _MAX_FILES:
            break
        for name, is_folder in shelf.listing(folder).items():
            if not is_folder:
                index.setdefault(name, []).append(os.path.join(folder, name))
            elif not name.startswith((".", "__", "venv")):
                pending.append(os.path.join(folder, name))
    return index


def _quoted_names(shelf: Shelf, path: str) -> set[str]:
    content = shelf.source(path).content if path.endswith(".py") else read_bytes(path) or b""
    stems = ((_NAME.search(content[max(0, end.start() - 120) : end.start()]), end) for end in _QUOTED.finditer(content))
    return {(stem[0] + end[0][:-1]).decode().strip() for stem, end in stems if stem}


def _statements(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    pending: list[ast.AST] = list(block)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield node
        elif not isinstance(node, ast.Expr | ast.Assign):
            for field in ("body", "orelse", "finalbody", "handlers", "cases"):
                pending += getattr(node, field, ())


def _imported(shelf: Shelf, path: str, package: str, search: tuple[str, ...]) -> list[tuple[str, str]]:
    names = set()
    for node in _statements(shelf.source(path).tree.body):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and (module := absolute_name(package, node)):
            names |= {f"{module}.{alias.name}" for alias in node.names}
    found = []
    for name in names:
        steps = name.split(".")
        location: Location | None = shelf.locate_top(steps[0], search)
        for depth, step in enumerate([*steps[1:], ""], 1):
            if location is None:
                break
            if location.file:
                found.append((location.file, ".".join(steps[: depth if location.folders else depth - 1])))
            location = shelf.locate(step, location.folders) if step else None
    return found
