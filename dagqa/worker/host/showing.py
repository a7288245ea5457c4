"""What `dagqa run` needs of Airflow: each template field as a task has it once it is rendered."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from airflow.exceptions import AirflowSkipException

from dagqa.patching import patched
from dagqa.worker.host.definitions import BaseOperator

__all__ = ["AirflowSkipException", "on_rendering"]


def on_rendering(note: Callable[[str, Any], object]) -> AbstractContextManager[None]:
    render = BaseOperator._do_render_template_fields

    def render_and_note(operator: Any, parent: Any, template_fields: Any, *arguments: Any, **options: Any) -> None:
        render(operator, parent, template_fields, *arguments, **options)
        for name in template_fields if parent is operator else ():
            value = getattr(operator, name, None)
            if name != "bash_command" or isinstance(value, str):  # `@task.bash` has none until its function returns.
                note(name, value)

    return patched([(BaseOperator, "_do_render_template_fields", render_and_note)])
