"""The flawed twin of `load_orders` whose table has no key, so that a second load adds the day again."""

import json
from pathlib import Path

from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.sdk import DAG, task

ROOT = Path(__file__).parents[1]

with DAG("load_orders_twice", schedule=None):

    @task
    def load(dag_run=None):
        orders = json.loads((ROOT / "data" / f"orders_{dag_run.conf['day']}.json").read_text())
        hook = PostgresHook("warehouse")
        hook.run("CREATE TABLE IF NOT EXISTS order_log (order_id int, day date, amount numeric)")
        hook.insert_rows("order_log", [(order["order_id"], order["day"], order["amount"]) for order in orders])

    load()
