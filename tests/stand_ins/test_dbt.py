"""dbt, from Bash and from Cosmos. A verdict starts it a dozen times, so only `make test-dbt` runs the real one."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from dagqa.services.postgres import KIND
from tests.support.projects import check
from tests.support.services import dag_file, found, needs_postgres, outcome

MODEL = "{{ config(materialized='incremental'%s) }} SELECT DATE '{{ var('day', '2025-01-01') }}' AS day, 1 AS sold"
FILES = {
    "shop/dbt_project.yml": "{name: shop, profile: shop, version: '1.0'}",
    "shop/profiles.yml": """
        shop:
          target: duckdb
          outputs:
            duckdb: {type: duckdb, path: "{{ env_var('SHOP', 'shop.duckdb') }}"}
            postgres: {type: postgres, host: db.invalid, port: 5432, user: me, pass: "{{ env_var('UNSET') }}",
                       dbname: analytics, schema: marts}
    """,
    "shop/models/keyed.sql": MODEL % ", unique_key='day'",
    "shop/models/keyless.sql": MODEL % "",
}
TOP = """
    import os
    from airflow.providers.standard.operators.bash import BashOperator
    SHOP = Path(__file__).parents[1] / "shop"
"""
BASH = """
    command = "dbt run --profiles-dir . --target TARGET -s MODEL --vars 'day: {{ ds }}'"
    BashOperator(task_id="dbt", bash_command=command, cwd=str(SHOP))
"""
COSMOS = """
    from cosmos import DbtTaskGroup, ProfileConfig, ProjectConfig, RenderConfig
    from cosmos.profiles import PostgresUserPasswordProfileMapping
    os.environ["SHOP"] = str(SHOP / "shop.duckdb")
    mapping = PostgresUserPasswordProfileMapping("warehouse", {"schema": "marts"})
    file = SHOP / "profiles.yml"
    source = {"profile_mapping": mapping} if "TARGET" == "postgres" else {"profiles_yml_filepath": file}
    DbtTaskGroup(
        project_config=ProjectConfig(SHOP),
        profile_config=ProfileConfig("shop", "TARGET", **source),
        render_config=RenderConfig(select=["MODEL"]),
        operator_args={"vars": {"day": "{{ ds }}"}},
    )
"""


@pytest.mark.parametrize(
    ("command", "is_dbt"),
    [
        (["bash", "-c", "cd shop && /opt/bin/dbt run"], True),
        ("dbt --no-use-colors build", True),
        (["bash", "-c", "bash nightly.sh"], True),
        (["/opt/dbt/bin/python", "-c", "pass"], False),
        ("ls /opt/dbt", False),
    ],
)
def test_only_a_command_that_starts_dbt_opens_postgres(tmp_path, command, is_dbt):
    (tmp_path / "nightly.sh").write_text("set -e\ndbt seed\n")
    assert KIND.wants(subprocess.Popen.__new__(subprocess.Popen), command, cwd=tmp_path) == is_dbt


@pytest.mark.parametrize("target", ["duckdb", pytest.param("postgres", marks=needs_postgres)])
@pytest.mark.parametrize("body", [BASH, COSMOS], ids=["bash", "cosmos"])
def test_an_incremental_model_needs_its_unique_key(tmp_path, monkeypatch, body, target):
    if not find_spec("cosmos"):
        pytest.skip("`make test-dbt` installs dbt and Cosmos.")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    dags = {
        f"dags/{model}.py": dag_file(model, body.replace("TARGET", target).replace("MODEL", model), TOP)
        for model in ("keyed", "keyless")
    }
    results = check(tmp_path, FILES | dags, select=("load", "top-level", "rerun", "run"))
    assert (outcome(results, "keyed").rerun, outcome(results, "keyed").reason) == ("idempotent", None)
    assert found(results, "keyed") == []
    assert {file.checks["load"].status for file in results.files} == {"passed"}
    [finding] = found(results, "keyless")
    assert "keyless of" in finding.message
    assert "1 row became 2" in finding.message
