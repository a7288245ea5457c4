"""Generated Airflow projects of several shapes. The same size always gives the same project."""

import random
from pathlib import Path

IMPORTS = """
import json
from datetime import datetime, timedelta
from pathlib import Path

try:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.operators.python import PythonOperator
    from airflow.sdk import DAG, TaskGroup, chain, task
except ImportError:
    from airflow import DAG
    from airflow.decorators import task
    from airflow.models.baseoperator import chain
    from airflow.operators.bash import BashOperator
    from airflow.operators.empty import EmptyOperator
    from airflow.operators.python import PythonOperator
    from airflow.utils.task_group import TaskGroup

from common import DEFAULT_ARGS, save
"""
COMMON = """
from datetime import timedelta
from pathlib import Path

DEFAULT_ARGS = {"owner": "data", "retries": 1, "retry_delay": timedelta(minutes=5)}


def save(name, day, rows):
    folder = Path("out", name)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{day}.csv").write_text("".join(f"{row}\\n" for row in rows))
"""
SCHEDULES = ["@daily", "0 6 * * *", "30 2 * * 1-5", "@hourly", "0 0 1 * *"]
BARE_TEST = """
import sys
from pathlib import Path

try:
    from airflow.dag_processing.dagbag import DagBag
except ImportError:
    from airflow.models import DagBag


def test_dags_load():
    folder = Path(__file__).parents[1] / "dags"
    sys.path.append(str(folder))
    bag = DagBag(folder)
    assert bag.dags and not bag.import_errors
"""


def taskflow(name: str, tasks: int) -> str:
    return f"""
    @task
    def extract():
        return list(range(50))

    @task
    def transform(rows, factor):
        return [row * factor for row in rows]

    @task
    def load(rows, target, ds=None):
        save(target, ds, rows)

    rows = extract()
    for step in range({tasks - 3}):
        rows = transform.override(task_id=f"transform_{{step}}")(rows, 2)
    load(rows, "{name}/a") >> load(rows, "{name}/b")
"""


def operators(name: str, tasks: int) -> str:
    middle = "".join(
        f"""        PythonOperator(task_id="part_{part}", python_callable=save, """
        f"""op_args=["{name}/{part}", "{{{{ ds }}}}", [{part}]]),\n"""
        for part in range(tasks - 3)
    )
    return f"""
    start = EmptyOperator(task_id="start")
    parts = [\n{middle}    ]
    announce = BashOperator(task_id="announce", bash_command="echo {name} {{{{ ds_nodash }}}}")
    start >> parts >> announce >> EmptyOperator(task_id="end")
"""


def groups(name: str, tasks: int) -> str:
    return f"""
    stages = []
    for region in range({tasks // 2}):
        with TaskGroup(f"region_{{region}}") as stage:
            count = PythonOperator(task_id="count", python_callable=lambda ds: len(ds))
            count >> PythonOperator(
                task_id="save", python_callable=save, op_args=[f"{name}/{{region}}", "{{{{ ds }}}}", [count.output]]
            )
        stages.append(stage)
    chain(*stages)
"""


def dag_file(name: str, body: str, schedule: str = "@daily") -> str:
    arguments = f'schedule="{schedule}", start_date=datetime(2025, 1, 1), catchup=False, default_args=DEFAULT_ARGS'
    return f'{IMPORTS}\nwith DAG("{name}", {arguments}):{body}'


def write(root: Path, files: dict[str, str]) -> Path:
    files = {
        "dags/common.py": COMMON,
        "peer/test_bare.py": BARE_TEST,
        "pytest.ini": "[pytest]\ntestpaths = dags",
        **files,
    }
    (root / ".git").mkdir(parents=True)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def varied(root: Path, count: int) -> Path:
    """One DAG a file, of 8 to 12 tasks, in three styles."""
    chance = random.Random(count)
    files = {}
    for number in range(count):
        name, shape = f"dag_{number}", (taskflow, operators, groups)[number % 3]
        files[f"dags/{name}.py"] = dag_file(name, shape(name, chance.randint(8, 12)), chance.choice(SCHEDULES))
    return write(root, files)


def one_dag(root: Path, body: str) -> Path:
    return write(root, {"dags/large.py": dag_file("large", f"\n    {body}\n")})


def factory(root: Path, count: int) -> Path:
    source = f"""{IMPORTS}
for number in range({count}):
    with DAG(f"made_{{number}}", schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False):
        EmptyOperator(task_id="start") >> PythonOperator(
            task_id="save", python_callable=save, op_args=[str(number), "{{{{ ds }}}}", [number]]
        )
"""
    return write(root, {"dags/factory.py": source})


