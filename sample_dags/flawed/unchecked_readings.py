"""data: a reading without a sensor, and a humidity that cannot be."""

import json
from pathlib import Path

import pendulum
from airflow.sdk import DAG, task

READINGS = [
    {"sensor": "cellar", "humidity": 71},
    {"sensor": None, "humidity": 48},
    {"sensor": "attic", "humidity": 412},
]

with DAG("unchecked_readings", schedule="@daily", start_date=pendulum.datetime(2025, 1, 1, tz="UTC"), catchup=False):

    @task
    def save_readings(ds=None):
        Path("data").mkdir(exist_ok=True)
        Path(f"data/readings_{ds}.json").write_text(json.dumps(READINGS))

    save_readings()
