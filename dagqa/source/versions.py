"""The modules and names that one major version of Airflow has and the other lacks."""

import re

_NOT_IN_2 = re.compile(r"airflow\.sdk(?=\.|$)")
_NOT_IN_3 = re.compile(
    r"""airflow\.(?:
        contrib | kubernetes | www | macros\.hive
        | operators\.(?:\w+_operator | \w+_to_\w+ | dummy | subdag | sql)
        | sensors\.(?:(?!time_sensor\b)\w+_sensor | base_sensor_operator | sql)
        | hooks\.(?:\w+_hooks? | dbapi)
        | utils\.dates\.(?:days_ago | date_range | parse_execution_date)
        | utils\.decorators\.apply_defaults
        | utils\.file\.(?:TemporaryDirectory | mkdirs)
    )(?=\.|$)""",
    re.VERBOSE,
)
DAG_KEYWORDS_NOT_IN_3 = ("schedule_interval", "timetable", "concurrency", "default_view", "orientation")


def lacks(version: tuple[int, ...] | None, name: str) -> str | None:
    """The part of a dotted name that every release of this major version lacks."""
    match = (_NOT_IN_2 if version[0] < 3 else _NOT_IN_3).match(name) if version else None
    return match[0] if match else None
