"""The hooks, through real git and real pre-commit."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.gate import commit_all, dag, git
from tests.support.projects import run_module, write_project

REPOSITORY = Path(__file__).parents[2]
READS = "from airflow.models import Variable\nTEAM = Variable.get('{}')\n"


@pytest.fixture
def env(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {**os.environ, "PATH": path, "PRE_COMMIT_HOME": str(tmp_path / "pre-commit")}


@pytest.fixture
def project(tmp_path):
    files = {"dags/old.py": dag("old", READS.format("old")), "dags/a.py": dag("a", "import shared")}
    root = write_project(tmp_path / "project", {**files, "dags/shared.py": "TEAM = 'data'\n"})
    commit_all(root)
    return root


def test_adoption(project, env):
    def commit(files):
        git(write_project(project, files), "add", "-A")
        done = git(project, "commit", "-m", "Change", check=False, env=env)
        assert git(project, "diff").stdout == git(project, "ls-files", "-o", "--exclude-standard").stdout == ""
        return done

    for command in (["dagqa", "init"], ["dagqa", "baseline", "--lint"], ["pre_commit", "install"]):
        assert run_module(project, *command, env=env).returncode == 0
    assert commit({"dags/new.py": dag("new")}).returncode == 0
    assert commit({"README.md": "Hello."}).returncode == 0
    blocked = commit({"dags/shared.py": READS.format("team")})
    assert blocked.returncode == 1
    assert all(text in blocked.stderr for text in ("dags/shared.py:2  error", "Via: dags/a.py:3", "Fix: "))
    assert "old.py" not in blocked.stderr


@pytest.mark.parametrize("hook", [pytest.param("dagqa", marks=pytest.mark.installs), "dagqa-check"])
def test_try_repo(tmp_path, project, env, hook):
    hooks = tmp_path / "hooks"
    shutil.copytree(REPOSITORY / "dagqa", hooks / "dagqa", ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".pre-commit-hooks.yaml", "pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, hooks)
    commit_all(hooks)
    # Between them these reach the cron, template, SQL, YAML and .env readers, which the hook's environment must hold.
    scheduled = """
        import datetime
        from airflow import DAG
        from airflow.operators.bash import BashOperator
        from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
        with DAG("s", schedule="0 3 * * *", start_date=datetime.datetime(2020, 1, 1), catchup=True):
            BashOperator(task_id="b", bash_command="echo {{ ds }}")
            SQLExecuteQueryOperator(task_id="q", conn_id="db", sql="INSERT INTO t SELECT * FROM u")
    """
    extras = {".env": "A=1", "docker-compose.yaml": "services: {}", "requirements.txt": "apache-airflow>=2.9"}
    write_project(project, {"dags/s.py": scheduled, "dags/.airflowignore": "x/", **extras})
    files = ["--files", "dags/old.py", "dags/s.py"]
    done = run_module(project, "pre_commit", "try-repo", hooks, hook, *files, env=env)
    assert "exit code: 1" in done.stdout, done.stdout
    assert "dags/old.py:4  error  variable-at-parse-time" in done.stdout
    assert "dags/s.py:5  error" in done.stdout
