"""Loads a day's orders into SQLite, with a task group, a branch and XComs."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pendulum

try:
    from airflow.sdk import dag, task, task_group
except ImportError:  # Airflow 2
    from airflow.decorators import dag, task, task_group

DATABASE = Path("data/orders.db")
PRICES_IN_CENTS = {"tea": 350, "coffee": 420, "cake": 510}


@dag(schedule="0 2 * * *", start_date=pendulum.datetime(2025, 1, 1, tz="UTC"), catchup=False, max_active_runs=1)
def orders_etl():
    @task
    def extract(logical_date=None) -> list[dict]:
        """Stands for a shop's system: the same day always gives the same orders."""
        return [{"item": item, "quantity": (logical_date.day + n) % 4} for n, item in enumerate(PRICES_IN_CENTS)]

    @task_group
    def transform(orders):
        @task
        def drop_empty(orders: list[dict]) -> list[dict]:
            return [order for order in orders if order["quantity"] > 0]

        @task
        def add_totals(orders: list[dict]) -> list[dict]:
            return [{**order, "cents": order["quantity"] * PRICES_IN_CENTS[order["item"]]} for order in orders]

        return add_totals(drop_empty(orders))

    @task.branch
    def any_orders(orders: list[dict]) -> str:
        return "load" if orders else "report_quiet_day"

    @task
    def load(orders: list[dict], ds=None) -> None:
        """Replaces the day's rows in one transaction, so a rerun or a retry leaves one copy."""
        DATABASE.parent.mkdir(exist_ok=True)
        with closing(sqlite3.connect(DATABASE)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS orders (day TEXT, item TEXT, quantity INT, cents INT)")
            database.execute("DELETE FROM orders WHERE day = ?", (ds,))
            rows = [(ds, order["item"], order["quantity"], order["cents"]) for order in orders]
            database.executemany("INSERT INTO orders VALUES (?, ?, ?, ?)", rows)

    @task
    def report_quiet_day(ds=None) -> None:
        print(f"No orders on {ds}.")

    orders = transform(extract())
    any_orders(orders) >> [load(orders), report_quiet_day()]


orders_etl()
