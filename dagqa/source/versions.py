"""Lists what differs between releases of Airflow, for code that cannot ask an installed one."""

import re
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

DATED_NAMES = frozenset({
    "ds", "ds_nodash", "ts", "ts_nodash", "ts_nodash_with_tz", "logical_date", "data_interval_start",
    "data_interval_end",
})  # fmt: skip
"""The part of the template context that a run without a logical date lacks on Airflow 3."""

NEIGHBOUR_NAMES = {
    "next_execution_date": (1, ""), "next_ds": (1, "ds"), "next_ds_nodash": (1, "ds_nodash"),
    "prev_execution_date": (-1, ""), "prev_ds": (-1, "ds"), "prev_ds_nodash": (-1, "ds_nodash"),
    "tomorrow_ds": (1, "ds"), "tomorrow_ds_nodash": (1, "ds_nodash"),
    "yesterday_ds": (-1, "ds"), "yesterday_ds_nodash": (-1, "ds_nodash"),
}  # fmt: skip
"""Dates that Airflow 3 took out of the context: a run or a day after or before the logical date, and its filter."""
RENAMED_NAMES = {
    "execution_date": "logical_date",
    "prev_execution_date_success": "prev_data_interval_start_success",
    "triggering_dataset_events": "triggering_asset_events",
}
REMOVED_NAMES = frozenset({*NEIGHBOUR_NAMES, *RENAMED_NAMES, "conf"})
"""All that Airflow 3 took out of the context."""
REMOVED_ATTRIBUTES = {
    **{f"{owner}.execution_date": "logical_date" for owner in ("dag_run", "ti", "task_instance")},
    "dag_run.external_trigger": "dag_run.run_type",
}
"""What it took from the context's objects, each with what takes its place."""

