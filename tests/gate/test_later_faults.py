"""A fault of the scenarios that passes hides nothing behind it. test_baseline_runs.py has the same on real runs."""

import pytest

from dagqa.discovery import discover
from dagqa.engine import Engine
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, FileFacts
from dagqa.facts.runs import Difference, Divergence, Evidence, Item, Proof, RunEvidence, TaskEvidence
from dagqa.findings import Place
from dagqa.judging import judge
from dagqa.options import Options
from dagqa.reports.wording import totals
from tests.support.gate import dag
from tests.support.projects import write_project

RERUN, BACKFILL = "rerun-changes-output", "backfill-changes-output"


def fault(scenario, line):
    differences = [Difference(Item(f"{scenario}.txt"), "", "changed")]
    return Divergence(scenario=scenario, run="day", differences=differences, trace=(Place("dags/helper.py", line),))


FIRST, SECOND = fault("rerun", 1), fault("backfill", 2)


def checked(root, faults, comment="", settings="", select=("rerun",), interruption=None):
    """Judge DAGs whose scenarios show these faults. Also returns whether each job went on past the first."""
    files = {f"dags/{name}.py": dag(name) for name in faults} | {"dags/helper.py": f"one()  {comment}\ntwo()"}
    project, options = discover(write_project(root, files | {"dagqa.toml": settings})), Options(None, select, (), False)
    dags = [DagFacts(name, f"dags/{name}.py", (Place(f"dags/{name}.py", 2),)) for name in faults]
    jobs = []

    def proof(request):
        jobs.append(request.past_faults)
        found = faults[request.dag_id][: None if request.past_faults else 1]
        evidence = Evidence(first=RunEvidence("day", [TaskEvidence("t", state="success")]), interruption=interruption)
        return Proof(request.dag_id, request.path, "not-idempotent", divergences=found, evidence=evidence)

    engine = Engine(project, options)
    engine._run = lambda requests: {request: proof(request) for request in requests}
    loaded = {each.path: FileFacts(each.path, True, [each]) for each in dags}
    return judge(Facts(project, loaded, {}, (3, 0), engine.prove(dags, dags)), options), jobs


@pytest.mark.parametrize(
    ("options", "reported", "jobs"),
    [
        ({}, RERUN, [False]),
        ({"settings": 'ignore = ["catchup"]'}, RERUN, [False]),
        ({"comment": f"# dagqa: ignore[{RERUN}]"}, BACKFILL, [False, True]),
        ({"settings": f'per-file-ignores = {{ "helper.py" = ["{RERUN}"] }}'}, BACKFILL, [False, True]),
        ({"settings": f'ignore = ["{RERUN}"]'}, BACKFILL, [False, True]),
        ({"select": (BACKFILL,)}, BACKFILL, [False, True]),
    ],
)
def test_the_scenarios_go_on_only_past_a_fault_that_is_not_reported(tmp_path, options, reported, jobs):
    results, made = checked(tmp_path, {"a": [FIRST, SECOND]}, **options)
    assert ([finding.rule for finding in results.findings], made) == ([reported], jobs)


@pytest.mark.parametrize(("interruption", "status"), [(None, "passed"), ("It was blocked.", "not-verified")])
def test_scenarios_that_could_not_finish_after_an_ignored_fault_are_not_passed(tmp_path, interruption, status):
    results, _ = checked(tmp_path, {"a": [FIRST]}, "# dagqa: ignore[rerun]", interruption=interruption)
    outcome = results.files[0].checks["rerun"]
    assert (outcome.status, outcome.reason) == (status, interruption)


def test_a_later_fault_of_one_dag_still_fails_another_whose_first_it_is(tmp_path):
    (tmp_path / "dagqa-baseline.json").write_text('{"version": 2, "findings": []}')
    results, jobs = checked(tmp_path, {"a": [FIRST, SECOND], "b": [SECOND]})
    assert ([file.checks["rerun"].status for file in results.files], jobs) == (["failed"] * 2, [True] * 2)
    assert totals(results) == ["Rerun: 2 not idempotent."]


@pytest.mark.parametrize("interruption", [None, "It was blocked."])
def test_a_dag_that_must_be_verified_must_be_so_behind_an_ignored_fault_too(tmp_path, interruption):
    ignore, required = f"# dagqa: ignore[{RERUN}]", "require-verified = true"
    results, _ = checked(tmp_path, {"a": [FIRST]}, ignore, required, interruption=interruption)
    assert results.passed == (not interruption)
