"""run: `total` reads the file that `download` writes, and nothing makes it wait."""

from datetime import datetime
from pathlib import Path

from airflow.sdk import DAG, task

with DAG("unordered_tasks", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False):

    @task
    def download(ds=None):
        Path(f"amounts_{ds}.txt").write_text("12 30")

    @task
    def total(ds=None):
        print(sum(map(int, Path(f"amounts_{ds}.txt").read_text().split())))

    download()
    total()