_CURRENT_NAMES = DATED_NAMES | frozenset({
    "conn", "dag", "dag_run", "exception", "expanded_ti_count", "inlet_events", "inlets", "macros",
    "map_index_template", "outlet_events", "outlets", "params", "prev_data_interval_end_success",
    "prev_data_interval_start_success", "prev_end_date_success", "prev_start_date_success", "reason", "run_id",
    "task", "task_instance", "task_instance_key_str", "task_reschedule_count", "test_mode", "ti",
    "triggering_asset_events", "try_number", "var", "partition_key", "partition_date", "task_state_store",
    "asset_state_store",
})  # fmt: skip
CONTEXT_NAMES = _CURRENT_NAMES | REMOVED_NAMES
"""The template context of any release."""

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
_FORWARDED_IN_3 = re.compile(
    r"""airflow\.(?:
        operators\.(?:python | bash | datetime | generic_transfer | weekday | trigger_dagrun | latest_only | empty
            | email | smooth | branch)
        | hooks\.(?:filesystem | package_index | subprocess | base)
        | sensors\.(?:base | python | bash | date_time | time_sensor | weekday | time_delta | filesystem
            | external_task)
    )\.\w+""",
    re.VERBOSE,
)
_STANDARD = "airflow.providers.standard"
_INSTEAD_ON_2 = {
    r"airflow\.sdk\b.*": "import from airflow, airflow.decorators and airflow.models: airflow.sdk came with Airflow 3."
}
_INSTEAD_ON_3 = {
    r"airflow\.operators\.dummy(_operator)?": f"use EmptyOperator from {_STANDARD}.operators.empty.",
    r"airflow\.operators\.subdag(_operator)?": "use a TaskGroup: Airflow 3 has no SubDAGs.",
    r"airflow\.operators\.dagrun_operator": f"import it from {_STANDARD}.operators.trigger_dagrun.",
    r"airflow\.operators\.(bash|python|branch|latest_only)_operator": rf"import it from {_STANDARD}.operators.\1.",
    r"airflow\.sensors\.(external_task|date_time|time_delta)_sensor": rf"import it from {_STANDARD}.sensors.\1.",
    r"airflow\.utils\.dates\.date_range": "use pendulum.interval(start, end).range(unit).",
    r"airflow\.utils\.dates\.parse_execution_date": "use pendulum.parse.",
    r"airflow\.utils\.dates(\.days_ago)?": (
        'for start_date, use a fixed date such as pendulum.datetime(2025, 1, 1, tz="UTC"). '
        'Elsewhere days_ago(n) is pendulum.today("UTC").subtract(days=n).'
    ),
    r"airflow\.utils\.decorators(\.apply_defaults)?": "remove it: every operator gets its defaults without it.",
    r"airflow\.utils\.file\.TemporaryDirectory": "use tempfile.TemporaryDirectory.",
    r"airflow\.utils\.file\.mkdirs": "use pathlib.Path(path).mkdir(parents=True, exist_ok=True).",
    r"airflow\.hooks\.base_hook": "import BaseHook from airflow.sdk.bases.hook, or on 3.0 from airflow.hooks.base.",
    r"airflow\.hooks\.dbapi(_hook)?": "import DbApiHook from airflow.providers.common.sql.hooks.sql.",
    r"airflow\.hooks\.(postgres|mysql|sqlite|oracle|http|slack|docker|jdbc|presto|samba)_hook": (
        r"import it from airflow.providers.\1.hooks.\1."
    ),
    r"airflow\.hooks\.S3_hook": "import it from airflow.providers.amazon.aws.hooks.s3.",
    r"airflow\.operators\.(postgres|mysql|mssql|sqlite|oracle|jdbc)_operator": (
        "use SQLExecuteQueryOperator from airflow.providers.common.sql.operators.sql."
    ),
    r"airflow\.operators\.(sql|check_operator)": "import it from airflow.providers.common.sql.operators.sql.",
    r"airflow\.operators\.email_operator": "import it from airflow.providers.smtp.operators.smtp.",
    r"airflow\.operators\.http_operator": "use HttpOperator from airflow.providers.http.operators.http.",
    r"airflow\.sensors\.base_sensor_operator": "import BaseSensorOperator from airflow.sdk.",
    r"airflow\.sensors\.sql(_sensor)?": "import it from airflow.providers.common.sql.sensors.sql.",
    r"airflow\.sensors\.s3_key_sensor": "import it from airflow.providers.amazon.aws.sensors.s3.",
    r"airflow\.operators\.docker_operator": "import it from airflow.providers.docker.operators.docker.",
    r"airflow\.www\b.*": "do without it: Airflow 3 has no Flask web server. Its views are FastAPI apps in a plugin.",
    r"airflow\.sensors\.http_sensor": "import it from airflow.providers.http.sensors.http.",
    r"airflow\.contrib\.sensors\.file_sensor": f"import it from {_STANDARD}.sensors.filesystem.",
    r"airflow\.contrib\.(hooks|operators|sensors)\.(ssh|sftp)_(?:hook|operator|sensor)": (
        r"import it from airflow.providers.\2.\1.\2."
    ),
    r"airflow\.contrib\.(hooks|operators)\.slack_webhook_\w+": (
        r"import it from airflow.providers.slack.\1.slack_webhook."
    ),
    r"airflow\.contrib\.operators\.kubernetes_pod_operator": (
        "import it from airflow.providers.cncf.kubernetes.operators.pod."
    ),
    r"airflow\.kubernetes\.secret": "import it from airflow.providers.cncf.kubernetes.secret.",
    r"airflow\.contrib\b.*": "import it from its provider's package, under airflow.providers.",
}

# The tests compare these with the installed masker.
_MASKED_IN_2 = (
    *("access_token", "api_key", "apikey", "authorization", "passphrase", "passwd", "password", "private_key"),
    *("proxy", "proxies", "secret", "token", "keyfile_dict", "service_account"),
)
_MASKED_IN_3 = (
    *_MASKED_IN_2,
    *("access_key", "auth_header", "bearer", "connection_string", "dsn", "service_key", "webhook_url"),
)
_MASKED_WHOLE_IN_3 = (
    *("app_key", "certificate", "credential", "keytab", "kube_config", "oauth", "routing_key", "write_key"),
    "thumbprint",
)


