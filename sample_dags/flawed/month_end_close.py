"""rerun, on the last day of a month only. It passes until `--explore 40` tries such a day."""

from pathlib import Path

import pendulum
from airflow.sdk import DAG, task

with DAG("month_end_close", schedule="@daily", start_date=pendulum.datetime(2025, 1, 1, tz="UTC"), catchup=False):

    @task
    def close_books(ds=None):
        day = pendulum.parse(ds)
        ledger = Path("data/ledger", f"{ds}.txt")
        ledger.parent.mkdir(parents=True, exist_ok=True)
        is_month_end = day.day == day.days_in_month
        earlier = ledger.read_text() if is_month_end and ledger.exists() else ""
        ledger.write_text(f"{earlier}closed {ds}\n")

    close_books()
