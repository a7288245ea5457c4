"""Tasks that return a given value in place of doing their work."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase
from typing import Any

from airflow.exceptions import AirflowException, AirflowSkipException

from dagqa.config.settings import Stub
from dagqa.errors import UsageError
from dagqa.patching import Patch, patched
from dagqa.phrases import did_you_mean
from dagqa.worker.host.execution import operator_class

Action = Callable[[Any, Any], Any]
"""Takes the operator and the context, as `execute` does."""

_HOOKS = ("_pre_execute_hook", "_post_execute_hook", "email")


def choose_stubs(dag: Any, own: Mapping[str, Stub], shared: Mapping[str, Stub]) -> dict[str, Stub]:
    """Return each stubbed task's stub. A DAG's own stubs come before the project's, and must each name something."""
    for key in own:
        if not names_a_task(dag, key):
            names = [name for task in dag.tasks for name in (task.task_id, operator_class(task).__name__)]
            hint = did_you_mean(key, names)
            raise UsageError(f"The stub {key} names no task or operator class of {dag.dag_id}.{hint}")
    return {
        task.task_id: stubs[keys[0]]
        for stubs in (shared, own)
        for task in dag.tasks
        if (keys := _keys_for(task, list(stubs)))
    }


def names_a_task(dag: Any, key: str) -> bool:
    return any(_keys_for(task, [key]) for task in dag.tasks)


def stubbing(dag: Any, stubs: Mapping[str, Stub], on_use: Callable[[str], object]) -> AbstractContextManager[None]:
    """Have the stubbed tasks return or raise what their stubs give."""

    def answer(operator: Any, context: Any) -> Any:
        on_use(operator.task_id)
        value = stubs[operator.task_id].returns
        if isinstance(value, BaseException):
            raise value
        if stubs[operator.task_id].template:
            renderer = copy.copy(operator)
            renderer.template_ext = ()  # A returned "a.json" is a name, not a template file.
            value = renderer.render_template(value, context)
        if value is not None and _is_branch(operator):
            operator.skip_all_except(context["ti"], value)
        return value

    return replacing(dag, dict.fromkeys(stubs, answer), render=False)


def passing_over(dag: Any, task_ids: Iterable[str], on_use: Callable[[str], object]) -> AbstractContextManager[None]:
    """Have tasks succeed without running. One whose value would decide which tasks follow is skipped, and they too."""

    def nothing(operator: Any, context: Any) -> None:
        on_use(operator.task_id)
        if _is_branch(operator) or any(dag.task_dict[operator.task_id].iter_mapped_dependants()):
            raise AirflowSkipException

    return replacing(dag, dict.fromkeys(task_ids, nothing), render=False)


def failing(dag: Any, task_id: str) -> AbstractContextManager[None]:
    """Have a task fail as it starts, and announce that. It does so before a stub would silence it."""
    kind = operator_class(dag.task_dict[task_id])
    render = kind.render_template_fields

    def fail_or_render(operator: Any, *arguments: Any, **options: Any) -> Any:
        if operator.task_id == task_id:
            raise AirflowException("dagqa failed this task, to try its callbacks.")
        return render(operator, *arguments, **options)

    return patched([(kind, "render_template_fields", fail_or_render)])


def replacing(dag: Any, actions: Mapping[str, Action], *, render: bool) -> AbstractContextManager[None]:
    """Have tasks act in place of executing. Classes are patched, since each mapped instance is built anew."""
    kinds = {operator_class(dag.task_dict[task_id]) for task_id in actions}
    return patched([patch for kind in kinds for patch in _patches(kind, actions, render)])


def _patches(kind: Any, actions: Mapping[str, Action], render: bool) -> Iterator[Patch]:
    execute, render_fields = kind.execute, kind._do_render_template_fields

    def execute_or_act(operator: Any, *arguments: Any, **options: Any) -> Any:
        if action := actions.get(operator.task_id):
            return action(operator, arguments[0] if arguments else options["context"])
        return execute(operator, *arguments, **options)

    def silence_and_render(operator: Any, *arguments: Any, **options: Any) -> None:
        if operator.task_id in actions:
            _silence(operator)
        if render or operator.task_id not in actions:
            render_fields(operator, *arguments, **options)

    execute_or_act.stubbed = {*actions, *getattr(execute, "stubbed", ())}  # type: ignore[attr-defined]
    yield kind, "execute", execute_or_act
    yield kind, "_do_render_template_fields", silence_and_render


def _is_branch(operator: Any) -> bool:
    return any("Branch" in kind.__name__ for kind in type(operator).__mro__)


def _silence(operator: Any) -> None:
    """What did not run has nothing to prepare or announce."""
    fields = vars(operator)
    fields |= {name: [] for name in fields if name.startswith("on_") and name.endswith("_callback")}
    fields |= dict.fromkeys(_HOOKS) | dict.fromkeys(("pre_execute", "post_execute"), lambda *_, **__: None)


def _keys_for(task: Any, keys: list[str]) -> list[str]:
    """Return the keys that fit a task, the most particular first: its id, a pattern, its class, then its bases."""
    classes = [
        key
        for kind in operator_class(task).__mro__
        for key in keys
        if key in (kind.__name__, f"{kind.__module__}.{kind.__name__}")
    ]
    patterns = [key for key in keys if fnmatchcase(task.task_id, key)]
    return [*sorted(patterns, key=lambda key: key != task.task_id), *classes]
