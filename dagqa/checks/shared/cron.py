"""Evaluates cron expressions, through the library that Airflow uses."""

from datetime import date, datetime, time, timedelta
from functools import cache

_NOT_CRON = ("@once", "@continuous")
_PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@cache
def mistake(expression: str) -> str | None:
    """Tell why Airflow refuses the expression, or return None."""
    if expression in _PRESETS or expression in _NOT_CRON:
        return None
    from croniter import croniter

    try:
        croniter(expression)
    except ValueError as error:
        return str(error)
    return None


def is_valid(expression: str) -> bool:
    return expression not in _NOT_CRON and not mistake(expression)


@cache
def never_fires(expression: str) -> bool:
    return expression not in _PRESETS and after(expression, datetime(2000, 1, 1)) is None


def after(expression: str, moment: datetime) -> datetime | None:
    """Return the next time that it fires, or None when it names a day that never comes."""
    return _neighbour(expression, moment, forward=True)


def before(expression: str, moment: datetime) -> datetime | None:
    return _neighbour(expression, moment, forward=False)


def _neighbour(expression: str, moment: datetime, forward: bool) -> datetime | None:
    from croniter import CroniterBadDateError, croniter

    times = croniter(_PRESETS.get(expression, expression), moment)
    try:
        return times.get_next(datetime) if forward else times.get_prev(datetime)
    except CroniterBadDateError:
        return None


def count(expression: str, start: datetime, end: datetime) -> int:
    """Tell how often it fires from `start` to `end`, by the wall clock. Days and times of day are counted apart."""
    from croniter import croniter

    expression = _PRESETS.get(expression, expression)
    fields = croniter.expand(expression)[0]
    minutes, hours = (range(size) if field == ["*"] else field for field, size in zip(fields, (60, 24), strict=False))
    times = [time(int(hour), int(minute)) for hour in hours for minute in minutes]
    first, last = start.replace(tzinfo=None), end.replace(tzinfo=None)
    return sum(
        len(times)
        if first.date() < day < last.date()
        else sum(first <= datetime.combine(day, at) <= last for at in times)
        for day in _days(" ".join(expression.split()[2:5]), first.date(), last.date())
    )


@cache
def _days(fields: str, first: date, last: date) -> list[date]:
    if fields == "* * *":
        return [first + timedelta(days) for days in range((last - first).days + 1)]
    from croniter import croniter_range

    moments = croniter_range(datetime.combine(first, time()), datetime.combine(last, time()), f"0 0 {fields}")
    return [moment.date() for moment in moments] if first <= last else []
