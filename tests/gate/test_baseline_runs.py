"""A baselined fault of a run excuses no other."""

import json

import pytest

from dagqa.findings import Finding
from dagqa.judging.baseline import split
from dagqa.results import KnownFinding
from tests.running.cases import python
from tests.support.projects import check, run_module, write_project

KNOWN = 'Path(f"{ds}.txt").write_text(str(random.random()))\n'
NEW = {
    "same_scenario": ('print(ds, file=open("sums.txt", "a"))', "rerun-changes-output"),
    "later_scenario": ('Path("latest.txt").write_text(ds)', "backfill-changes-output"),
}


def files(**extra):
    return {f"dags/{name}.py": python("", KNOWN + extra.get(name, "")).source(name) for name in (*NEW, "unchanged")}


@pytest.mark.airflow
def test_a_new_fault_of_a_baselined_task_fails(tmp_path):
    write_project(tmp_path, files() | {"dagqa.toml": 'select = ["rerun"]'})
    assert run_module(tmp_path, "dagqa", "baseline").returncode == 0
    entries = json.loads((tmp_path / "dagqa-baseline.json").read_text())["findings"]
    assert [entry["state"] for entry in entries] == [["*-*-*.txt"]] * 3

    results = check(tmp_path, files(**{name: line for name, (line, _) in NEW.items()}))
    assert {each.dag_id: each.rule for each in results.findings} == {name: rule for name, (_, rule) in NEW.items()}
    assert "New since the baseline: sums.txt (grew)." in results.findings[1].detail
    assert (results.known, results.mended) == (2, [])


@pytest.mark.parametrize(
    ("message", "state", "is_known"),
    [
        ("changed 2025-01-02.csv: 1 record became 2.", ("*-*-*.csv (grew)", "sum.txt"), True),
        ("changed id in target/run.json.", ("target/run.json",), True),
        ("changed id in target/run.json.", ("target/run.json", "table t of a.db (grew)"), False),
        ("changed id in target/run.json.", ("other.json",), False),
        ("failed: FileExistsError: 'a'", ("FileExistsError",), True),
    ],
)
def test_an_entry_of_version_1_covers_what_its_message_names(message, state, is_known):
    old = KnownFinding("a.py", "rule", "write()", message, ["check"], "dag", "task")
    where = {"path": "a.py", "line": 1, "code": "write()", "dag_id": "dag", "task_id": "task"}
    found = Finding(check="rerun", rule="rule", severity="error", message="", fix="", state=state, **where)
    assert bool(split([found], [old], "check")[1]) == is_known
