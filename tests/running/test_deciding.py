"""The verdict is a pure function of the evidence, so these need no Airflow."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagqa.facts.runs import (
    Difference,
    Divergence,
    Evidence,
    IdleWrite,
    Item,
    Obstacle,
    RunEvidence,
    TaskError,
    TaskEvidence,
    general_name,
)
from dagqa.findings import Place
from dagqa.rerun.verdict import decide

LINE = (Place("dags/a.py", 7),)


def run(state="success", **details):
    return RunEvidence("2025-01-02", [TaskEvidence("load", state=state, **details)])


def evidence(**fields):
    return Evidence(**{"first": run(), "working": {"load"}, "repeated": {"load"}} | fields)


def divergence(kind):
    return Divergence(scenario="rerun", run="2025-01-02", differences=[Difference(Item("a.csv"), "", kind)])


DOUBTS = {
    "It ran once": {"interruption": "It ran once."},
    "moved no data into table t": {"idle_writes": [IdleWrite("moved-nothing", "load", LINE, "table t")]},
    "load (dags/a.py:7) never got to write": {"idle_writes": [IdleWrite("never-ran", "load", LINE, "a.csv")]},
    "skipped or stubbed": {"stubbed": {"load"}},
    "runs in a container": {"unrun": {"pod": Obstacle("runs in a container")}},
    "libfaketime": {"missed_clock": True},
}
NO_FIRST_RUN = {
    "did not run": None,
    "failed: OSError: gone": run("failed", error=TaskError("OSError", "gone")),
    "tried to reach": run(obstacle=Obstacle("tried to reach a host")),
    "could not start": run(None),
}


def test_runs_that_agree_are_idempotent():
    assert decide("a", evidence()) == ("idempotent", None)


@pytest.mark.parametrize("words", DOUBTS)
def test_a_doubt_is_named(words):
    verdict, reason = decide("a", evidence(**DOUBTS[words]))
    assert verdict == "not-verified"
    assert words in reason


@pytest.mark.parametrize("words", NO_FIRST_RUN)
def test_nothing_is_decided_without_a_whole_first_run(words):
    verdict, reason = decide("a", evidence(first=NO_FIRST_RUN[words]))
    assert verdict == "not-verified"
    assert words in reason


@given(st.lists(st.sampled_from(list(DOUBTS.values())), min_size=1))
def test_no_doubt_gives_a_pass_and_none_hides_a_fault(doubts):
    fields = {name: value for doubt in doubts for name, value in doubt.items()}
    assert decide("a", evidence(**fields))[0] == "not-verified"
    assert decide("a", evidence(**fields, divergences=[divergence("wall-clock")]))[0] != "idempotent"
    assert decide("a", evidence(**fields, divergences=[divergence("grew")]))[0] == "not-idempotent"


def test_work_on_another_date_counts():
    assert decide("a", evidence(first=run("skipped"), others=[run()]))[0] == "idempotent"
    assert decide("a", evidence(first=run("skipped"), others=[run("skipped")]))[0] == "not-verified"


@given(st.dates(), st.uuids())
def test_a_general_name_is_the_same_for_every_run(day, drawn):
    assert general_name(f"out/{day}/part-{drawn}.csv") == "out/*-*-*/part-*.csv"


def test_deciding_imports_no_airflow():
    code = "import sys, dagqa.rerun.verdict, dagqa.rerun.retry; sys.exit('airflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
