"""One DAG for each region in config/regions.yaml. A small local file is cheap enough to read on every parse."""

from pathlib import Path

import pendulum
import yaml

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2
    from airflow.decorators import task
    from airflow.models import DAG

REGIONS = yaml.safe_load((Path(__file__).parent / "config/regions.yaml").read_text(encoding="utf-8"))


@task
def write_report(region: str, store: str, ds=None) -> None:
    path = Path("data/reports", region, ds, f"{store}.txt")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"Report of {store} for {ds}\n", encoding="utf-8")


for region, settings in REGIONS.items():
    with DAG(
        f"report_{region}",
        schedule=settings["schedule"],
        start_date=pendulum.datetime(2025, 1, 1, tz="Europe/London"),
        catchup=False,
    ):
        write_report.partial(region=region).expand(store=settings["stores"])
