"""Renders every template of a DAG with the context that its runs would have."""

import contextlib
import inspect
import re
import traceback
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
from msgspec.structs import replace

from dagqa import templates
from dagqa.facts.parsing import Template, TemplateError
from dagqa.frames import project_paths
from dagqa.rerun.obstacles import Blocked
from dagqa.rerun.runs import RunSpec
from dagqa.worker.host.context import template_context
from dagqa.worker.host.definitions import bash_function, is_mapped
from dagqa.worker.parsing.describing import param_error, string_literals
from dagqa.worker.parsing.effects import REFUSED
from dagqa.worker.parsing.watching import WatchedParse
from dagqa.worker.placeholders import PREFIX, Extras, Json, text_for

# What only earlier runs, other tasks or the person who triggers the run can tell.
_UNKNOWABLE = re.compile(r"xcom_pull|prev_\w+_success|\w+_events|conf|map_index|get_\w+")
# No stand-in is a dict or a module, so these are the template's own faults whatever else it uses.
_CERTAIN = re.compile(
    r"'\w+' is undefined|got an unexpected keyword argument"
    r"|'(dict|module|[\w.]+\.(MacrosAccessor|ParamsDict|Connection)) object' has no attribute"
)
_DEEPEST = 20
_MOST_CHOICES = 200


class _Overridden:
    """An object with some attributes replaced."""

    def __init__(self, real: Any, **replaced: Any) -> None:
        self.__dict__.update(replaced, _real=real)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class Renderer:
    """Finds and renders the templates of one DAG's tasks for one run."""

    def __init__(self, parse: WatchedParse, dag: Any, run: RunSpec) -> None:
        self.parse, self.dag, self.run = parse, dag, run
        self._names: set[str] | None = None
        self._latest: tuple[Any, Any] = None, None

    @cached_property
    def environment(self) -> Any:
        return self.dag.get_template_env()

    def templates(self, task: Any) -> Iterator[Template]:
        endings = tuple(task.template_ext or ())
        for field, value in _fields(task):
            for text in _texts(value, set()):
                if text.endswith(endings):
                    if PREFIX not in text:
                        yield self._file(task, field, text)
                elif "{" in text:
                    yield Template(field, text, error=self._error(task, text, text))
        for field in () if is_mapped(task) else task.template_fields:
            if not hasattr(task, field):
                yield Template(field, "", error=TemplateError("missing-field", field, choices=tuple(vars(task))))
        for text in _returned_expressions(task):
            yield Template("bash_command", text, error=self._error(task, text, text))

    def source(self, task: Any, text: str) -> str:
        """Return the content of the template file that a field names, or else the text itself."""
        return self._file(task, "", text).text if text.endswith(tuple(task.template_ext or ())) else text

    def rendered(self, task: Any, text: str) -> str:
        """Return what a field's text renders to, or its source if it does not render."""
        if "{" in (source := self.source(task, text)):
            with contextlib.suppress(Exception, Blocked):
                return str(task.render_template(text, self._context(task), self.environment))
        return source

    def _file(self, task: Any, field: str, name: str) -> Template:
        try:
            content, filename, _ = self.environment.loader.get_source(self.environment, name)
        except jinja2.TemplateNotFound:
            return Template(field, name, error=TemplateError("missing-file", name, choices=self._files_like(name)))
        except UnicodeError as error:
            return Template(field, name, error=TemplateError("exception", f"{name} is not UTF-8: {error}"))
        path = filename and project_paths(self.parse.log.project)[filename]
        return Template(field, content, path, self._error(task, content, name))

    def _files_like(self, name: str) -> tuple[str, ...]:
        folders = [Path(folder) for folder in getattr(self.environment.loader, "searchpath", ())]
        found = (file.relative_to(folder) for folder in folders for file in folder.rglob(f"*{Path(name).suffix}"))
        return tuple(sorted(file.as_posix() for file in islice(found, _MOST_CHOICES)))

    def _error(self, task: Any, source: str, value: str) -> TemplateError | None:
        if self._is_plainly_right(task, source):
            return None
        context = self._context(task)
        used = len(self.parse.placeholders), self.parse.log.refusals
        try:
            if isinstance(result := task.render_template(value, context, self.environment), jinja2.Undefined):
                str(result)  # A native environment hands an undefined value on.
        except jinja2.TemplateSyntaxError as error:
            return TemplateError("syntax", error.message or "", error.lineno if error.name in (None, value) else None)
        except jinja2.TemplateNotFound as error:
            return TemplateError("missing-file", str(error.name), _line(error), self._files_like(str(error.name)))
        except Blocked:
            return None
        except Exception as error:
            names = _names_in(source)
            stood_in = used != (len(self.parse.placeholders), self.parse.log.refusals) or REFUSED in str(error)
            stood_in |= self.run.kind == "manual" and "params" in names
            if (stood_in or any(map(_UNKNOWABLE.fullmatch, names))) and not _CERTAIN.match(str(error)):
                return self._error_in_parts(task, source)
            if isinstance(error, jinja2.UndefinedError):
                return TemplateError("undefined", str(error), _line(error), self._choices(context, source, str(error)))
            return TemplateError("exception", f"{type(error).__name__}: {error}", _line(error))
        return None

    def _error_in_parts(self, task: Any, source: str) -> TemplateError | None:
        """Render each expression alone, so that one that cannot be known does not hide the others' faults."""
        tags = _tags(source)
        if len(tags) < 2 or self.dag.jinja_environment_kwargs or any(tag.kind != "expression" for tag in tags):
            return None
        for tag in tags:
            error = None if _names_in(tag.text) & {"var", "conn"} else self._error(task, tag.text, tag.text)
            if error and error.kind != "syntax":
                return replace(error, line=tag.line)
        return None

    def _is_plainly_right(self, task: Any, source: str) -> bool:
        """Whether the template only names keys of the context, as most do. That needs no compiling to see."""
        if self.dag.jinja_environment_kwargs:
            return False
        names = set()
        for part in templates.split(source):
            if part.kind == "expression" and [token.shape for token in part.tokens] == ["name"]:
                names.add(part.tokens[0].text)
            elif templates.has_tags(part.text):  # From a syntax error on, tags are left in the text.
                return False
        if names and self._names is None:
            self._names = {*self._context(task), *self.environment.globals}
        return names <= (self._names or set())

    def _choices(self, context: Any, source: str, message: str) -> tuple[str, ...]:
        if message.endswith("is undefined"):
            return tuple(sorted({*context, *self.environment.globals}))
        return tuple(sorted(map(str, context["params"]))) if "params" in _names_in(source) else ()

    def _context(self, task: Any) -> Any:
        if self._latest[0] is not task:
            by_hand = self.run.kind == "manual"
            _fill_params(self.dag.params, by_hand)
            _fill_params(task.params, by_hand)
            context = template_context(task, self.run)
            instance = _Overridden(context["ti"], xcom_pull=partial(_pull, context["ti"]))
            context.update(ti=instance, task_instance=instance)
            if by_hand:
                context["dag_run"] = _Overridden(context["dag_run"], conf=Extras())
            self._latest = task, context
        return self._latest[1]


