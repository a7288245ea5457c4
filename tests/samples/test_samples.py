import json
from importlib.metadata import version
from pathlib import Path

import pytest

from dagqa import engine
from dagqa.discovery import discover
from dagqa.findings import CHECKS
from dagqa.options import Options
from dagqa.reports.terminal import Style, format_finding
from tests.support.projects import run_module

REPOSITORY = Path(__file__).parents[2]
FLAWED = REPOSITORY / "sample_dags/flawed"

on_airflow_3 = pytest.mark.skipif(version("apache-airflow") < "3", reason="the flawed samples need Airflow 3")


@pytest.fixture(scope="module")
def flawed():
    return engine.check(discover(FLAWED), Options(cache=False))


@pytest.mark.airflow
@pytest.mark.smoke
def test_the_good_samples_pass_every_check(tmp_path):
    options = ["--dagqa-no-cache", f"--dagqa-report={tmp_path}/report.json", "-p", "no:cacheprovider"]
    done = run_module(REPOSITORY, "pytest", "--dagqa", "sample_dags", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["findings"] == []
    gaps = {outcome["reason"] for file in report["files"] for outcome in file["checks"].values()}
    assert gaps == {None}
    assert [dag["rerun"] for dag in report["dags"]] == ["idempotent"] * 7
    assert [(data["path"], data["records"]) for data in report["data"]] == [
        ("table orders of data/orders.db", 2),
        ("data/videos_2025-01-02.json", 8),
    ]


@on_airflow_3
def test_each_flawed_sample_fails_the_checks_that_its_docstring_names(flawed):
    found = {file.path: {f.check for f in flawed.findings if file.path in f.paths} for file in flawed.files}
    assert found.pop("month_end_close.py") == set()
    assert found == {path: set((FLAWED / path).read_text()[3:].partition(":")[0].split(" and ")) for path in found}
    assert set().union(*found.values()) == set(CHECKS)


@on_airflow_3
def test_the_readme_shows_a_real_failure(flawed):
    assert format_finding(flawed.findings[0], Style()).partition("  Again")[0] in (REPOSITORY / "README.md").read_text()


@on_airflow_3
def test_only_exploration_catches_the_month_end():
    results = engine.check(
        discover(FLAWED), Options(frozenset(["month_end_close.py"]), ("rerun",), cache=False, explore=40)
    )
    assert [(finding.path, finding.severity) for finding in results.findings] == [("month_end_close.py", "error")]