class Traits(Struct, frozen=True, kw_only=True):
    """How one release behaves. The defaults are for a release that is not known, and give the benefit of the doubt."""

    missing: re.Pattern[str] | None = None
    """The modules and names that it lacks."""
    instead: dict[str, str] = {}
    """For a pattern of such modules, what to do instead."""
    refused_dag_keywords: tuple[str, ...] = ()
    has_removals_of_3: bool = False
    has_sdk: bool = True

    daily_by_default: bool | None = None
    catchup_by_default: bool | None = None
    intervals_by_default: bool | None = None
    """Whether a run of a cron or `timedelta` schedule covers a span of time."""
    catches_up_on_assets: bool = True

    context: frozenset[str] = CONTEXT_NAMES
    asset_runs_have_dates: bool = True
    tasks_use_api: bool = False
    """Whether tasks reach Airflow only through its API, and not through the metadata database."""
    refuses_nan_xcoms: bool = False

    warns_of_group_loops: bool = False
    refuses_group_loops: bool = False

    masked_words: tuple[str, ...] = _MASKED_IN_3
    """A Variable is masked in logs when its key holds one of these."""
    masked_keys: tuple[str, ...] = _MASKED_WHOLE_IN_3
    masks_any_spelling: bool = True
    """Whether `apiKey` and `api-key` count as `api_key`."""

    def lacks(self, name: str) -> str | None:
        """Return the part of a dotted name that is not there."""
        match = self.missing.match(name) if self.missing else None
        return match[0] if match else None

    def replacement(self, name: str) -> str | None:
        """Tell what to do instead of importing a module or a name that is not there."""
        found = ((re.fullmatch(pattern, name), instead) for pattern, instead in self.instead.items())
        return next((match.expand(instead) for match, instead in found if match), None)


_AIRFLOW_2 = Traits(
    missing=_NOT_IN_2,
    instead=_INSTEAD_ON_2,
    has_sdk=False,
    daily_by_default=True,
    catchup_by_default=True,
    intervals_by_default=True,
    catches_up_on_assets=False,
    masked_words=_MASKED_IN_2,
    masked_keys=(),
    masks_any_spelling=False,
)
_AIRFLOW_3 = Traits(
    missing=_NOT_IN_3,
    instead=_INSTEAD_ON_3,
    refused_dag_keywords=("schedule_interval", "timetable", "concurrency", "default_view", "orientation"),
    has_removals_of_3=True,
    daily_by_default=False,
    catchup_by_default=False,
    intervals_by_default=False,
    context=_CURRENT_NAMES,
    asset_runs_have_dates=False,
    tasks_use_api=True,
)


@cache
def traits_of(version: tuple[int, ...] | None) -> Traits:
    if not version:
        return Traits()
    if version < (3,):
        return _AIRFLOW_2
    from_3_4, from_3_5 = version >= (3, 4), version >= (3, 5)
    return replace(_AIRFLOW_3, warns_of_group_loops=from_3_4, refuses_nan_xcoms=from_3_4, refuses_group_loops=from_3_5)


def is_removed(name: str) -> bool:
    """Tell whether Airflow 3 lacks a dotted name."""
    return bool(_NOT_IN_3.match(name))


def is_forwarded(name: str) -> bool:
    """Tell whether Airflow 3 still takes a dotted name that has moved, and only warns of it."""
    return bool(_FORWARDED_IN_3.fullmatch(name))


def replacement_on_3(name: str) -> str | None:
    """Tell what takes the place of a module, or of a name in one, that Airflow 3 lacks."""
    return _AIRFLOW_3.replacement(name) or _AIRFLOW_3.replacement(_AIRFLOW_3.lacks(name) or "")
