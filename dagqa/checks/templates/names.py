"""The names in a template's context. A real render knows better; these serve when there is only the source."""

DATED = frozenset({
    "ds", "ds_nodash", "ts", "ts_nodash", "ts_nodash_with_tz", "logical_date", "data_interval_start",
    "data_interval_end",
})  # fmt: skip
"""What a run without a logical date lacks on Airflow 3."""

REMOVED_IN_3 = {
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
"""Each with what takes its place; for the previous date, on a daily schedule."""

CURRENT = DATED | frozenset({
    "conn", "dag", "dag_run", "exception", "expanded_ti_count", "inlet_events", "inlets", "macros",
    "map_index_template", "outlet_events", "outlets", "params", "prev_data_interval_end_success",
    "prev_data_interval_start_success", "prev_end_date_success", "prev_start_date_success", "reason", "run_id",
    "task", "task_instance", "task_instance_key_str", "task_reschedule_count", "test_mode", "ti",
    "triggering_asset_events", "try_number", "var", "partition_key", "partition_date", "task_state_store",
    "asset_state_store",
})  # fmt: skip
ALL = CURRENT | REMOVED_IN_3.keys()
