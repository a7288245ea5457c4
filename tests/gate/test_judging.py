import zipfile

import pytest

from dagqa import engine
from dagqa.checks import builtin_rules
from dagqa.discovery import discover
from dagqa.errors import UsageError
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, Failure, FileFacts
from dagqa.facts.runs import Output, Proof
from dagqa.facts.source import SourceFacts
from dagqa.findings import Place
from dagqa.judging import judge, selected_rules
from dagqa.options import Options
from dagqa.reports.terminal import Style, format_summary
from dagqa.reports.wording import skip_message
from dagqa.results import Outcome
from tests.support.gate import RULES, dag, places, team_project
from tests.support.projects import lint, write_project

TEAM = ("says-bad", "says-iffy", "says-odd")
GATE = ("unused-ignore", "unknown-ignore", "verification-required", "unknown-dag-in-settings")


def judged(root, proofs=(), failing=(), select=("says-bad", "says-iffy", "null-values", *GATE), **options):
    """As `dagqa check` would, had each file yielded one DAG named after it."""
    project = discover(root)
    files = {}
    for path in project.files:
        dags = [DagFacts(path.removeprefix("dags/").removesuffix(".py"), path, (Place(path, 2),))]
        failures = [Failure("exception", "KeyError", "x", (Place(path, 1),))]
        files[path] = FileFacts(path, True, failures=failures) if path in failing else FileFacts(path, True, dags)
    facts = Facts(project, files, {path: SourceFacts(path) for path in files}, (3, 0), list(proofs))
    return judge(facts, Options(select=select, **options))


def proof(dag_id, verdict="idempotent", **fields):
    return Proof(dag_id, f"dags/{dag_id}.py", verdict, completed=verdict != "not-verified", **fields)


def statuses(results, check):
    return {file.path: file.checks[check].status for file in results.files}


@pytest.mark.parametrize(
    ("settings", "options", "expected"),
    [
        ("", {}, {"says-bad", "says-iffy"}),
        ("", {"select": ("top-level",)}, {"says-bad"}),
        ("", {"select": ("default", "says-odd")}, set(TEAM)),
        ("", {"ignore": ("practices",)}, {"says-bad"}),
        ("", {"select": ("says-iffy",), "ignore": ("practices",)}, {"says-iffy"}),
        ('ignore = ["says-bad"]', {}, {"says-iffy"}),
        ('ignore = ["says-bad"]', {"select": ("says-bad",)}, {"says-bad"}),
        ('select = ["says-odd", "top-level"]', {"ignore": ("practices",)}, {"says-bad"}),
    ],
)
def test_selection(tmp_path, settings, options, expected):
    project = discover(team_project(tmp_path, {"dags/a.py": dag("a")}, settings))
    assert {rule.name for rule in selected_rules(project, Options(**options))} & set(TEAM) == expected


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ("", {"select": ("toplevel",)}, "--select names `toplevel`.*Did you mean `top-level`"),
        ('ignore = ["says_bad"]', {}, "dagqa.toml: `ignore`.*Did you mean `says-bad`"),
        ('per-file-ignores."*" = ["nothing"]', {}, "per-file-ignores"),
        ("per-file-ignores.'old\\' = ['load']", {}, "pattern in the settings is not valid"),
        ("exclude = ['old\\']", {}, "pattern in the settings is not valid"),
        ("", {"select": ("says-bad",), "ignore": ("says-bad",)}, "nothing would be checked"),
    ],
)
def test_a_wrong_selection_is_refused(tmp_path, settings, options, message):
    with pytest.raises(UsageError, match=message):
        lint(team_project(tmp_path, {"dags/a.py": dag("a")}, settings), **options)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ("x = 1", "no function decorated"),
        ("import nowhere", "cannot be imported"),
        (RULES.replace("says_odd", "data"), "taken"),
    ],
    ids=["empty", "broken", "clash"],
)
def test_a_wrong_team_module_is_refused(tmp_path, module, message):
    with pytest.raises(UsageError, match=message):
        lint(team_project(tmp_path, {"dags/a.py": dag("a"), "team.py": module}))


