"""The `run` check on what real runs show."""

import select
import socket

import pytest

from dagqa.worker.host.version import VERSION
from tests.running.cases import Case
from tests.running.failure_cases import CALLBACKS, EXCUSED, FAULTS, FILES, HANDOFFS, ONE_CAUSE, SOUND, with_callback
from tests.running.test_verdicts import dag_files, verdict
from tests.support.projects import check, findings_in, rules_in

pytestmark = pytest.mark.airflow


@pytest.fixture(scope="module")
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture(scope="module")
def results(tmp_path_factory, listener):
    files = dag_files(FAULTS | EXCUSED | SOUND | CALLBACKS | HANDOFFS | ONE_CAUSE, listener.getsockname()[1])
    files["dags/in_a_helper.py"] = Case("", 'import tools\ntask(tools.half)("a")').source("in_a_helper")
    return check(tmp_path_factory.mktemp("failures"), files | FILES, select=("run", "templates"))


def outcome(results, name):
    return next(file for file in results.files if file.path == f"dags/{name}.py").checks["run"]


def assert_found(results, name, case, rule):
    found = findings_in(results, f"dags/{name}.py")
    assert [finding.rule for finding in found] == [rule], outcome(results, name)
    marked = next(number for number, line in enumerate(case.source(name).splitlines(), 1) if "# here" in line)
    assert (found[0].line, found[0].severity) == (marked, "error")
    assert case.expected in f"{found[0].message} {found[0].fix}"


@pytest.mark.parametrize("name", FAULTS)
def test_a_crash_by_the_dags_own_fault_is_an_error_on_its_line(results, name):
    assert_found(results, name, FAULTS[name], "task-fails")


@pytest.mark.parametrize("name", EXCUSED)
def test_any_other_failure_is_not_verified_and_says_why(results, name):
    assert findings_in(results, f"dags/{name}.py") == []
    assert outcome(results, name).status == "not-verified"
    assert EXCUSED[name].expected in outcome(results, name).reason


@pytest.mark.parametrize("name", SOUND)
def test_a_look_alike_passes(results, name):
    assert outcome(results, name).status == "passed", (outcome(results, name), findings_in(results, f"dags/{name}.py"))


@pytest.mark.parametrize("name", CALLBACKS)
def test_a_callback_that_crashes_is_an_error(results, name):
    assert_found(results, name, CALLBACKS[name], "callback-fails")


@pytest.mark.parametrize("name", HANDOFFS)
def test_data_passed_in_memory_is_an_error_that_names_it(results, name):
    assert_found(results, name, HANDOFFS[name], "data-passed-in-memory")
    assert findings_in(results, f"dags/{name}.py")[0].task_id == "work"


@pytest.mark.parametrize("name", ONE_CAUSE)
def test_one_cause_gives_one_finding(results, name):
    assert rules_in(results, f"dags/{name}.py") == [ONE_CAUSE[name].expected]


def test_a_crash_in_a_helper_fails_the_dag_file(results):
    [finding] = findings_in(results, "dags/in_a_helper.py")
    assert (finding.path, finding.line, outcome(results, "in_a_helper").status) == ("dags/tools.py", 2, "failed")


def test_a_failure_callback_that_posts_hides_no_failed_rerun(tmp_path, listener):
    case = with_callback("", 'socket.create_connection(("127.0.0.1", PORT))', "on_failure_callback", "os.mkdir(ds)")
    results = check(tmp_path, dag_files({"alerts": case}, listener.getsockname()[1]), select=("run", "rerun"))
    assert (verdict(results, "alerts").rerun, rules_in(results, "dags/alerts.py")) == (
        "not-idempotent",
        ["rerun-fails"],
    )
    assert not select.select([listener], [], [], 0)[0]


@pytest.mark.skipif(VERSION < (3, 3), reason="there is no task state store")
def test_a_rerun_must_hold_with_the_task_state_kept_and_discarded(tmp_path):
    def using_state(code):
        return Case(
            "", f"@task\ndef work(ds=None, task_state_store=None):\n    store = task_state_store\n    {code}\nwork()"
        )

    cases = {
        "counts": using_state('store.set("n", (store.get("n") or 0) + 1); Path(ds).write_text(str(store.get("n")))'),
        "guards": using_state('store.get("done") or print(ds, file=open("all", "a")); store.set("done", True)'),
        "holds": using_state('store.get("done") or Path(ds).write_text(ds); store.set("done", True)'),
    }
    results = check(tmp_path, dag_files(cases), select=("rerun",))
    assert [verdict(results, name).rerun for name in cases] == ["not-idempotent", "not-idempotent", "idempotent"]
    assert "keeps the task state store" in findings_in(results, "dags/counts.py")[0].detail[0]