def _pull(instance: Any, /, *args: Any, **kwargs: Any) -> Json:
    inspect.signature(instance.xcom_pull).bind(*args, **kwargs)
    return Json(text_for("xcom"))


def _fill_params(params: Any, by_hand: bool) -> None:
    """Stand in for the Params that whoever triggers the run has to give."""
    for name in list(params) if hasattr(params, "get_param") else ():
        param = params.get_param(name)
        if (by_hand and not param.has_value) or param_error(param):
            params[name] = type(param)(Json(text_for(name)))


def _fields(task: Any) -> Iterable[tuple[str, Any]]:
    if not is_mapped(task):
        return [(field, getattr(task, field, None)) for field in task.template_fields]
    expanded = task.expand_input.value if isinstance(task.expand_input.value, dict) else {}
    given = task.partial_kwargs | {name: values for name, values in expanded.items() if isinstance(values, list)}
    return [(field, given.get(field)) for field in task.template_fields]


def _returned_expressions(task: Any) -> list[str]:
    """Return the Jinja expressions in a `@task.bash` function's literals, since its result is rendered."""
    tags = [tag for text in string_literals(bash_function(task)) for tag in _tags(text)]
    if any(tag.kind in ("statement", "raw") for tag in tags):
        return []
    return [tag.text for tag in tags if tag.kind == "expression"]


def _tags(source: str) -> list[templates.Part]:
    return [part for part in templates.split(source) if part.kind != "text"]


def _names_in(source: str) -> set[str]:
    """The variables, attributes and keys that a template's tags use."""
    attributes = {token.text for tag in _tags(source) for token in tag.tokens if token.shape == "name"}
    return attributes.union(*(reference.path for reference in templates.references(source)))


def _texts(value: Any, seen: set[int], depth: int = 0) -> Iterator[str]:
    """The strings that Airflow would render, wherever they are nested."""
    if isinstance(value, str):
        yield str.__str__(value)
    elif value is not None and id(value) not in seen and depth < _DEEPEST:
        seen.add(id(value))
        if isinstance(value, dict | list | tuple | set):
            parts: Iterable[Any] = value.values() if isinstance(value, dict) else value
        elif hasattr(type(value), "resolve"):
            parts = ()  # An XCom, a Param or `literal(...)`.
        else:
            nested = getattr(value, "template_fields", ())
            parts = [getattr(value, field, None) for field in nested] if isinstance(nested, list | tuple) else ()
        for part in parts:
            yield from _texts(part, seen, depth + 1)


def _line(error: Exception) -> int | None:
    """Return the template's line, which Jinja puts into the traceback."""
    steps = traceback.walk_tb(error.__traceback__)
    return next((line for frame, line in steps if "__jinja_exception__" in frame.f_globals), None)