def test_a_fault_in_a_shared_helper_is_one_finding_and_the_helper_has_no_items(tmp_path):
    helper = "# An airflow dag helper.\nBAD = 1\n"
    files = {"dags/a.py": dag("a", "import shared"), "dags/b.py": dag("b", "import shared"), "dags/shared.py": helper}
    results = lint(team_project(tmp_path, files))
    [finding] = results.findings
    assert (finding.path, finding.line, finding.code) == ("dags/shared.py", 2, "BAD = 1")
    assert [place.path for place in finding.via] == ["dags/a.py", "dags/b.py"]
    assert statuses(results, "top-level") == {"dags/a.py": "failed", "dags/b.py": "failed"}


@pytest.mark.parametrize(
    ("settings", "passed", "status"), [("", True, "warned"), ('fail-on = "warning"', False, "failed")]
)
def test_a_warning_fails_only_when_asked(tmp_path, settings, passed, status):
    results = lint(team_project(tmp_path, {"dags/a.py": dag("a", "IFFY = 1")}, settings))
    assert (results.passed, statuses(results, "practices")["dags/a.py"]) == (passed, status)


def test_a_crashed_rule_fails_and_cannot_be_ignored(tmp_path):
    crashing = RULES.replace('return marked(facts, "IFFY")', "return 1 / 0")
    files = {"dags/a.py": dag("a", "BAD = 1"), "team.py": crashing}
    results = lint(team_project(tmp_path, files, 'per-file-ignores."*" = ["says-iffy"]'))
    crash, other = results.findings
    assert (crash.path, crash.severity, other.rule) == ("team.py", "error", "says-bad")
    assert "ZeroDivisionError" in crash.message
    assert results.exit_status == 3
    assert statuses(results, "practices") == {"dags/a.py": "not-verified"}


def test_a_rule_that_crashes_on_one_file_still_judges_the_others(tmp_path):
    crashing = RULES.replace("if word in line:", 'if word in line and (word != "IFFY" or 1 / ("ZERO" not in line)):')
    files = {"dags/a.py": dag("a", "IFFY = ZERO = 1"), "dags/b.py": dag("b", "IFFY = 1"), "dags/c.py": dag("c")}
    results = lint(team_project(tmp_path, {**files, "team.py": crashing}), select=TEAM)
    crash, other = results.findings
    assert "crashed on dags/a.py" in crash.message
    assert (other.path, other.rule, results.exit_status) == ("dags/b.py", "says-iffy", 3)
    assert (statuses(results, "practices")["dags/a.py"], statuses(results, "practices")["dags/c.py"]) == (
        "failed",
        "passed",
    )


def test_what_was_not_checked_is_not_passed(tmp_path):
    team_project(tmp_path, {f"dags/{name}.py": dag(name) for name in ("good", "blocked", "unrun", "broken", "free")})
    output = Output("x.json", "", "t", ())
    proofs = [proof("good"), proof("blocked", "not-verified", reason="It needs S3."), proof("free", outputs=[output])]
    results = judged(tmp_path, proofs, failing=["dags/broken.py"])

    def passed(check):
        return {path[5:-3] for path, status in statuses(results, check).items() if status == "passed"}

    assert passed("top-level") == {"good", "blocked", "unrun", "free"}
    assert passed("rerun") == {"good", "free"}
    assert passed("data") == {"good"}
    assert results.files[0].checks["rerun"].reason == "It needs S3."
    assert {dag.dag_id: dag.rerun for dag in results.dags}["unrun"] == "not-verified"


def test_lint_does_not_pass_what_it_cannot_tell(tmp_path):
    [file] = lint(team_project(tmp_path, {"dags/a.py": dag("a")})).files
    assert {file.checks[check].status for check in ("load", "rerun", "data")} == {"not-verified"}


