"""Services and tasks that are stood in for, so that a DAG that needs them can be verified."""
