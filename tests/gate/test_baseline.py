import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from dagqa.findings import Finding, Place
from dagqa.judging.baseline import entries_for, render_baseline, split
from tests.support.gate import dag, places, team_project
from tests.support.projects import lint, write_project

findings = st.builds(
    Finding,
    check=st.just("catchup"),
    rule=st.sampled_from(["one", "two"]),
    severity=st.just("error"),
    message=st.sampled_from(["3 runs", "4 runs"]),
    fix=st.just(""),
    path=st.sampled_from(["a.py", "b.py"]),
    line=st.integers(1, 9),
    code=st.sampled_from(["x()", "y()"]),
    dag_id=st.sampled_from([None, "d"]),
    via=st.just(()),
)


@given(st.lists(findings, max_size=8), findings)
def test_recorded_findings_stay_known_and_any_further_one_is_new(old, extra):
    entries = entries_for({"check": old})
    later = [replace(finding, line=finding.line + 5, message="5 runs") for finding in reversed(old)]
    new, known, mended = split(later, entries, "check")
    assert (new, len(known), mended) == ([], len(old), [])
    assert len(split([*later, extra], entries, "check")[0]) == 1
    assert render_baseline(entries_for({"check": old[::-1]})) == render_baseline(entries)


def test_a_third_duplicate_is_new():
    pair = Finding(check="load", rule="twice", severity="error", message="", fix="", path="a.py", line=1)
    pair = replace(pair, via=(Place("b.py", 1),))
    three = replace(pair, via=(*pair.via, Place("c.py", 1)))
    assert split([three], entries_for({"check": [pair]}), "check")[0] == [three]


def test_an_entry_without_code_excuses_a_finding_in_an_archive():
    stored = Finding(check="catchup", rule="one", severity="error", message="", fix="", path="all.zip/a.py", line=1)
    found = replace(stored, code="x()")
    assert split([found], entries_for({"check": [stored]}), "check") == ([], [found], [])


@pytest.fixture
def adopted(tmp_path, cli):
    team_project(tmp_path, {"dags/a.py": dag("a", "BAD = 'one'", "BAD = 'two'"), "dags/b.py": dag("b", "BAD = 3")})
    assert cli("baseline", "--lint") == 0
    return tmp_path


def recorded(root):
    return [entry["code"] for entry in json.loads((root / "dagqa-baseline.json").read_text())["findings"]]


def test_known_findings_pass_after_moving_and_reformatting(adopted, cli):
    write_project(adopted, {"dags/a.py": dag("a", "", "", 'BAD="two"  # Why.', 'BAD = "one"')})
    assert cli("lint") == 0
    assert "3 known from the baseline" in cli.out


def test_a_new_finding_fails(adopted):
    results = lint(adopted, {"dags/b.py": dag("b", "BAD = 3", "BAD = 4")})
    assert (places(results), results.known) == ([("dags/b.py", 4, "says-bad")], 3)


def test_a_secret_that_an_old_entry_holds_reaches_no_report(adopted, cli, monkeypatch):
    write_project(adopted, {"dags/b.py": dag("b", "BAD = 'tr0ub4dor-and-3'")})
    assert cli("baseline", "--lint") == 0
    monkeypatch.setenv("SHOP_PASSWORD", "tr0ub4dor-and-3")
    [mended] = lint(adopted, {"dags/b.py": dag("b")}).mended
    assert "tr0ub4dor" not in mended.code
    assert cli("baseline", "--lint", "--prune") == 0
    assert recorded(adopted) == ["BAD = 'one'", "BAD = 'two'"]


def test_a_mended_finding_is_reported_and_pruning_accepts_nothing_new(adopted, cli):
    write_project(adopted, {"dags/a.py": dag("a", "BAD = 'two'", "BAD = 'new'")})
    assert cli("lint", "dags/b.py") == 0
    assert "Mended" not in cli.out
    cli("lint")
    assert "Mended since the baseline: dags/a.py (says-bad)." in cli.out
    assert cli("baseline", "--lint", "--prune") == 0
    assert recorded(adopted) == ["BAD = 'two'", "BAD = 3"]


@pytest.mark.parametrize("content", ["<<<<<<< HEAD", '{"version": 3, "findings": []}', "[]"])
def test_a_damaged_baseline_is_refused(adopted, cli, content):
    (adopted / "dagqa-baseline.json").write_text(content)
    assert cli("lint") == 2
    assert "dagqa-baseline.json" in cli.err


def test_a_baseline_saved_on_windows_is_read(adopted, cli):
    path = adopted / "dagqa-baseline.json"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert cli("lint") == 0


@pytest.mark.airflow
def test_one_baseline_serves_the_hook_and_the_full_check(tmp_path, cli):
    team_project(tmp_path, {"dags/a.py": dag("a", "BAD = 1"), "dags/b.py": dag("b", "dag.no_such_method()")})
    assert cli("baseline") == 0
    assert recorded(tmp_path) == ["BAD = 1", "dag.no_such_method()"]
    assert (cli("lint"), "Mended" in cli.out) == (0, False)
    assert (cli("check", "--ignore", "run,rerun,data"), "2 known" in cli.out) == (0, True)