def test_no_dag_at_all_fails_and_says_where_it_looked(tmp_path):
    with pytest.raises(UsageError, match=f"No DAG was found in {tmp_path}/dags"):
        lint(write_project(tmp_path, {"dags/a.py": "from airflow import DAG"}))


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("true", [("dags/b.py", 2, "verification-required")]),
        ('["a"]', []),
        ('["a", "b"]', [("dags/b.py", 2, "verification-required")]),
        ('["gone"]', [("dagqa.toml", 2, "unknown-dag-in-settings")]),
    ],
)
def test_require_verified(tmp_path, setting, expected):
    team_project(tmp_path, {"dags/a.py": dag("a"), "dags/b.py": dag("b")}, f"require-verified = {setting}")
    results = judged(tmp_path, [proof("a"), proof("b", "not-verified", reason="It needs S3.")])
    assert (places(results), results.passed) == (expected, not expected)


@pytest.mark.parametrize(
    ("lines", "left"),
    [
        (["BAD = 1  # dagqa: ignore[says-bad]"], []),
        (["BAD = 1  # noqa  #DAGQA:ignore[ says-iffy, Top-Level ] we know"], []),
        (["# dagqa: ignore[says-bad]", "# Because.", "BAD = 1", "BAD = 2"], [6]),
        (["x = dict(", "    BAD=1,", ")  # dagqa: ignore[says-bad]"], []),
        (["if dag:  # dagqa: ignore[says-bad]", "    BAD = 1"], [4]),
        (["BAD = 1  # dagqa: ignore[says-iffy]"], [3]),
        (["BAD = '# dagqa: ignore[says-bad]'"], [3]),
    ],
)
def test_what_a_comment_covers(tmp_path, lines, left):
    results = lint(team_project(tmp_path, {"dags/a.py": dag("a", *lines).replace("\n", "\r\n").encode()}))
    assert [finding.line for finding in results.findings] == left


def test_an_ignore_in_one_dag_file_leaves_the_helpers_finding_for_the_others(tmp_path):
    files = {f"dags/{name}.py": dag(name, "import shared") for name in ("a", "b", "old/c")}
    files["dags/a.py"] = files["dags/a.py"].replace("\n", "  # dagqa: ignore[says-bad]\n", 1)
    files["dags/old/c.py"] = dag("c", "import shared")
    settings = 'per-file-ignores."dags/old/" = ["top-level"]'
    [finding] = lint(team_project(tmp_path, {**files, "dags/shared.py": "BAD = 1"}, settings)).findings
    assert finding.via == (Place("dags/b.py", 1),)


def test_a_misspelt_or_bare_ignore_is_reported(tmp_path):
    source = dag("a", "x = 1  # dagqa: ignore[says-bda]", "y = 1  # dagqa: ignore", "# dagqa: a tool that we use")
    misspelt, bare = lint(team_project(tmp_path, {"dags/a.py": source})).findings
    assert "Did you mean `says-bad`?" in misspelt.message
    assert (bare.rule, bare.line) == ("unknown-ignore", 4)


def test_an_unused_ignore_is_reported_only_by_a_run_that_could_have_used_it(tmp_path):
    source = dag("a", "x = 1  # dagqa: ignore[says-bad]", "BAD = 1  # dagqa: ignore[says-bad]")
    settings = 'per-file-ignores."dags/*.py" = ["says-iffy"]'
    team_project(tmp_path, {"dags/a.py": source, "dags/b.py": dag("b")}, settings)
    proofs = [proof("a"), proof("b")]
    results = judged(tmp_path, proofs)
    assert places(results) == [("dagqa.toml", 2, "unused-ignore"), ("dags/a.py", 3, "unused-ignore")]
    assert results.ignored == 1
    assert places(judged(tmp_path, proofs, files=frozenset(["dags/b.py"]))) == []
    assert places(judged(tmp_path, proofs, select=("unused-ignore",))) == []
    assert places(judged(tmp_path, proofs[1:], failing=["dags/a.py"])) == []
    assert places(lint(tmp_path)) == []


