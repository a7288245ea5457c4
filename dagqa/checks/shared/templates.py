"""Collects each task's templates: as a real parse rendered them, or else as written, with the errors that shows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from dagqa.checks.shared.airflow import traits
from dagqa.checks.shared.places import at_argument, at_text, extended
from dagqa.checks.shared.tasks import is_a, strings_in, tasks_of, value_of
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, TaskFacts, Template, TemplateError
from dagqa.findings import Fault, Place, Severity
from dagqa.project import host_path
from dagqa.source.files import read_text
from dagqa.source.versions import DATED_NAMES
from dagqa.templates import Reference, environment, has_tags, references

_SQL_OPERATOR = re.compile(r"(SQL(ExecuteQuery|Check|ValueCheck)|Postgres|MySql|MsSql|Sqlite|Snowflake)Operator")
_TEXT_NAMES = ("ds", "ds_nodash", "ts", "ts_nodash")
_GUARDS = {"default", "d", "defined", "undefined", "if"}
_JINJA_NAMES = {"loop", "caller", "varargs", "kwargs", "self", "super"}


@dataclass(frozen=True)
class TaskTemplate:
    """A template, with the task that it belongs to."""

    facts: Facts
    dag: DagFacts
    task: TaskFacts
    template: Template

    def uses(self, word: str) -> list[Reference]:
        """Return the references that have `word` in their path."""
        text = self.template.text
        return [found for found in references(text) if word in found.path] if word in text else []

    def variables(self) -> list[Reference]:
        """Return the lookups of a Variable that have no default. The third step of each path is the key."""
        found = (each for each in self.uses("var") if each.path[:2] in (("var", "value"), ("var", "json")))
        return [each for each in found if each.path[2:3] not in ((), ("get",))]

    def printed_variables(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Yield each expression that is only a Variable's value, with the key and the fields taken from it."""
        for found in (each for each in self.uses("var") if each.path[:2] in (("var", "value"), ("var", "json"))):
            key = (found.arguments() or {}).get(0) if found.path[2:] == ("get",) else None
            if found.is_alone and found.path[2:]:
                yield found.part.text, found.path[2:]
            elif isinstance(key, str) and found.part.tokens[0].text == "var" and found.following[-1].text == ")":
                yield found.part.text, (key,)

    def parts_of_text(self) -> list[Reference]:
        """Return each `var.value.KEY.part`, where the part is not a method of text."""
        found = (each for each in self.variables() if each.path[1] == "value" and each.path[3:])
        return [each for each in found if not hasattr(str, each.path[3]) or each.spellings[3].endswith("]")]

    def missing_accessors(self) -> list[Reference]:
        """Return each `var.KEY`, unless the template has a `var` of its own."""
        found = [each for each in self.uses("var") if each.path[0] == "var"]
        if any(each.part.kind == "statement" and not each.path[1:] for each in found):
            return []
        return [each for each in found if each.path[1:2] not in ((), ("value",), ("json",), ("get",))]

    def fault(self, part: str, message: str, fix: str, severity: Severity | None = None) -> Fault:
        """Return a fault at the line that holds `part` of the template."""
        template, named = self.template, at_argument(self.facts, self.task, self.template.field)
        if template.file:
            line = template.text.count("\n", 0, max(template.text.find(part), 0)) + 1
            at = extended(named, Place(template.file, line))
        else:
            at = at_text(self.facts, self.task, template.field, part.partition("\n")[0])
        return Fault(at, message, fix, named[-1:], dag_id=self.dag.dag_id, task_id=self.task.task_id, severity=severity)


@lru_cache(maxsize=1)  # Some fifteen rules ask in turn.
def templates_of(facts: Facts) -> list[TaskTemplate]:
    return [
        TaskTemplate(facts, dag, task, template)
        for dag, task in tasks_of(facts)
        for template in (templates_as_written(facts, dag, task) if task.templates is None else task.templates)
    ]


def templates_as_written(facts: Facts, dag: DagFacts, task: TaskFacts) -> Iterator[Template]:
    for field in task.template_fields or (("sql",) if _SQL_OPERATOR.fullmatch(task.operator) else ()):
        for text in strings_in(task.arguments[field].value) if field in task.arguments else ():
            if "{" in text or _is_file_name(task, field, text):
                yield _examined(facts, dag, task, Template(field, text))


