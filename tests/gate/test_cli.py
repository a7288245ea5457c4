import json
from importlib.metadata import version

import pytest

from dagqa.cli import COMMANDS
from tests.support.gate import commit_all, dag, git, team_project
from tests.support.projects import run_module, write_project

LOADER = "from pathlib import Path\nSQL = (Path(__file__).parent / 'q.sql').read_text()\n"
FILES = {
    "dags/a.py": dag("a", "import shared"),
    "dags/b.py": dag("b", "BAD = 1"),
    "dags/c.py": dag("c", "CONFIG = 'c.yaml'"),
    "dags/shared.py": LOADER,
    "dags/q.sql": "select 1",
    "dags/c.yaml": "a: 1",
    "README.md": "Hello.",
}


@pytest.fixture
def project(tmp_path):
    return team_project(tmp_path, FILES)


def checked(cli, *arguments):
    assert cli("lint", "--report", "out/r.json", *arguments) in (0, 1), cli.err
    return "".join(file["path"][5] for file in json.loads((cli.root / "out/r.json").read_text())["files"])


def test_a_failure_reads_as_documented(project, cli):
    assert cli("lint") == 1
    assert cli.out == (
        "dags/b.py:3  error  says-bad\n  3 | BAD = 1\n  It says BAD.\n  Fix: unsay it.\n\n"
        "Failed: 1 error (3 DAGs in 3 files, source only).\n"
    )


@pytest.mark.parametrize(
    ("env", "coloured"), [({}, False), ({"FORCE_COLOR": "1"}, True), ({"FORCE_COLOR": "1", "NO_COLOR": "1"}, False)]
)
def test_colour(project, cli, monkeypatch, env, coloured):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    cli("lint")
    assert ("\x1b[31merror" in cli.out) == coloured


def test_github_gets_annotations_and_a_summary_unasked(project, cli, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project / "summary"))
    cli("lint")
    assert "\n::error file=dags/b.py,line=3,title=dagqa says-bad::It says BAD.%0AFix: unsay it.\n" in cli.out
    assert "| `says-bad` | top-level | error | 1 |" in (project / "summary").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--report", "x.txt"], "gives no format"),
        (["--report", "README.md/x.json"], "cannot be written"),
        (["dags/gone.py"], "does not exist"),
        (["README.md"], "No DAG file is in"),
        (["--project", "nowhere"], "not a folder"),
        (["--changed-since", "nowhere"], "git cannot tell what changed since nowhere"),
    ],
)
def test_bad_usage_is_refused_before_the_work(project, cli, arguments, message):
    assert cli("check", *arguments) == 2
    assert (message in cli.err, cli.out) == (True, "")


def test_lint_does_not_pass_a_check_that_it_cannot_make(project, cli):
    assert (cli("lint", "--select", "data"), cli("lint", "--select", "data,catchup")) == (2, 0)


def test_an_empty_project_fails(tmp_path, cli):
    write_project(tmp_path, {"README.md": ""})
    assert cli("lint") == 2
    assert str(tmp_path) in cli.err
    assert cli("lint", "--changed", "README.md") == 0


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ("dags/b.py", "b"),
        ("dags/shared.py", "a"),
        ("dags/q.sql", "a"),
        ("dags/c.yaml", "c"),
        ("README.md", ""),
        ("dagqa.toml", "abc"),
        ("team.py", "abc"),
        ("requirements.txt", "abc"),
    ],
)
def test_a_change_checks_the_dags_that_depend_on_it(project, cli, changed, expected):
    assert checked(cli, "--changed", changed) == expected


@pytest.mark.parametrize(
    ("changed", "expected"), [("seeds/1.sql", "abc"), ("lake/b/1.csv", "abc"), ("other/1.sql", "")]
)
def test_a_change_to_what_the_settings_name_checks_all(tmp_path, cli, changed, expected):
    team_project(tmp_path, {**FILES, changed: ""}, 'postgres.db.seed = "./seeds/*.sql"\ns3.seed = "lake/"')
    assert checked(cli, "--changed", changed) == expected


def test_a_dag_file_that_another_imports_checks_both(project, cli):
    write_project(project, {"dags/d.py": dag("d", "from c import (\n    CONFIG,\n)")})
    assert checked(cli, "--changed", "dags/c.py") == "cd"


def test_changed_since_sees_commits_edits_new_files_and_removals(project, cli):
    commit_all(write_project(project, {".gitignore": "out/"}))
    git(project, "checkout", "-qb", "work")
    assert checked(cli, "--changed-since", "main") == ""
    write_project(project, {"dags/q.sql": "select 2"})
    git(project, "commit", "-qam", "Change the query")
    write_project(project, {"dags/c.yaml": "a: 2", "dags/new.py": dag("new")})
    assert checked(cli, "--changed-since", "main") == "acn"
    git(project, "rm", "-q", "dags/shared.py")
    assert checked(cli, "--changed-since", "main") == checked(cli, "--changed") == "abcn"


def test_a_duplicate_of_an_unchanged_dag_is_found(project, cli):
    write_project(project, {"dags/copy.py": dag("a")})
    assert cli("lint", "--changed", "dags/copy.py") == 1
    assert "dags/a.py:2" in cli.out


def test_a_path_in_another_project_gets_that_projects_settings(tmp_path, cli):
    write_project(tmp_path, {"dags/top.py": dag("top")})
    team_project(tmp_path / "inner", FILES)
    assert cli("lint", "inner/dags/b.py") == cli("lint", "--project", "inner") == 1
    assert "Paths are from `inner`." in cli.out
    assert cli("baseline", "--lint", "--project", "inner") == cli("lint", "--project", "inner") == 0


def test_lint_imports_neither_airflow_nor_the_dag(tmp_path):
    write_project(tmp_path, {"dags/a.py": dag("a", "import tripwire"), "dags/tripwire.py": "raise SystemExit(9)"})
    done = run_module(tmp_path, "dagqa", "lint", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "dagqa.judging" in imported
    assert imported.isdisjoint({"airflow", "great_expectations", "pandas", "pytest", "tripwire", "dagqa.pool"})


def test_explain(project, cli):
    assert cli("explain") == 0
    assert "says-odd" in cli.out and "opt-in" in cli.out
    assert cli("explain", "unused_ignore") == 0
    assert "Bad:\n    from airflow import DAG" in cli.out
    assert cli("explain", "unused-ignor") == 2
    assert "Did you mean `unused-ignore`?" in cli.err


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(cli, capsys, command):
    with pytest.raises(SystemExit, match="0"):
        cli(command, "--help")
    assert f"usage: dagqa {command}" in capsys.readouterr().out


def test_doctor_shows_what_was_found_and_no_value(tmp_path, cli):
    team_project(tmp_path, FILES, 'variables.town = "Valletta"\nairflow-version = "2.2"')
    assert cli("doctor") == 0
    assert all(text in cli.out for text in ("namespaces", "landlock", "3 that Airflow opens", "2.2"))
    assert ("the wrong Airflow" in cli.out) == (version("apache-airflow") > "3")
    assert "Valletta" not in cli.out
