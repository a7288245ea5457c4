import select
import socket
from pathlib import Path

import pytest

from dagqa.worker.host.version import VERSION
from tests.running.cases import CLEAN, EXPLORED, FAULTY, UNVERIFIABLE, Case, python
from tests.support.projects import check, findings_in

pytestmark = pytest.mark.airflow

SETTINGS = '[dag.declared_volatile]\nvolatile = ["loaded_at"]'
PLUGIN = """
from airflow.plugins_manager import AirflowPlugin

def loud(text):
    return text.upper()

class Shop(AirflowPlugin):
    name, macros = "shop", [loud]
"""
EXTERNAL = """
import sys
@task.external_python(python=sys.executable)
def work():
    from datetime import date
    from airflow.sdk import Variable
    with open(f"{Variable.get('name')}_{date.today()}.json", "w") as out:
        out.write('[{"id": 1}]')
work()
"""
FACTORY = """
import os
from datetime import date, datetime
from airflow import DAG
from airflow.operators.python import PythonOperator

TODAY = date.today()

def write(number, ds):
    if number == 5:
        os._exit(1)
    print(ds, file=open(f"{TODAY if number == 9 else ds}.txt", "a" if number == 7 else "w"))

for number in range(24):
    with DAG(f"made_{number}", schedule="@daily", start_date=datetime(2025, 1, 1 + number), catchup=False):
        PythonOperator(task_id="work", python_callable=write, op_args=[number])
"""


def dag_files(cases, port=0):
    return {f"dags/{name}.py": case.source(name).replace("PORT", str(port)) for name, case in cases.items()}


def verdict(results, name):
    [dag] = [dag for dag in results.dags if dag.dag_id == name]
    return dag


def only_finding(results, name, case):
    [finding] = findings_in(results, f"dags/{name}.py")
    marked = next(number for number, line in enumerate(case.source(name).splitlines(), 1) if "# here" in line)
    assert (finding.rule, finding.task_id, finding.line) == (case.expected, "work", marked)
    return finding


@pytest.fixture(scope="module")
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("verdicts")


@pytest.fixture(scope="module")
def results(root, listener):
    files = dag_files(FAULTY | CLEAN | UNVERIFIABLE, listener.getsockname()[1])
    files["dags/helper.py"] = 'def add(ds=None):\n    print(ds, file=open("days.txt", "a"))'
    files["dags/through_helper.py"] = Case("", "import helper\ntask(helper.add)()").source("through_helper")
    files["dags/breaks_dagqa.py"] = python("", "import gc\ngc.collect = None").source("breaks_dagqa")
    files["plugins/shop.py"] = PLUGIN
    return check(root, {**files, "dagqa.toml": SETTINGS, "input.csv": "a"}, select=("rerun",))


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_found_on_its_line(results, name):
    assert verdict(results, name).rerun == "not-idempotent", verdict(results, name).reason
    only_finding(results, name, FAULTY[name])


@pytest.mark.parametrize("name", CLEAN)
def test_a_look_alike_is_idempotent(results, name):
    assert findings_in(results, f"dags/{name}.py") == []
    assert verdict(results, name).rerun == "idempotent", verdict(results, name).reason


@pytest.mark.parametrize("name", UNVERIFIABLE)
def test_what_cannot_run_says_why(results, name):
    assert verdict(results, name).rerun == "not-verified"
    assert UNVERIFIABLE[name].expected in verdict(results, name).reason


def test_a_finding_gives_the_difference_the_remedy_and_the_command(results):
    finding = only_finding(results, "appends", FAULTY["appends"])
    assert finding.message == "Running 2025-01-02 again changed 2025-01-02.jsonl: 1 record became 2."
    assert '"w"' in finding.fix
    assert "dags/appends.py" in finding.again


def test_a_wall_clock_field_is_a_warning_that_names_the_setting(results):
    finding = only_finding(results, "stamps_rows", FAULTY["stamps_rows"])
    assert finding.severity == "warning"
    assert 'volatile = ["loaded_at"]' in finding.fix


def test_the_upstream_line_that_drew_the_value_is_named(results):
    finding = only_finding(results, "random_upstream", FAULTY["random_upstream"])
    assert f"Chance comes in at dags/random_upstream.py:{finding.line - 3}." in finding.detail


