"""Compares each loaded day with what the load announced, and keeps the result."""

import json
from pathlib import Path

from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.sdk import DAG, Asset, task

ROOT = Path(__file__).parents[1]
ORDERS = Asset("orders")

with DAG("check_orders", schedule=[ORDERS]):

    @task
    def compare(triggering_asset_events=None):
        for event in triggering_asset_events[ORDERS]:
            day, announced = event.extra["day"], event.extra["rows"]
            [found] = PostgresHook("warehouse").get_first("SELECT count(*) FROM orders WHERE day = %s", (day,))
            (ROOT / "data" / f"check_{day}.json").write_text(json.dumps({"announced": announced, "found": found}))

    compare()
