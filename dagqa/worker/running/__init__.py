"""Running a DAG in a sandbox, again and again, to see whether the state stays the same."""
