"""Scratch, logs, writes that never ran, rare paths and races, in real runs."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.running.cases import BACKFILL, LATER, RERUN, RETRY, SAME, Case, bash, python, sql
from tests.running.test_verdicts import dag_files, only_finding, verdict
from tests.support.projects import check, findings_in

pytestmark = pytest.mark.airflow


def tasks(expected, order, **bodies):
    lines = []
    for name, body in bodies.items():
        lines += ["@task", f"def {name}(given=None, ds=None):", *(f"    {line}" for line in body.split("\n"))]
    return Case(expected, "\n".join([*lines, order]))


def script(text):
    return f'with closing(sqlite3.connect("shop.db")) as db:\n    db.executescript(f"""{text}""")'


TABLES = "CREATE TABLE IF NOT EXISTS stage (day); CREATE TABLE IF NOT EXISTS facts (day);"
STAGE = script(TABLES + "DELETE FROM stage; INSERT INTO stage VALUES ('{ds}')")
MERGE = script("DELETE FROM facts WHERE day = '{ds}'; INSERT INTO facts SELECT * FROM stage")
OWN_DAY, INSERT_DAY = "DELETE FROM facts WHERE day = '{ds}'", "INSERT INTO facts SELECT '{ds}'"
CLEAR, INTO_STAGE = "DELETE FROM stage", "INSERT INTO stage VALUES ('{ds}')"
FROM_STAGE = "INSERT INTO facts SELECT * FROM stage"
RECENT = "'{ds}' > date('now', '-30 day')"
DOWNLOAD = 'Path("raw.txt").write_text(ds)'
PUBLISH = 'Path(f"{ds}.out").write_text(Path("raw.txt").read_text())'
APPEND = 'print(ds, file=open("all.txt", "a"))'
FROM_INBOX = f'for file in Path("inbox").glob("*"):\n    {APPEND}'
NAMED_BY_TEMPFILE = 'Path(name := tempfile.mkstemp(dir=".")[1]).write_text(ds)'
LONG_LOOP = "for number in range(110_000):\n    pass"
MANY_FILES = 'for number in range(300):\n    Path(f"part_{number}.txt").write_text("a")'
IN_ANOTHER_INTERPRETER = """
import sys
@task.external_python(python=os.path.realpath(sys.executable), expect_airflow=False, expect_pendulum=False)
def work():
    import os, sqlite3
    db = sqlite3.connect("shop.db")
    db.executescript("CREATE TABLE IF NOT EXISTS facts (day); DELETE FROM facts")
    if {when}:
        db.executescript("INSERT INTO facts VALUES (1)")