def test_a_task_in_a_helper_fails_its_dag_file(results):
    [finding] = findings_in(results, "dags/through_helper.py")
    assert (finding.path, finding.line) == ("dags/helper.py", 2)
    [file] = [file for file in results.files if file.path == "dags/through_helper.py"]
    assert file.checks["rerun"].status == "failed"


def test_nothing_real_was_touched(results, root, listener):
    assert {path.name for path in root.iterdir()} == {".git", "dags", "plugins", "dagqa.toml", "input.csv"}
    assert not Path("/tmp/dagqa-test-appends.txt").exists()
    assert not select.select([listener], [], [], 0)[0]


def test_each_dag_of_a_factory_gets_its_own_verdict(tmp_path):
    results = check(tmp_path, {"dags/factory.py": FACTORY}, select=("rerun",))
    others = {dag.dag_id: dag.rerun for dag in results.dags if dag.rerun != "idempotent"}
    assert others == {"made_5": "not-verified", "made_7": "not-idempotent", "made_9": "not-idempotent"}
    assert {finding.dag_id: finding.rule for finding in results.findings if not finding.suspected} == {
        "made_7": "rerun-changes-output",
        "made_9": "output-follows-wall-clock",
    }


def test_a_task_that_breaks_dagqa_fails_only_its_own_dag(results):
    assert verdict(results, "breaks_dagqa").rerun == "not-verified"
    assert [finding.rule for finding in findings_in(results, "dags/breaks_dagqa.py")] == ["run-crashed"]


@pytest.mark.skipif(VERSION < (3, 2), reason="another Python could not ask for Variables before")
def test_another_python_gets_the_variables_and_the_clock(tmp_path):
    files = {"dags/external.py": Case("", EXTERNAL).source("external"), "dagqa.toml": "variables = {name = 'shop'}"}
    [dataset] = check(tmp_path, files, select=("data",)).data
    assert dataset.path == "shop_2025-01-02.json"


@pytest.mark.smoke
def test_each_scenario_works_on_this_airflow(tmp_path):
    names = ["inserts", "shell_date", "marker_first", "deletes_newer"]
    cases = {name: FAULTY[name] for name in names} | {"waits_for_the_time": CLEAN["waits_for_the_time"]}
    results = check(tmp_path, dag_files(cases), select=("rerun",))
    assert verdict(results, "waits_for_the_time").rerun == "idempotent", verdict(results, "waits_for_the_time").reason
    for name in names:
        only_finding(results, name, cases[name])


def test_only_exploration_catches_a_fault_of_some_dates_or_params(tmp_path):
    assert check(tmp_path, dag_files(EXPLORED), select=("rerun",)).findings == []
    results = check(tmp_path, select=("rerun",), explore=25)
    found = {name: only_finding(results, name, case) for name, case in EXPLORED.items() if name != "sound"}
    assert verdict(results, "sound").rerun == "idempotent"
    assert found["leap_day"].detail == ("Found by: run 2028-02-29.",)
    assert found["month_end"].detail[0] == "Found by: run 2025-01-31, then clear 2025-01-31 and run it again."
    assert '{"size": 2}' in found["by_param"].detail[0]
    assert "explore 25" in found["by_param"].again


@pytest.mark.skipif(not (2, 10) <= VERSION < (3,), reason="only these pickle XComs and check executors as they load")
def test_pickled_xcoms_and_the_projects_executors(tmp_path):
    passing = 'task(task_id="make")(lambda: {"n": 1j})()'
    cases = {
        "pickles": Case("", f'task(task_id="work")(lambda value: print(value, file=open("all", "a")))({passing})'),
        "local": Case("", 'BashOperator(task_id="work", bash_command="true", executor="LocalExecutor")'),
        "celery": Case("", 'BashOperator(task_id="work", bash_command="true", executor="CeleryExecutor")'),
    }
    env = "AIRFLOW__CORE__ENABLE_XCOM_PICKLING=true\nAIRFLOW__CORE__EXECUTOR=SequentialExecutor,LocalExecutor"
    results = check(tmp_path, {**dag_files(cases), ".env": env}, select=("load", "rerun"))
    assert (verdict(results, "pickles").rerun, verdict(results, "local").rerun) == ("not-idempotent", "idempotent")
    assert "CeleryExecutor" in findings_in(results, "dags/celery.py")[0].message