def _is_file_name(task: TaskFacts, field: str, text: str) -> bool:
    """Tell, for the commonest operators, whether Airflow takes the text for the name of a template file."""
    if is_a(task, "BashOperator"):
        return text.endswith((".sh", ".bash"))
    return field == "sql" and text.endswith(".sql")


def _examined(facts: Facts, dag: DagFacts, task: TaskFacts, template: Template) -> Template:
    """Return the template with its error, and with a file's content in place of its name."""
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
    """Return the folders of template files, or None when one is not known or not in the project."""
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
    """Return the error that rendering would raise, in Jinja's own words, as a real parse reports it."""
    needed = _needs(text)
    if isinstance(needed, TemplateError):
        return needed
    if not needed or "template_undefined" in dag.arguments or (context := _context(facts, dag)) is None:
        return None
    for name, line in needed.items():
        if name not in context:
            return TemplateError("undefined", f"'{name}' is undefined", line, tuple(sorted(context)))
    used, params = references(text), _params(dag, task)
    for found in used if all(each.part.kind == "expression" for each in used) else ():
        if found.path[0] in _TEXT_NAMES and found.path[1:] and not hasattr(str, found.path[1]):
            return TemplateError("undefined", f"'str object' has no attribute '{found.path[1]}'")
    plain = (found for found in used if found.is_alone and not found.spellings[-1].endswith(")"))
    for key in (found.path[1] for found in plain if found.path[:-1] == ("params",)):
        if params is not None and key not in params:
            return TemplateError("undefined", f"'dict object' has no attribute '{key}'", None, tuple(params))
    return None


@cache
def _needs(text: str, surely: bool = True) -> dict[str, int] | TemplateError:
    """Return the names that the template takes from its context, `surely` or on some path, each with its line."""
    if not has_tags(text):
        return {}
    import jinja2
    from jinja2 import nodes

    try:
        tree = environment().parse(text)
    except jinja2.TemplateSyntaxError as error:
        return TemplateError("syntax", error.message or "", error.lineno)
    guarded = surely and any(found.path[0] in _GUARDS for found in references(text))
    if guarded or any(tree.find_all((nodes.Import, nodes.FromImport, nodes.Extends))):
        return {}
    used = list(tree.find_all(nodes.Name))
    own = {name.name for name in used if name.ctx != "load"} | {macro.name for macro in tree.find_all(nodes.Macro)}
    own |= environment().globals.keys() | _JINJA_NAMES
    return {name.name: name.lineno for name in used if name.name not in own}


def _context(facts: Facts, dag: DagFacts) -> set[str] | None:
    macros = dag.arguments.get("user_defined_macros")
    if macros and not macros.known and not isinstance(macros.value, dict):
        return None
    return context_keys(facts, dag) | set((macros and macros.value) or ())


def context_names_in(each: TaskTemplate) -> set[str]:
    """Return the names that a template takes from Airflow's context, and not from the DAG's own macros."""
    needed, macros = _needs(each.template.text, surely=False), each.dag.arguments.get("user_defined_macros")
    own = macros.value if macros and isinstance(macros.value, dict) else {}
    return set() if isinstance(needed, TemplateError) else needed.keys() - own.keys()


def context_keys(facts: Facts, dag: DagFacts) -> set[str]:
    """Return the keys that the context of the DAG's runs may have."""
    airflow = traits(facts, dag.path)
    # Any schedule but a list may be a timetable that has times as well as Assets.
    only_assets = dag.assets and "schedule" in dag.arguments and isinstance(dag.arguments["schedule"].value, list)
    return set(airflow.context - DATED_NAMES if only_assets and not airflow.asset_runs_have_dates else airflow.context)


def _params(dag: DagFacts, task: TaskFacts) -> set[str] | None:
    """Return the names of the task's Params, or None when some are not known."""
    given = [each["params"] for each in (dag.arguments, dag.default_args, task.arguments) if "params" in each]
    if task.groups or task.mapped or "default_args" in task.arguments or value_of(dag.arguments, "schedule") is None:
        return None
    if not all(isinstance(each.value, dict) for each in given):
        return None
    return {key for each in given for key in each.value}
