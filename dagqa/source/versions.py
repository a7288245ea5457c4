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

REMOVED_NAMES = {
    "execution_date": "logical_date",
    "next_execution_date": "data_interval_end",
    "next_ds": "data_interval_end | ds",
    "next_ds_nodash": "data_interval_end | ds_nodash",
    "prev_ds": "macros.ds_add(ds, -1)",
    "prev_ds_nodash": "(logical_date - macros.timedelta(days=1)) | ds_nodash",
    "prev_execution_date": "logical_date - macros.timedelta(days=1)",
    "prev_execution_date_success": "prev_data_interval_start_success",
    "yesterday_ds": "macros.ds_add(ds, -1)",
    "yesterday_ds_nodash": "(logical_date - macros.timedelta(days=1)) | ds_nodash",
    "tomorrow_ds": "macros.ds_add(ds, 1)",
    "tomorrow_ds_nodash": "(logical_date + macros.timedelta(days=1)) | ds_nodash",
    "triggering_dataset_events": "triggering_asset_events",
    "conf": "dag_run.conf",
}
"""What Airflow 3 took out of the context, each with what takes its place on a daily schedule."""

_CURRENT_NAMES = DATED_NAMES | frozenset({
    "conn", "dag", "dag_run", "exception", "expanded_ti_count", "inlet_events", "inlets", "macros",
    "map_index_template", "outlet_events", "outlets", "params", "prev_data_interval_end_success",
    "prev_data_interval_start_success", "prev_end_date_success", "prev_start_date_success", "reason", "run_id",
    "task", "task_instance", "task_instance_key_str", "task_reschedule_count", "test_mode", "ti",
    "triggering_asset_events", "try_number", "var", "partition_key", "partition_date", "task_state_store",
    "asset_state_store",
})  # fmt: skip
CONTEXT_NAMES = _CURRENT_NAMES | frozenset(REMOVED_NAMES)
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
    r"airflow\.utils\.dates.*": "use a fixed date: Airflow 3 has no days_ago.",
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
