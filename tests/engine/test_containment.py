"""Nothing in one DAG, file or setting costs the others their result."""

import pytest

from tests.running.cases import Case, python
from tests.support.projects import check, rules_in, run_module, write_project

pytestmark = pytest.mark.airflow

SOUND = python("", "Path(ds).write_text(ds)")
BREAKS_ITS_PARSE = "import threading\nthreading.active_count = None"
RUNS_A_PROGRAM = python("", "if not ds:\n    import dagqa.__main__")


def test_a_worker_that_breaks_costs_one_file_or_one_dag(tmp_path):
    cases = {
        "breaks_its_parse": Case("", BREAKS_ITS_PARSE),
        "breaks_its_report": python("", "import dagqa.worker.running.proving as p\np.decide = None"),
        "imports_a_program": RUNS_A_PROGRAM,
        "imports_it_too": RUNS_A_PROGRAM,
        "sound": SOUND,
    }
    files = {f"dags/{name}.py": case.source(name) for name, case in cases.items()}
    results = check(tmp_path, files, select=("load", "rerun"))
    assert {dag.dag_id for dag in results.dags if dag.rerun == "idempotent"} >= {"sound"}
    assert rules_in(results, "dags/breaks_its_parse.py") == ["parse-does-not-finish"]
    assert rules_in(results, "dags/breaks_its_report.py") == ["run-crashed"]
    assert not results.passed


def test_a_setting_that_breaks_the_warm_up_costs_nothing(tmp_path):
    # Only a DAG with a cron schedule reads this setting, as dagqa's own does.
    dag = SOUND.source("sound").replace("'@daily'", "None")
    files = {"dags/sound.py": dag, ".env": "AIRFLOW__SCHEDULER__CREATE_CRON_DATA_INTERVALS=perhaps"}
    [result] = check(tmp_path, files, select=("rerun",)).dags
    assert result.rerun == "idempotent", result.reason


def test_a_failing_test_shows_no_log_of_the_warm_up(tmp_path):
    test = "def test_it(run_task):\n    run_task('sound', 'work')\n    assert False"
    write_project(tmp_path, {"dags/sound.py": python("", "pass").source("sound"), "test_it.py": test})
    done = run_module(tmp_path, "pytest", "--log-level=INFO", "-p", "no:cacheprovider")
    assert "assert False" in done.stdout and "1 failed" in done.stdout
    assert "rehearsal" not in (done.stdout + done.stderr).lower()
