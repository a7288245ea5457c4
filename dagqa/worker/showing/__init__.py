"""The jobs behind `dagqa run` and `dagqa diff`, which show what a DAG does and judge nothing."""
