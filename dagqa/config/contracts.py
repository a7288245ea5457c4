"""`[[tool.dagqa.data]]`: what produced JSON must look like."""

from dagqa.config.table import Table


class Contract(Table):
    files: str | None = None
    xcom: str | None = None
    """The id of the task whose returned value is validated."""
    dag: str | None = None
