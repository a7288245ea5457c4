"""Turns the day's delivery into JSON, and starts the loads."""

import csv
import json
from datetime import UTC, datetime
from pathlib import Path

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, task

ROOT = Path(__file__).parents[1]

with DAG("extract_orders", schedule="@daily", start_date=datetime(2025, 3, 1, tzinfo=UTC), catchup=False):

    @task
    def extract(ds=None):
        with open(ROOT / "inbox" / f"{ds}.csv", newline="") as delivery:
            orders = [{**row, "day": ds} for row in csv.DictReader(delivery)]
        (ROOT / "data").mkdir(exist_ok=True)
        (ROOT / "data" / f"orders_{ds}.json").write_text(json.dumps(orders))

    extracted = extract()
    for load in ("load_orders", "load_orders_twice"):
        extracted >> TriggerDagRunOperator(task_id=f"start_{load}", trigger_dag_id=load, conf={"day": "{{ ds }}"})
