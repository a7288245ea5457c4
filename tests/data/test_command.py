import gc
import json
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing

import pytest

from dagqa.cli import main
from dagqa.config.contracts import Terms
from dagqa.data import DataError, validate, validation
from tests.support.projects import run_module, write_project

SUITE = json.dumps({"expectations": [{"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "id"}}]})


@pytest.fixture
def dagqa(tmp_path, monkeypatch, capsys):
    def run(files, *arguments):
        monkeypatch.chdir(write_project(tmp_path, files))
        status = main(["data", *arguments])
        return status, "".join(capsys.readouterr())

    yield run
    gc.unfreeze()


def test_it_prints_only_its_verdict_and_writes_nothing(tmp_path):
    project = write_project(tmp_path / "project", {"a.json": '[{"id": 1}]', "suite.json": SUITE})
    before = set(tmp_path.rglob("*"))
    env = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME"], str(tmp_path)) | {"PYTHONWARNINGS": "always"}
    done = run_module(project, "dagqa", "data", "a.json", "--suite", "suite.json", env=env)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == ["Data: 1 record in 1 file.", "Passed: no findings (1 file)."]
    assert set(tmp_path.rglob("*")) == before


def test_great_expectations_is_imported_only_for_a_contract(tmp_path):
    (tmp_path / "a.json").write_text("[1]")
    script = """if True:
        import sys, dagqa.data, dagqa.checks, dagqa.cli
        dagqa.checks.builtin_rules()
        assert dagqa.data.validate_outputs(None, []) == [] and "numpy" not in sys.modules
        assert dagqa.cli.main(["data", "a.json", "--profile"]) == 0
        assert not {"great_expectations", "pandas"} & sys.modules.keys()
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_task_raises_with_the_message_of_the_finding(dagqa, tmp_path):
    files = {"a.json": '[{"id": 1}, {}]', "b.json": "[", "suite.json": SUITE}
    status, _ = dagqa(files, "b.json", "a.json", "--suite", "suite.json", "--report", "r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    assert status == 1
    assert [(each["violations"], bool(each["error"])) for each in report["data"]] == [({}, True), ({"id": 1}, False)]
    with pytest.raises(DataError) as caught:
        validate("a.json", suite="suite.json")
    finding = report["findings"][0]
    assert str(caught.value) == f"{finding['message']}\n  {finding['detail'][0]}\nFix: {finding['fix']}"


def test_secrets_among_the_offending_values_reach_no_report(dagqa, tmp_path):
    files = {
        "dagqa.toml": 'variables = { api_key = "k3y-of-mine" }\n[[data]]\nfiles = "*.json"\none-of.url = ["a"]',
        "dags/a.py": "from airflow import DAG",
        "a.json": '[{"url": "x?key=k3y-of-mine"}]',
    }
    reports = ["r.html", "r.gx.json", "r.json"]
    _, printed = dagqa(files, "a.json", *(f"--report={name}" for name in reports))
    for text in [printed, *((tmp_path / name).read_text() for name in reports)]:
        assert "x?key=***" in text
        assert "k3y-of-mine" not in text


@pytest.mark.parametrize(
    ("arguments", "cause"), [((), "No data contract matches a.json"), (("--suite", "no.json"), "is not a file")]
)
def test_with_nothing_to_validate_against_it_does_not_pass(dagqa, arguments, cause):
    status, printed = dagqa({"a.json": "[{}]"}, "a.json", *arguments)
    assert status == 2
    assert cause in printed


@pytest.mark.parametrize("report", ["a.json", "./suite.json"])
def test_a_report_never_replaces_what_it_is_about(dagqa, tmp_path, report):
    files = {"a.json": "[{}]", "suite.json": SUITE}
    assert dagqa(files, "a.json", "--suite", "suite.json", "--report", report)[0] == 2
    assert {name: (tmp_path / name).read_text() for name in files} == files


@pytest.mark.parametrize("settings", ["volatile = []\n", "[tool.dagqa]\nvolatile = []\n"])
def test_a_draft_can_be_pasted_into_the_settings_as_they_are_laid_out(dagqa, settings):
    _, draft = dagqa({"dagqa.toml": settings, "a.json": '[{"n": 1}]'}, "a.json", "--draft")
    assert dagqa({"dagqa.toml": settings + draft}, "a.json")[0] == 0


def test_a_drafted_contract_passes_its_own_data_and_fails_worse(dagqa):
    good = [
        {"video_id": f"v{n}", "state": "ab"[n % 2], "at": "2025-03-01", "stats": {"views": str(n)}, 'no"te': n or None}
        for n in range(30)
    ]
    files = {"dagqa.toml": "", "data/v_2025-03-01.json": json.dumps(good)}
    _, draft = dagqa(files, "data/v_2025-03-01.json", "--draft")
    (contract,) = tomllib.loads(draft)["data"]
    assert (contract["files"], contract["unique"]) == ("data/v_*.json", ["video_id"])
    assert contract["not-null"] == ["video_id", "state", "at", "stats.views"]
    assert dagqa({"dagqa.toml": draft}, "data/v_2025-03-01.json")[0] == 0
    worse = [*good, {**good[0], "state": "c", "at": "1970-01-01", "stats": {"views": -1}}]
    status, printed = dagqa({"data/v_2025-03-02.json": json.dumps(worse)}, "data/v_2025-03-02.json")
    assert status == 1
    assert "Failed: 4 errors" in printed


def test_values_nested_almost_to_the_limit_crash_nothing(dagqa):
    depths = range(sys.getrecursionlimit() - 120, sys.getrecursionlimit(), 8)
    files = {f"{depth}.json": '[{"v": ' + "[" * depth + "]" * depth + "}]" for depth in depths}
    settings = {"dagqa.toml": '[[data]]\nfiles = "*.json"\none-of.v = [1]'}
    status, printed = dagqa(files | settings, *files, "--report", "out/r.gx.json")
    assert (status, f"Failed: {len(files)} errors" in printed) == (1, True)


def test_nothing_is_drafted_from_bad_data(dagqa):
    assert dagqa({"a.json": "[]"}, "a.json", "--draft") == (
        1,
        "dagqa: a.json has zero records, so no contract was drafted.\n",
    )


def test_a_long_file_reports_its_progress(tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "_LONG_RUN", 0)
    (file := tmp_path / "a.jsonl").write_text((json.dumps({"text": "x" * 1000}) + "\n") * 3200)
    seen = []
    validation.Validator(Terms(), tmp_path, lambda _, done, total: seen.append((done, total))).validate("a", file)
    assert sorted(set(seen)) == [(0, 3), (1, 3), (2, 3), (3, 3)]


def test_a_draft_of_csv_keeps_its_settings_and_its_codes(dagqa):
    rows = "".join(f"{n};0{n % 2};{n},5\n" for n in range(30))
    _, draft = dagqa({"dagqa.toml": "", "a.csv": f"id;zip;price\n{rows}"}, "a.csv", "--draft", "--decimal", ",")
    (contract,) = tomllib.loads(draft)["data"]
    assert (contract["decimal"], [*contract["between"]], contract["one-of"]) == (",", ["price"], {"zip": ["00", "01"]})
    assert dagqa({"dagqa.toml": draft}, "a.csv")[0] == 0


def test_a_database_stands_for_its_tables(dagqa, tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.executescript("CREATE TABLE a AS SELECT 1 n; CREATE TABLE b AS SELECT NULL id")
    _, draft = dagqa({"dagqa.toml": "", "suite.json": SUITE}, "a.db", "--draft")
    assert [contract["table"] for contract in tomllib.loads(draft)["data"]] == ["a", "b"]
    assert dagqa({"dagqa.toml": '[[data]]\ntable = "a"\nnot-null = ["n"]'}, "a.db")[0] == 0
    status, printed = dagqa({}, "a.db", "--table", "b", "--suite", "suite.json", "--report", "r.xml")
    assert 'tests="1" errors="0" time="0" failures="1"' in (tmp_path / "r.xml").read_text()
    assert (status, "a.db:1" in printed, "table b of a.db: id is null" in printed) == (1, True, True)
    assert dagqa({}, "a.db", "--table", "c", "--profile")[0] == 2


def test_data_cannot_ignore_its_own_findings(dagqa):
    files = {"a.tsv": "id\tnote # dagqa: ignore[data]\n\tx\n", "suite.json": SUITE}
    assert dagqa(files, "a.tsv", "--suite", "suite.json")[0] == 1


def test_a_codec_that_gives_no_text_is_refused(dagqa):
    status, printed = dagqa({"a.csv": "id\n1\n"}, "a.csv", "--profile", "--encoding", "hex")
    assert (status, "hex is not an encoding" in printed) == (2, True)
