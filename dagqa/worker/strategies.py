"""Hypothesis strategies over what a DAG's runs can be given."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import Any

from hypothesis import strategies as st

from dagqa.rerun.runs import RunSpec
from dagqa.worker.host.runs import accepts, first_date, scheduled_run

_DAYS_AHEAD = 4 * 366  # Far enough to hold a leap day.


def runs(dag: Any) -> st.SearchStrategy[RunSpec]:
    """Runs that the DAG's timetable would start, often on days that break date arithmetic. They shrink to earlier."""
    first = first_date(dag).astimezone(dag.timezone).replace(tzinfo=None)
    days = [first.date() + timedelta(days=ahead) for ahead in range(1, _DAYS_AHEAD)]
    if dag.end_date:
        days = [day for day in days if day <= dag.end_date.date()] or [first.date()]
    kinds = [days, *filter(None, _awkward_days(days, dag.timezone))]
    chosen = st.builds(_first_from, st.sampled_from(kinds), st.sampled_from(days))
    # Midnight finds a day's first run; the other hours matter only to a DAG that runs more often.
    hours = st.sampled_from([0, 0, 0, 1, 2, 3, 23]) if _runs_often(dag) else st.just(0)
    moments = st.builds(datetime.combine, chosen, hours.map(time))
    return moments.map(lambda moment: scheduled_run(dag, max(moment, first)))


def params(dag: Any) -> st.SearchStrategy[dict[str, Any]]:
    """Values for the Params whose schema bounds them. Free text keeps its default: any string would be noise."""
    declared = {name: dag.params.get_param(name) for name in dag.params}
    varied = {
        name: values.filter(partial(accepts, param))
        for name, param in declared.items()
        if (values := _values(param.schema, param.value)) is not None
    }
    return st.fixed_dictionaries({}, optional=varied)


def _first_from(days: list[date], earliest: date) -> date:
    return next((day for day in days if day >= earliest), days[-1])


def _awkward_days(days: list[date], zone: Any) -> Iterator[list[date]]:
    def offset(day: date) -> timedelta | None:
        return datetime.combine(day, time(12), zone).utcoffset()

    one = timedelta(days=1)
    yield [day for day in days if (day + one).day == 1]
    yield [day for day in days if day.day == 1]
    yield [day for day in days if (day.month, day.day) == (2, 29)]
    yield [day for day in days if (day.month, day.day) in ((12, 30), (12, 31), (1, 1))]
    yield [day for day in days if offset(day - one) != offset(day + one)]


def _runs_often(dag: Any) -> bool:
    run = scheduled_run(dag)
    following = scheduled_run(dag, (run.logical_date or run.run_after) + timedelta(seconds=1))
    return run.kind == "scheduled" and following.run_after - run.run_after < timedelta(hours=23)


def _values(schema: dict[str, Any], default: Any) -> st.SearchStrategy[Any] | None:
    if listed := schema.get("enum") or schema.get("examples"):
        choices = st.sampled_from(listed)
        return st.lists(choices, max_size=3, unique_by=repr) if schema.get("type") == "array" else choices
    kinds = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type", [])
    low = schema.get("minimum", schema.get("exclusiveMinimum"))
    high = schema.get("maximum", schema.get("exclusiveMaximum"))
    options: list[st.SearchStrategy[Any]] = []
    if "boolean" in kinds or (not kinds and isinstance(default, bool)):
        options.append(st.booleans())
    if {"integer", "number"} & set(kinds) and (low, high) != (None, None):
        # An open end reaches a little past the default: a limit of a billion would only time out.
        near: Any = default if isinstance(default, int | float) else low if high is None else high
        low = near - 100 if low is None else low
        high = near + 100 if high is None else high
        options.append(st.integers(int(low), int(high)) if "integer" in kinds else st.floats(low, high))
    if schema.get("format") == "date":
        options.append(st.dates(date(2020, 1, 1), date(2030, 12, 31)).map(date.isoformat))
    if "null" in kinds:
        options.append(st.none())
    return st.one_of(options) if options else None
