"""What checking reruns takes without dagqa: a migration, then `dag.test()` twice for each DAG of ./dags."""

import subprocess
import sys
from datetime import UTC, datetime


def main() -> None:
    subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], check=True)
    try:
        from airflow.dag_processing.dagbag import DagBag
    except ImportError:
        from airflow.models import DagBag

    sys.path.append("dags")
    date = datetime(2025, 3, 3, tzinfo=UTC)
    for dag in DagBag("dags").dags.values():
        for _ in range(2):
            run = dag.test(date) if hasattr(dag, "get_dagrun") else dag.test(logical_date=date)
            assert run.state == "success"


if __name__ == "__main__":
    main()