work()
"""
IN_DUCKDB = (
    'import duckdb\nwith duckdb.connect("a.duckdb") as db:\n    db.execute("CREATE OR REPLACE TABLE {} AS SELECT 1")'
)

FAULTY = {
    "only_checks_the_latest": tasks(
        BACKFILL, "work() >> look()", work=DOWNLOAD + "  # here", look='assert Path("raw.txt").read_text()'
    ),
    "only_marks_the_latest": tasks(
        BACKFILL, "work() >> look()", work=DOWNLOAD + "  # here", look='Path("raw.txt").read_text()\nPath(ds).touch()'
    ),
    "loads_only_recent_rows": python(LATER, script(f"{TABLES} {OWN_DAY}; {INSERT_DAY} WHERE {RECENT}") + "  # here"),
    "times_itself": python(RERUN, 'Path(f"{ds}.json").write_text(json.dumps({"took": time.time() % 1}))  # here'),
    "records_in_a_log": python(RERUN, 'print(json.dumps({"day": ds}), file=open("events.log", "a"))  # here'),
    "rows_in_a_log": python(RERUN, 'print(f"{ds},click,3", file=open("events.log", "a"))  # here'),
    "named_by_tempfile": python(RERUN, f"{NAMED_BY_TEMPFILE}  # here"),
    "set_order": python(RERUN, 'Path(f"{ds}.json").write_text(json.dumps(list({"a", "b"})))  # here'),
    "on_the_twentieth": python(RERUN, f"if logical_date.day == 20:\n    {APPEND}  # here"),
    "on_sundays": python(RERUN, f"if logical_date.weekday() == 6:\n    {APPEND}  # here"),
    "at_the_year_end": python(RERUN, f'if ds.endswith("12-31"):\n    {APPEND}  # here'),
    "by_param": Case(
        RERUN,
        """
        dag.params["mode"] = Param("w", enum=["w", "a"])
        @task
        def work(ds=None, params=None):
            print(ds, file=open(f"{ds}.txt", params["mode"]))  # here
        work()
        """,
    ),
    "marker_late_in_a_loop": python(
        RETRY,
        """
        if not Path(f"{ds}_k.txt").exists():
            for name in "abcdefghijklmnopqrstuvwx":
                Path(f"{ds}_{name}.txt").write_text(name)  # here
        """,
    ),
    "behind_much_scratch": tasks(
        BACKFILL,
        "many() >> work()",
        many='for number in range(210):\n    Path(f"part_{number}.txt").write_text(ds)',
        work='days = {part.read_text() for part in Path().glob("part_*")}\nPath("total").write_text(max(days))  # here',
    ),
    "killed_in_a_thread": python(
        RETRY,
        """
        def write(name):
            if not Path(name).exists():
                with open(name, "w") as out:  # here
                    out.write("a")
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(write, [f"{ds}.a", f"{ds}.b"]))
        """,
    ),
}
CLEAN = {
    "another_interpreter": Case(SAME, IN_ANOTHER_INTERPRETER.format(when="True")),
    "past_a_long_loop": python(
        SAME, f'{LONG_LOOP}\nPath("all.txt").unlink(missing_ok=True)\nopen("all.txt", "a").write("a")'
    ),
    "one_run_at_a_time": tasks(SAME, "stage() >> merge()", stage=STAGE, merge=MERGE),
    "hands_on_a_tempfile": python(SAME, f"{NAMED_BY_TEMPFILE}\nreturn name"),
    "reads_a_tempfile": python(SAME, f'{NAMED_BY_TEMPFILE}\nsubprocess.run(f"cat {{name}} > {{ds}}.txt", shell=True)'),
    "empties_its_stage": python(SAME, script(f"{TABLES} {OWN_DAY}; {CLEAR}; {INTO_STAGE}; {FROM_STAGE}; {CLEAR}")),
    "purges_last": python(SAME, script(f"{TABLES} {OWN_DAY}; {INSERT_DAY}; DELETE FROM facts WHERE NOT {RECENT}")),
    "purges_first": python(
        SAME,
        script(
            "DELETE FROM days WHERE day < date('now', '-30 day'); INSERT OR IGNORE INTO days VALUES ('{ds}')"
        ).replace("shop", "given"),
    ),
    "messages_in_a_log": python(SAME, 'print(f"Loaded 3 rows for {ds}.", file=open("load.log", "a"))'),
    "shell_log": bash(SAME, '"echo $(date -Is) done >> run.log; echo a > {{ ds }}.txt"'),
    "sorted_set": python(SAME, 'Path(f"{ds}.json").write_text(json.dumps([*sorted({"a", "b"}), *{1, 2}]))'),
    "tool_files": python(
        SAME,
        'os.makedirs("shop/target", exist_ok=True)\nPath("shop/target/run.json").write_text(f"[{random.random()}]")',
    ),
    "audit_table": sql(SAME, "day", '"INSERT INTO t VALUES (?)", (ds,))'),
    "monthly_overwrite": python(SAME, 'if logical_date.day == 1:\n    Path(f"{ds}.txt").write_text(ds)'),
    "writes_on_failure": python(
        SAME, f'try:\n    Path(f"{{ds}}.txt").write_text(ds)\nexcept OSError:\n    {APPEND}\n    raise'
    ),
    "updates_a_given_database": python(
        SAME, 'with closing(sqlite3.connect("given.db")) as db, db:\n    db.execute("UPDATE mark SET seen = 5")'
    ),
    "no_rejects": python(SAME, 'Path(f"{ds}.csv").write_text("id\\n1")\nPath(f"bad_{ds}.csv").write_text("id\\n")'),
    "alert_not_taken": tasks(
        SAME,
        'task.branch(task_id="route")(lambda: "work")() >> [work(), alert()]',
        work='Path(f"{ds}.txt").write_text(ds)',
        alert='print("too few rows")',
    ),
    "fills_its_own_part": tasks(
        SAME,
        "north(), south()",
        north=script(TABLES + "DELETE FROM facts WHERE day = 'n'; INSERT INTO facts VALUES ('n'); SELECT * FROM facts"),
        south=script(TABLES + "DELETE FROM facts WHERE day = 's'; INSERT INTO facts VALUES ('s'); SELECT * FROM facts"),
    ),
}
UNPROVED = {
    "unseen_insert": Case("never got to write facts", IN_ANOTHER_INTERPRETER.format(when='os.path.exists("drop.csv")')),
    "idle_past_a_long_loop": python(
        "never got to write all.txt", f"{LONG_LOOP}\n{DOWNLOAD}\n{FROM_INBOX}".replace("(ds)", '("a")')
    ),
    "idle_after_many_files": tasks("never got to write all.txt", "many() >> work()", many=MANY_FILES, work=FROM_INBOX),
    "empty_inbox": python('`for file in Path("inbox")', FROM_INBOX),
    "shell_empty_inbox": bash("never got to write all.txt", '"for f in $(ls inbox); do cat $f >> all.txt; done"'),
    "hides_an_error": python(
        "raised FileNotFoundError", f'try:\n    open("drop.csv")\n    {APPEND}\nexcept OSError:\n    pass'
    ),
    "no_row_passes": python(
        "moved no data into table facts", script(TABLES + "INSERT INTO facts SELECT * FROM stage WHERE 1 = 0")
    ),
    "no_row_before_a_purge": python(
        "moved no data into table facts",
        script(f"{TABLES} {OWN_DAY}; {INSERT_DAY} WHERE 0; DELETE FROM facts WHERE NOT {RECENT}"),
    ),
    "no_rows_given": python(
        "moved no data into table facts",
        script(TABLES) + '\n    db.executemany("INSERT INTO facts VALUES (?)", [*Path("inbox").glob("*")])',
    ),
    "never_commits": python(
        "and commit them", "open(os.devnull).read()\n" + script(f"{TABLES} BEGIN; INSERT INTO facts VALUES (1)")
    ),
    "only_a_header": python("moved no data", 'Path(f"{ds}.csv").write_text("id,name\\n")'),
    "branch_not_taken": tasks(
        "was skipped in every run",
        'task.branch(task_id="route")(lambda: "daily")() >> [work(), daily()]',
        work=APPEND,
        daily='Path("a.txt").touch()',
    ),
}
RACES = {
    "shares_a_table": tasks("runs-share-scratch", "stage() >> merge()", stage=STAGE, merge=MERGE),
    "shares_a_file": tasks("runs-share-scratch", "get() >> put()", get=DOWNLOAD, put=PUBLISH),
    "shares_through_an_xcom": tasks(
        "runs-share-scratch",
        "get() >> (rows := read())\nput(rows)",
        get=DOWNLOAD,
        read='return Path("raw.txt").read_text().split()',
        put='Path(f"{ds}.out").write_text(given[0])',
    ),
    "reads_early": tasks("reads-without-waiting", "get(), put()", get=DOWNLOAD.replace("(ds)", '("a")'), put=PUBLISH),
    "reads_first": tasks("reads-without-waiting", "a(), z()", z=DOWNLOAD.replace("(ds)", '("a")'), a=PUBLISH),
    "cleans_up_early": tasks(
        "reads-without-waiting",
        "get() >> [put(), tidy()]",
        get=DOWNLOAD.replace("(ds)", '("a")'),
        put=PUBLISH,
        tidy='Path("raw.txt").unlink(missing_ok=True)',
    ),
    "mapped_to_one_file": tasks("parallel-writers", 'put.expand(given=["a", "b"])', put="Path(ds).write_text(given)"),
    "two_in_duckdb": tasks("parallel-writers", "a(), b()", a=IN_DUCKDB.format("a"), b=IN_DUCKDB.format("b")),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    files = dag_files(FAULTY | CLEAN | UNPROVED | RACES)
    path = "dags/one_run_at_a_time.py"
    files[path] = files[path].replace("catchup=False", "catchup=False, max_active_runs=1")
    files |= {"dagqa.toml": '[dag.audit_table]\nvolatile = ["T"]', "shop/dbt_project.yml": "name: shop"}
    root = tmp_path_factory.mktemp("evidence")
    with closing(sqlite3.connect(root / "given.db")) as database:
        database.executescript("CREATE TABLE mark (seen); INSERT INTO mark VALUES (1)")
        database.executescript("CREATE TABLE days (day UNIQUE); INSERT INTO days VALUES ('2025-01-01')")
    return check(root, files, select=("run", "rerun"))


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_off_the_usual_path_is_found(results, name):
    assert verdict(results, name).rerun == "not-idempotent", verdict(results, name).reason
    only_finding(results, name, FAULTY[name])


@pytest.mark.parametrize("name", CLEAN)
def test_a_look_alike_is_quiet(results, name):
    assert findings_in(results, f"dags/{name}.py") == []
    assert verdict(results, name).rerun == "idempotent", verdict(results, name).reason


@pytest.mark.parametrize("name", UNPROVED)
def test_a_write_that_was_not_exercised_proves_nothing(results, name):
    dag = verdict(results, name)
    assert dag.rerun == "not-verified"
    assert UNPROVED[name].expected in dag.reason
    assert f"dags/{name}.py:" in dag.reason


@pytest.mark.parametrize("name", RACES)
def test_a_race_is_found(results, name):
    assert [finding.rule for finding in findings_in(results, f"dags/{name}.py")] == [RACES[name].expected]


def test_shared_scratch_is_found_without_the_rerun_check(tmp_path):
    found = check(tmp_path, dag_files({"shares": RACES["shares_a_file"]}), select=("run",)).findings
    assert [finding.rule for finding in found] == ["runs-share-scratch"]


def test_a_suspicion_stays_where_the_run_could_not_settle_it(results):
    assert [finding.rule for finding in findings_in(results, "dags/empty_inbox.py")] == ["append-without-delete"]


def test_the_verdict_lists_what_was_compared_and_what_was_not(results):
    grounds = verdict(results, "one_run_at_a_time").evidence
    assert (grounds.compared, grounds.left_out) == (["table facts of shop.db"], {"table stage of shop.db": "scratch"})
    assert verdict(results, "tool_files").evidence.left_out == {"shop/target": "tool"}
    assert verdict(results, "messages_in_a_log").evidence.left_out == {"load.log": "log"}


def test_the_advice_fits_the_fault(results):
    fixes = {finding.dag_id: finding.fix for finding in results.findings}
    assert 'volatile = ["took"]' in fixes["times_itself"]
    assert fixes["set_order"].startswith("sort a set")
    assert "`ds` in its name" in fixes["records_in_a_log"]
    assert fixes["records_in_a_log"].endswith('volatile = ["events.log"] under [tool.dagqa.dag.records_in_a_log].')
    assert json.dumps({"mode": "a"}) in only_finding(results, "by_param", FAULTY["by_param"]).message