def test_a_failure_that_every_rule_leaves_to_another_still_fails(tmp_path, monkeypatch):
    [claims_it] = [rule for rule in builtin_rules() if rule.name == "task-cycle"]
    monkeypatch.setitem(vars(claims_it), "find", lambda facts: ())
    project = discover(write_project(tmp_path, {"dags/a.py": dag("a")}))
    cycle_unseen = Failure("invalid", "AirflowDagCycleException", "Cycle detected.", (Place("dags/a.py", 2),))
    files = {"dags/a.py": FileFacts("dags/a.py", True, failures=[cycle_unseen])}
    results = judge(Facts(project, files, {"dags/a.py": SourceFacts("dags/a.py")}, (3, 0)), Options())
    assert (results.passed, statuses(results, "load")) == (False, {"dags/a.py": "failed"})


def test_a_factory_that_lint_cannot_see_into_is_neither_passed_nor_an_error(tmp_path):
    results = lint(tmp_path, {"dags/a.py": "from company.airflow import build_dags\nbuild_dags(globals())"})
    assert results.passed
    assert {outcome.status for outcome in results.files[0].checks.values()} == {"not-verified"}


def test_a_finding_in_an_archive_belongs_to_that_archive_alone(tmp_path):
    read = "Variable.get('a')"
    lines = ["from airflow.models import Variable", read, f"{read}  # dagqa: ignore[variables]"]
    with zipfile.ZipFile(write_project(tmp_path, {"dags/a.py": dag("a")}) / "dags/all.zip", "w") as archive:
        archive.writestr("z.py", dag("z", *lines))
    results = lint(tmp_path)
    assert [(finding.path, finding.code) for finding in results.findings] == [("dags/all.zip/z.py", read)]
    assert statuses(results, "variables") == {"dags/a.py": "passed", "dags/all.zip": "failed"}
    assert engine.lint(discover(tmp_path), Options(files=frozenset(["dags/a.py"]))).passed


def test_each_dag_of_a_file_shows_its_own_reason(tmp_path):
    project = discover(write_project(tmp_path, {"dags/a.py": dag("a")}))
    reasons = {"one": "It needs S3.", "two": "It needs\na pod.", "three": "It needs S3."}
    dags = [DagFacts(dag_id, "dags/a.py", (Place("dags/a.py", 2),)) for dag_id in reasons]
    proofs = [Proof(dag_id, "dags/a.py", "not-verified", reason) for dag_id, reason in reasons.items()]
    facts = Facts(project, {"dags/a.py": FileFacts("dags/a.py", True, dags)}, {}, (3, 0), proofs)
    results = judge(facts, Options(select=("rerun", "data")))
    expected = ["one, three: It needs S3.", "two: It needs\\na pod."]
    assert format_summary(results, Style()).split("\n")[: len(expected)] == [
        f"Not verified: dags/a.py: {each}" for each in expected
    ]
    assert skip_message(results.files[0].checks["rerun"]) == f"not verified: {' '.join(expected)}"
    results.files[0].checks = {"rerun": Outcome("failed")}
    assert "Not verified: dags/a.py: two: It needs" in format_summary(results, Style())


@pytest.mark.parametrize(("version", "status"), [("3", "not-verified"), ("2", "passed")])
def test_what_an_old_ruff_cannot_check_is_not_passed(tmp_path, monkeypatch, version, status):
    monkeypatch.setattr("dagqa.checks.practices.ruff_rules.airflow_codes", lambda: {"AIR001", "AIR301"})
    results = lint(tmp_path, {"dags/a.py": dag("a"), "dagqa.toml": f'airflow-version = "{version}"'})
    assert statuses(results, "practices") == {"dags/a.py": status}
    assert any("too old to check AIR302 and AIR303" in note for note in results.notes) == (version == "3")
