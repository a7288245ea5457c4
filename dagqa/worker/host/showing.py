"""What `dagqa run` and `dagqa diff` need of Airflow: the arguments that a task ends up with."""

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from dagqa.patching import patched
from dagqa.worker.host.definitions import BaseOperator, expanded_arguments, is_mapped

# They say where a task belongs or how it is drawn, or follow from its other arguments.
_NO_ARGUMENTS = re.compile(
    r"_|has_|ui_|template_(?!searchpath)|(task_id|task_type|dag|task_group|default_args|downstream_task_ids)$"
)


def effective_arguments(task: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a task's arguments with defaults and later assignments, without what it only inherits from its DAG."""
    if is_mapped(task):
        arguments = {**task.partial_kwargs, "expand": list(filter(None, expanded_arguments(task).values()))}
        arguments.setdefault("python_callable", getattr(task, "python_callable", None))
    else:
        names = {*task.get_serialized_fields(), *task.template_fields, *task.dag.default_args, *given}
        names |= {name for name in vars(task) if name.endswith("_callback")}
        arguments = dict(given) | {name: vars(task)[name] for name in names & vars(task).keys()}
    inherited = {name for name in ("start_date", "end_date") if arguments.get(name) == getattr(task.dag, name)}
    params = (arguments.get("params") or {}).items()
    of_dag = {name: _value_of(param) for name, param in task.dag.params.items()}
    arguments["params"] = {name: param for name, param in params if of_dag.get(name, ...) != _value_of(param)}
    return {name: value for name, value in arguments.items() if name not in inherited and not _NO_ARGUMENTS.match(name)}


def _value_of(param: Any) -> Any:
    return getattr(param, "value", param)


def on_rendering(note: Callable[[str, Any], object]) -> AbstractContextManager[None]:
    """Tell `note` the name and the value of each template field as it is rendered."""
    render = BaseOperator._do_render_template_fields

    def render_and_note(operator: Any, parent: Any, template_fields: Any, *arguments: Any, **options: Any) -> None:
        render(operator, parent, template_fields, *arguments, **options)
        for name in template_fields if parent is operator else ():
            value = getattr(operator, name, None)
            if name != "bash_command" or isinstance(value, str):  # `@task.bash` has none until its function returns.
                note(name, value)

    return patched([(BaseOperator, "_do_render_template_fields", render_and_note)])
