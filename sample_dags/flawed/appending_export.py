"""rerun: every run of a day adds that day's orders once more."""

import json
from pathlib import Path

import pendulum
from airflow.sdk import DAG, task

with DAG("appending_export", schedule="@daily", start_date=pendulum.datetime(2025, 1, 1, tz="UTC"), catchup=False):

    @task
    def write_export(ds=None):
        folder = Path("data/orders")
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / f"{ds}.jsonl", "a") as out:
            out.writelines(json.dumps({"order": number, "day": ds}) + "\n" for number in range(40))

    write_export()
