"""Errors that a library logs and does not raise, leaving a DAG out."""

import logging
import sys
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from dagqa.facts.parsing import Failure
from dagqa.findings import Place
from dagqa.frames import project_paths, project_trace
from dagqa.patching import Patch
from dagqa.project import Project
from dagqa.worker.parsing.importing import failure_of

_DAG_MAKERS = ("dagfactory",)


@dataclass
class Swallowed:
    project: Project
    errors: dict[BaseException, Failure] = field(default_factory=dict)

    def patch(self) -> Patch:
        log_error = logging.Logger.error

        def error(logger: logging.Logger, *args: Any, **kwargs: Any) -> None:
            self._note(sys.exception(), args[1:])
            log_error(logger, *args, **kwargs)

        return logging.Logger, "error", error

    def _note(self, error: BaseException | None, logged: tuple[Any, ...]) -> None:
        catcher = error.__traceback__.tb_frame if error and error.__traceback__ else None
        if not (error and catcher and catcher.f_globals.get("__name__", "").startswith(_DAG_MAKERS)):
            return
        named = (project_paths(self.project)[str(each)] for each in logged if str(each).endswith((".yml", ".yaml")))
        if trace := (*project_trace(self.project, catcher), *(Place(path, 1) for path in named if path)):
            self.errors[error] = replace(failure_of(self.project, error, trace), trace=trace, swallowed=True)
