"""The templates of a task that were not really rendered, and what is wrong with them as far as their text shows."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from dagqa.checks.shared.airflow import traits
from dagqa.checks.shared.arguments import is_a, strings_in, value_of
from dagqa.checks.shared.jinja import expressions
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, TaskFacts, Template, TemplateError
from dagqa.project import host_path
from dagqa.source.files import read_text
from dagqa.source.versions import DATED_NAMES

_SQL_OPERATOR = re.compile(r"(SQL(ExecuteQuery|Check|ValueCheck)|Postgres|MySql|MsSql|Sqlite|Snowflake)Operator")
_JINJA = re.compile(r"\{[{%#]")
_PARAM = re.compile(r"\{\{\s*params\.(\w+)\s*\}\}")
_PART_OF_TEXT = re.compile(r"\{\{\s*(?:ds|ts)(?:_nodash)?\.([a-z_]+)")
_GUARDED = re.compile(r"\b(default|d|defined|undefined|if)\b")
_JINJA_NAMES = {"loop", "caller", "varargs", "kwargs", "self", "super"}


def templates_as_written(facts: Facts, dag: DagFacts, task: TaskFacts) -> Iterator[Template]:
    for field in task.template_fields or (("sql",) if _SQL_OPERATOR.fullmatch(task.operator) else ()):
        for text in strings_in(task.arguments[field].value) if field in task.arguments else ():
            if "{" in text or _is_file_name(task, field, text):
                yield _examined(facts, dag, task, Template(field, text))


def _is_file_name(task: TaskFacts, field: str, text: str) -> bool:
    """For the commonest operators, whether Airflow takes the text for the name of a template file."""
    if is_a(task, "BashOperator"):
        return text.endswith((".sh", ".bash"))
    return field == "sql" and text.endswith(".sql")


def _examined(facts: Facts, dag: DagFacts, task: TaskFacts, template: Template) -> Template:
    """The template with its error, and with a file's content in place of its name."""
    if "jinja_environment_kwargs" in dag.arguments:
        return template
    if _is_file_name(task, template.field, template.text):
        folders = _search_path(facts, dag)
        found = next((file for folder in folders or () if _is_file(file := folder / template.text.lstrip("/"))), None)
        if not found:
            missing = TemplateError("missing-file", template.text) if folders else None
            return Template(template.field, template.text, error=missing)
        path = found.relative_to(facts.project.root).as_posix() if found.is_relative_to(facts.project.root) else None
        template = Template(template.field, read_text(found), path)
    return Template(template.field, template.text, template.file, _error(facts, dag, task, template.text))


def _is_file(path: Path) -> bool:
    try:
        return ".." not in path.parts and path.is_file()
    except OSError:  # A whole script can be too long for a file's name.
        return False


def _search_path(facts: Facts, dag: DagFacts) -> list[Path] | None:
    """None when the source does not tell it, or a part of it is not in the project."""
    root, deployment = facts.project.root, facts.project.deployment_of(dag.path)
    given = dag.arguments.get("template_searchpath")
    if (given and not given.known) or not dag.path.endswith(".py"):
        return None
    folders = [(root / dag.path).parent]
    for name in strings_in(given.value if given else None):
        folder = deployment.home / name
        if not folder.is_relative_to(root):
            folder = host_path(name, deployment.mounts) or folder
        if not folder.is_relative_to(root) or not folder.is_dir():
            return None
        folders.append(folder.resolve())
    return folders


def _error(facts: Facts, dag: DagFacts, task: TaskFacts, text: str) -> TemplateError | None:
    """In Jinja's own words, so that the rules need not know which witness found it."""
    needed = _needs(text)
    if isinstance(needed, TemplateError):
        return needed
    if not needed or "template_undefined" in dag.arguments or (context := _context(facts, dag)) is None:
        return None
    for name, line in needed.items():
        if name not in context:
            return TemplateError("undefined", f"'{name}' is undefined", line, tuple(sorted(context)))
    code = expressions(text)
    for found in _PART_OF_TEXT.finditer(code) if "{%" not in code else ():
        if not hasattr(str, found[1]):
            return TemplateError("undefined", f"'str object' has no attribute '{found[1]}'")
    if (params := _params(dag, task)) is not None:
        for key in _PARAM.findall(code):
            if key not in params:
                return TemplateError("undefined", f"'dict object' has no attribute '{key}'", None, tuple(params))
    return None


@cache
def _needs(text: str) -> dict[str, int] | TemplateError:
    """The names that the template surely takes from its context, each with its line."""
    if not _JINJA.search(text):
        return {}
    import jinja2
    from jinja2 import nodes

    environment = jinja2.Environment(extensions=["jinja2.ext.do"])
    try:
        tree = environment.parse(text)
    except jinja2.TemplateSyntaxError as error:
        return TemplateError("syntax", error.message or "", error.lineno)
    if any(tree.find_all((nodes.Import, nodes.FromImport, nodes.Extends))) or _GUARDED.search(expressions(text)):
        return {}
    used = list(tree.find_all(nodes.Name))
    own = {name.name for name in used if name.ctx != "load"} | {macro.name for macro in tree.find_all(nodes.Macro)}
    own |= environment.globals.keys() | _JINJA_NAMES
    return {name.name: name.lineno for name in used if name.name not in own}


def _context(facts: Facts, dag: DagFacts) -> set[str] | None:
    macros = dag.arguments.get("user_defined_macros")
    if macros and not macros.known and not isinstance(macros.value, dict):
        return None
    airflow = traits(facts, dag.path)
    known = set(airflow.context)
    if not airflow.asset_runs_have_dates and dag.assets and _only_assets_schedule(dag):
        known -= DATED_NAMES
    return known | set((macros and macros.value) or ())


def _only_assets_schedule(dag: DagFacts) -> bool:
    """A list of Assets does. Any other object may be a timetable that has times as well."""
    return "schedule" in dag.arguments and isinstance(dag.arguments["schedule"].value, list)


def _params(dag: DagFacts, task: TaskFacts) -> set[str] | None:
    """None when some are not known."""
    given = [each["params"] for each in (dag.arguments, dag.default_args, task.arguments) if "params" in each]
    if task.groups or task.mapped or "default_args" in task.arguments or value_of(dag.arguments, "schedule") is None:
        return None
    if not all(isinstance(each.value, dict) for each in given):
        return None
    return {key for each in given for key in each.value}
