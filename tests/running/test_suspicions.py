from dagqa.discovery import discover
from dagqa.engine import lint
from dagqa.options import Options
from tests.support.projects import write_project

LOADS = """
from airflow import DAG
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator

with DAG("loads", schedule=None):
    SQLExecuteQueryOperator(task_id="check", conn_id="db", sql="{reads}")
    SQLExecuteQueryOperator(task_id="clear", conn_id="db", sql="DELETE FROM sales_1; DELETE FROM stock_{{{{ ds }}}}")
    SQLExecuteQueryOperator(task_id="load", conn_id="db", sql="{inserts}")
"""


def test_a_dag_with_thousands_of_operations_is_still_suspected(tmp_path):
    reads = ";".join(f"SELECT 1 FROM t{number}" for number in range(2500))
    inserts = ";".join(f"INSERT INTO {table} VALUES (1)" for table in ("sales_1", "sales_10", "stock_7"))
    project = discover(write_project(tmp_path, {"dags/loads.py": LOADS.format(reads=reads, inserts=inserts)}))
    [finding] = lint(project, Options(select=("append-without-delete",))).findings
    assert finding.message.startswith("This appends to sales_10,")
