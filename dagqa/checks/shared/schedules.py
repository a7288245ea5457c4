"""Follows a DAG's schedule as the scheduler would."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dagqa.checks.shared import cron
from dagqa.checks.shared.airflow import boolean_setting, number_setting, traits
from dagqa.checks.shared.places import at_argument, at_default
from dagqa.checks.shared.tasks import value_of
from dagqa.facts import Facts
from dagqa.facts.parsing import Argument, DagFacts
from dagqa.findings import Trace

_DEFAULT_ACTIVE_RUNS = 16


@dataclass(frozen=True)
class Schedule:
    cadence: str | timedelta
    zone: tzinfo
    intervals: bool | None
    """Whether a run waits for the end of a data interval. None when Airflow's version is not known."""

    @property
    def never_fires(self) -> bool:
        return isinstance(self.cadence, str) and cron.never_fires(self.cadence)

    def first(self, start: datetime) -> datetime | None:
        return start if isinstance(self.cadence, timedelta) else self.after(start - timedelta(microseconds=1))

    def after(self, moment: datetime) -> datetime | None:
        if isinstance(self.cadence, timedelta):
            return moment + self.cadence
        return cron.after(self.cadence, moment.astimezone(self.zone))

    def ticks(self, start: datetime, number: int) -> list[datetime]:
        """List its first times from `start` on."""
        found: list[datetime] = []
        moment = self.first(start)
        while moment and len(found) < number:
            found.append(moment)
            moment = self.after(moment)
        return found

    def runs(self, start: datetime, end: datetime | None, now: datetime) -> int:
        """Tell how many runs are due by now."""
        if self.never_fires:
            return 0
        due = self._ticks(start, now) - bool(self.intervals)
        return max(min(due, self._ticks(start, end)) if end and end < now else due, 0)

    def first_run(self, start: datetime) -> str:
        first = self.first(start)
        second = first and self.after(first)
        if first and second and self.intervals:
            since, until = self._shown(first), self._shown(second)
            return f"The first run is due at {until} and covers {since} to {until}."
        return f"The first run is due at {self._shown(first)}, and is for that moment." if first else ""

    def _ticks(self, start: datetime, end: datetime) -> int:
        if isinstance(self.cadence, timedelta):
            return (end - start) // self.cadence + 1
        return cron.count(self.cadence, start.astimezone(self.zone), end.astimezone(self.zone))

    def _shown(self, moment: datetime) -> str:
        return moment.astimezone(self.zone).strftime("%Y-%m-%d %H:%M %Z")


def schedule_of(facts: Facts, dag: DagFacts) -> Schedule | None:
    """Return the schedule, if the DAG is known to repeat on a valid cron expression or a period."""
    airflow = traits(facts, dag.path)
    is_default = "schedule" not in dag.arguments and airflow.daily_by_default
    cadence = timedelta(days=1) if is_default else value_of(dag.arguments, "schedule")
    periodic = isinstance(cadence, timedelta) and cadence > timedelta(0)
    if not periodic and not (isinstance(cadence, str) and cron.is_valid(cadence)):
        return None
    intervals = dag.data_intervals
    if intervals is None:
        intervals = boolean_setting(facts, dag.path, intervals_setting(cadence), airflow.intervals_by_default)
    return Schedule(cadence, zone_of(dag, dag.timetable.timezone if dag.timetable else None), intervals)


def intervals_setting(cadence: str | timedelta) -> str:
    """Name the setting that says whether such a schedule's runs cover a span of time."""
    return f"SCHEDULER__CREATE_{'DELTA' if isinstance(cadence, timedelta) else 'CRON'}_DATA_INTERVALS"


def is_timed(facts: Facts, dag: DagFacts) -> bool | None:
    """Tell whether the clock starts its runs. None when that is not known."""
    schedule = dag.arguments.get("schedule")
    if schedule is None:
        return traits(facts, dag.path).daily_by_default
    if isinstance(schedule.value, list):
        return False
    return schedule.value is not None if schedule.known else None


def repeats(facts: Facts, dag: DagFacts) -> bool | None:
    """Tell whether the clock starts it more than once. None when that is not known."""
    return value_of(dag.arguments, "schedule") != "@once" and is_timed(facts, dag)


def catches_up(facts: Facts, dag: DagFacts) -> bool | None:
    """Tell whether it catches up: by its own argument, else by Airflow's settings, else by the version's default."""
    if given := dag.arguments.get("catchup"):
        return bool(given.value) if given.known else None
    return boolean_setting(facts, dag.path, "SCHEDULER__CATCHUP_BY_DEFAULT", traits(facts, dag.path).catchup_by_default)


def runs_to_catch_up(facts: Facts, dag: DagFacts) -> int:
    """Tell how many runs switching it on would start by catching up."""
    if not catches_up(facts, dag) or not (start := start_of(dag)) or not (schedule := schedule_of(facts, dag)):
        return 0
    return schedule.runs(start, moment_of(dag, date_argument(dag, "end_date")), facts.now)


def active_runs(facts: Facts, dag: DagFacts) -> tuple[int, bool]:
    """Tell how many runs may be active together, and whether someone chose that number."""
    usual = number_setting(facts, dag.path, "CORE__MAX_ACTIVE_RUNS_PER_DAG", _DEFAULT_ACTIVE_RUNS)
    own = value_of(dag.arguments, "max_active_runs")
    return own if isinstance(own, int) else usual, "max_active_runs" in dag.arguments or usual < _DEFAULT_ACTIVE_RUNS


def date_argument(dag: DagFacts, name: str) -> Argument | None:
    """Return the DAG's own `start_date` or `end_date`, or else the one in `default_args`."""
    given = (each[name] for each in (dag.arguments, dag.default_args) if name in each)
    return next((each for each in given if each.value is not None or not each.known), None)


def at_date(facts: Facts, dag: DagFacts, name: str) -> Trace:
    in_defaults = name in dag.default_args and name not in dag.arguments
    return at_default(facts, dag, name) if in_defaults else at_argument(facts, dag, name)


def moment_of(dag: DagFacts, argument: Argument | None) -> datetime | None:
    """Return the argument as an aware datetime, or None when it is not known or moves."""
    value = argument.value if argument and not argument.varies else None
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            return None
    if not isinstance(value, datetime):
        return None
    return value if value.tzinfo else value.replace(tzinfo=zone_of(dag))


def start_of(dag: DagFacts) -> datetime | None:
    if argument := date_argument(dag, "start_date"):
        return moment_of(dag, argument)
    return min(filter(None, (moment_of(dag, task.arguments.get("start_date")) for task in dag.tasks)), default=None)


def zone_of(dag: DagFacts, own: str | None = None) -> tzinfo:
    """Return the DAG's zone, unless its timetable has its `own`."""
    try:
        return ZoneInfo(name) if (name := own or dag.timezone) else UTC
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return UTC