def with_bigquery(root: Path, count: int) -> Path:
    """DAGs that load a day's file from GCS into its partition, and then sum it up in another table."""
    body = """
    from airflow.providers.google.cloud.operators.bigquery import BigQueryInsertJobOperator
    from airflow.providers.google.cloud.transfers.gcs_to_bigquery import GCSToBigQueryOperator

    sql = "DELETE mart.NAME WHERE day = '{{ ds }}'; INSERT mart.NAME SELECT day, SUM(n) FROM raw.NAME "
    GCSToBigQueryOperator(
        task_id="load", bucket="landing", source_objects="{{ ds }}.csv", write_disposition="WRITE_TRUNCATE",
        destination_project_dataset_table="raw.NAME${{ ds_nodash }}", autodetect=None,
    ) >> BigQueryInsertJobOperator(
        task_id="sum_up",
        configuration={"query": {"query": sql + "WHERE day = '{{ ds }}' GROUP BY day", "useLegacySql": False}},
    )
"""
    names = [f"dag_{number}" for number in range(count)]
    files = {f"dags/{name}.py": dag_file(name, body.replace("NAME", name)) for name in names}
    tables = (f"{dataset}.{name}" for name in names for dataset in ("raw", "mart"))
    files["seed.sql"] = "".join(f"CREATE TABLE {table} (day DATE, n INT64) PARTITION BY day;\n" for table in tables)
    files |= {f"gcs/landing/2025-01-0{day}.csv": f"2025-01-0{day},{day}\n" * 50 for day in (1, 2, 3)}
    return write(root, files | {"dagqa.toml": 'bigquery.seed = "seed.sql"\ngcs.seed = "gcs"'})


def with_bash(root: Path, count: int) -> Path:
    """DAGs of six tasks, half of them Bash, that read an input file through the shell."""
    body = """
    numbers = task(lambda: list(range(20)), task_id="numbers")()
    store = PythonOperator(task_id="store", python_callable=save, op_args=["NAME", "{{ ds }}", numbers])
    folder = "cd $AIRFLOW_HOME/out/NAME && "
    (
        store
        >> BashOperator(task_id="join", bash_command=folder + "cat ../../input.csv {{ ds }}.csv > {{ ds }}.all")
        >> BashOperator(task_id="count", bash_command=folder + "wc -l < {{ ds }}.all > {{ ds }}.count")
        >> BashOperator(task_id="announce", bash_command="echo NAME {{ ds }}")
        >> EmptyOperator(task_id="end")
    )
"""
    files = {f"dags/dag_{n}.py": dag_file(f"dag_{n}", body.replace("NAME", f"dag_{n}")) for n in range(count)}
    return write(root, {**files, "input.csv": "100\n"})


def with_pandas_and_failures(root: Path, count: int) -> Path:
    """Every file imports pandas. A third of them lack a package, and a sixth raise."""
    varied(root, count)
    tops = ["", "import in_house_client\n", "", "import in_house_client\n", "", "RETRIES = int('three')\n"]
    for number in range(count):
        file = root / f"dags/dag_{number}.py"
        file.write_text(f"import pandas\n{tops[number % 6]}{file.read_text()}")
    return root


PROVIDER_TASKS = {
    "google.cloud.operators.bigquery import BigQueryInsertJobOperator": 'configuration={"query": {}}',
    "google.cloud.transfers.gcs_to_bigquery import GCSToBigQueryOperator": (
        'bucket="raw", source_objects=["{{ ds }}.csv"], destination_project_dataset_table="shop.orders"'
    ),
    "google.cloud.transfers.gcs_to_gcs import GCSToGCSOperator": 'source_bucket="raw", source_object="{{ ds }}.csv"',
    "cncf.kubernetes.operators.pod import KubernetesPodOperator": 'image="etl", arguments=["{{ ds }}"]',
    "google.cloud.operators.kubernetes_engine import GKEStartPodOperator": 'location="eu", cluster_name="etl"',
}
# As in a repository that was written for another Airflow, or whose own packages are not installed.
BROKEN_IMPORTS = [
    "from airflow.contrib.operators import gcs_to_bq",
    "from utils.cloud import submit",
    "from airflow.providers.google.cloud.operators.bigquery import BigQueryExecuteQueryOperator",
    "import in_house_client",
]


def with_providers(root: Path, count: int, failing: int) -> Path:
    """Each file has four tasks of the Google and Kubernetes providers. The failing ones stop at their last import."""
    chance = random.Random(count)
    broken = set(chance.sample(range(count), failing))
    helper = "from airflow.providers.google.cloud.hooks.gcs import GCSHook\nimport in_house_client\n"
    files = {"dags/utils/__init__.py": "", "dags/utils/cloud.py": helper}
    for number in range(count):
        used = chance.sample(list(PROVIDER_TASKS), 2)
        imports = [f"from airflow.providers.{name}" for name in used]
        imports += [chance.choice(BROKEN_IMPORTS)] if number in broken else []
        tasks = [f'{name.split()[-1]}(task_id="t{n}", {PROVIDER_TASKS[name]})' for n, name in enumerate(used * 2)]
        body = f"\n    chain({', '.join(tasks)})\n"
        files[f"dags/dag_{number}.py"] = "\n".join([*imports, dag_file(f"dag_{number}", body)])
    return write(root, files)
