"""Loads the day that `extract_orders` names. The key makes a second load replace the first."""

import json
from pathlib import Path

from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.sdk import DAG, Asset, task

ROOT = Path(__file__).parents[1]
ORDERS = Asset("orders")

with DAG("load_orders", schedule=None):

    @task(outlets=[ORDERS])
    def load(dag_run=None, outlet_events=None):
        day = dag_run.conf["day"]
        orders = json.loads((ROOT / "data" / f"orders_{day}.json").read_text())
        rows = [(order["order_id"], order["day"], order["amount"]) for order in orders]
        hook = PostgresHook("warehouse")
        hook.run("CREATE TABLE IF NOT EXISTS orders (order_id int PRIMARY KEY, day date, amount numeric)")
        hook.insert_rows("orders", rows, ["order_id", "day", "amount"], replace=True, replace_index="order_id")
        outlet_events[ORDERS].extra = {"day": day, "rows": len(rows)}

    load()
