"""Goes past the tasks that cannot run in the sandbox, so that the rest of a DAG is still checked."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from dagqa.facts.runs import Obstacle
from dagqa.phrases import shortened
from dagqa.rerun.runs import TryRecord
from dagqa.worker.host.execution import derives_from, is_stubbed, operator_class
from dagqa.worker.host.stubs import passing_over
from dagqa.worker.running.processes import NEVER_COMES

# Their operators would read the user's cluster settings or start a program before they reach for the network.
# Any other remote job is known by the host or the Connection that it asks for.
_ELSEWHERE = {
    "airflow.providers.cncf.kubernetes.": "runs in a Kubernetes cluster",
    "airflow.providers.docker.": "runs in a container",
    "airflow.providers.singularity.": "runs in a container",
    "airflow.providers.ssh.": "runs on another machine",
    "airflow.providers.apache.spark.": "runs in a Spark cluster",
    "airflow.providers.apache.beam.": "runs a Beam pipeline",
}
_LONGEST_ERROR = 120


class UnrunTasks:
    """The tasks of one DAG that succeed without running, though the user has not stubbed them."""

    def __init__(self, on_use: Callable[[str], object]) -> None:
        self._on_use = on_use
        self._known: dict[str, Obstacle | None] = {}
        """None for a sensor that counts as satisfied."""
        self.enabled = False
        self.learning = False
        """Whether a task that meets an obstacle joins them. After the first run that would spoil the comparison."""
        self.sensors_only = False
        """For a test, whose run ends where a task is blocked."""
        self._learnt: list[str] = []
        self.met: dict[str, Obstacle] = {}
        """Those that a run came to, but for satisfied sensors."""

    @property
    def learnt(self) -> int:
        return len(self._learnt)

    def leave(self, task_id: str, obstacle: Obstacle | None) -> None:
        self._known[task_id] = obstacle

    def forget(self, stubbed: set[str]) -> None:
        """Let the tasks that runs showed to be blocked try again, and take them out of the stubbed."""
        for task_id in self._learnt:
            self._known.pop(task_id, None)
            self.met.pop(task_id, None)
            stubbed.discard(task_id)
        self._learnt.clear()

    def applied(self, dag: Any) -> AbstractContextManager[None]:
        """Leave unrun those that are known, and those whose class says that they run elsewhere."""
        for task in (task for task in dag.tasks if self.enabled and not is_stubbed(task)):
            if derives_from(task, "ExternalTaskSensor"):
                self._known.setdefault(task.task_id, None)
            elif what := _where_it_runs(task):
                self._known.setdefault(task.task_id, None if _is_sensor(task) else Obstacle(what))
        return passing_over(dag, self._known.keys() & dag.task_dict.keys(), self._note_use)

    def learn(self, task: Any, tries: list[TryRecord]) -> AbstractContextManager[None] | None:
        """If these tries show that the task cannot run here, return what lets a further one succeed."""
        if not self.learning or is_stubbed(task):
            return None
        obstacle = next((record.obstacle for record in tries if record.obstacle), None)
        if obstacle and _is_sensor(task) and self._waits_on_the_world(task, obstacle):
            self.leave(task.task_id, None)
        elif not self.sensors_only and (obstacle := obstacle or self._lacks_input(task, tries[-1])):
            self.leave(task.task_id, obstacle)
        else:
            return None
        self._learnt.append(task.task_id)
        return passing_over(task.dag, [task.task_id], self._note_use)

    def _waits_on_the_world(self, sensor: Any, obstacle: Obstacle) -> bool:
        """What never comes may be the DAG's own output, or a condition in its code that can never hold."""
        if obstacle.what != NEVER_COMES:
            return True
        has_own_code = derives_from(sensor, "PythonSensor", "BashSensor") or not _is_airflows(
            operator_class(sensor).poke
        )
        return not has_own_code and not any(
            does_work(task) and task.task_id not in self.met for task in sensor.get_flat_relatives(upstream=True)
        )

    def _lacks_input(self, task: Any, last: TryRecord) -> Obstacle | None:
        if last.state != "failed" or not last.error or last.error.fault:
            return None
        source = next((each for each in sorted(task.get_flat_relative_ids(upstream=True)) if each in self.met), None)
        error = shortened(str(last.error), _LONGEST_ERROR)
        if last.lacked_program:
            return Obstacle(f"needs a program that is not installed here ({last.error})", trace=last.error.trace)
        return Obstacle(f"failed without {source} ({error})", trace=last.error.trace) if source else None

    def _note_use(self, task_id: str) -> None:
        self._on_use(task_id)
        if obstacle := self._known[task_id]:
            self.met[task_id] = obstacle


def does_work(task: Any) -> bool:
    """False for a task that only marks, waits or chooses."""
    return not derives_from(task, "BaseSensorOperator", "EmptyOperator", "SkipMixin")


def _is_sensor(task: Any) -> bool:
    return derives_from(task, "BaseSensorOperator")


def _is_airflows(method: Any) -> bool:
    return str(method.__module__).startswith("airflow.")


def _where_it_runs(task: Any) -> str | None:
    modules = [kind.__module__ for kind in operator_class(task).__mro__]
    return next((what for package, what in _ELSEWHERE.items() for name in modules if name.startswith(package)), None)
