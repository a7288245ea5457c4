"""Small DAGs with the verdict that each must get. `# here` marks the line that a finding must name."""

from textwrap import dedent, indent
from typing import NamedTuple

HEADER = """
import json, logging, math, multiprocessing, os, random, socket, sqlite3, subprocess
import tarfile, tempfile, time, uuid, zipfile
from contextlib import closing
from datetime import date, datetime, timedelta
from pathlib import Path

try:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.providers.standard.sensors.filesystem import FileSensor
    from airflow.providers.standard.sensors.python import PythonSensor
    from airflow.providers.standard.sensors.time_delta import TimeDeltaSensor
    from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
    from airflow.sdk import DAG, BaseOperator, Param, Variable, task
except ImportError:
    from airflow import DAG
    from airflow.decorators import task
    from airflow.models import BaseOperator, Param, Variable
    from airflow.operators.bash import BashOperator
    from airflow.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.sensors.external_task import ExternalTaskSensor
    from airflow.sensors.filesystem import FileSensor
    from airflow.sensors.python import PythonSensor
    from airflow.sensors.time_delta import TimeDeltaSensor
    from airflow.triggers.temporal import TimeDeltaTrigger

with DAG("{name}", schedule={schedule!r}, start_date=datetime(2025, 1, 1), catchup=False) as dag:
"""


class Case(NamedTuple):
    expected: str
    """A rule, "idempotent", or the words that the reason of a not-verified DAG must hold."""
    body: str
    schedule: str | None = "@daily"

    def source(self, name):
        return (
            HEADER.lstrip().format(name=name, schedule=self.schedule)
            + indent(dedent(self.body).strip("\n"), "    ")
            + "\n"
        )


def python(expected, code):
    body = indent(dedent(code).strip("\n"), "    ")
    return Case(expected, f"@task\ndef work(ds=None, ti=None, run_id=None, logical_date=None):\n{body}\nwork()")


def sql(expected, schema, *statements):
    lines = "".join(f"\n    db.execute({statement}" for statement in statements)
    opening = 'with closing(sqlite3.connect("shop.db")) as db, db:'
    return python(expected, f'{opening}\n    db.execute("CREATE TABLE IF NOT EXISTS t ({schema})"){lines}')


def bash(expected, command):
    return Case(expected, f'BashOperator(\n    task_id="work",\n    cwd=".",\n    bash_command={command},  # here\n)')


def trigger(expected, options=""):
    start = f'TriggerDagRunOperator(task_id="work", trigger_dag_id="overwrites", {options})  # here'
    return Case(expected, f'task(task_id="write")(lambda ds: Path(ds).write_text(ds))() >> {start}')


SAME = "idempotent"
RERUN, LATER, RETRY = "rerun-changes-output", "output-follows-wall-clock", "retry-changes-output"
BACKFILL, FAILS, FIELD = "backfill-changes-output", "rerun-fails", "wall-clock-field"
DELETE_DAY = '"DELETE FROM t WHERE day = ?", (ds,))'

FAULTY = {
    "appends": python(RERUN, 'with open(f"{ds}.jsonl", "a") as out:  # here\n    out.write("{}\\n")'),
    "appends_absolute": python(RERUN, 'print(ds, file=open("/tmp/dagqa-test-appends.txt", "a"))  # here'),
    "inserts": sql(RERUN, "day", '"INSERT INTO t VALUES (?)", (ds,))  # here'),
    "counts_up": python(RERUN, 'Variable.set("n", str(int(Variable.get("n", 0)) + 1))  # here'),
    "draws": python(RERUN, 'Path(f"{ds}.txt").write_text(str(random.random()))  # here'),
    "samples_ids": sql(
        RERUN,
        "id INTEGER PRIMARY KEY, day",
        DELETE_DAY,
        '"INSERT INTO t VALUES (?, ?), (?, ?)", (random.randrange(9**6), ds, random.randrange(9**6), ds))  # here',
    ),
    "names_by_uuid": python(RERUN, 'Path(f"part-{uuid.uuid4()}.csv").write_text("a")  # here'),
    "names_by_try": python(RERUN, 'Path(f"{ds}.{ti.try_number}.txt").write_text("a")  # here'),
    "grows_archive": python(
        RERUN,
        """
        with zipfile.ZipFile(f"{ds}.zip", "a") as archive:  # here
            archive.writestr(f"{len(archive.namelist())}.txt", ds)
        """,
    ),
    "repeats_a_member": python(
        RERUN, 'with zipfile.ZipFile(f"{ds}.zip", "a") as archive:  # here\n    archive.writestr("a.txt", ds)'
    ),
    "shell_repeats_a_member": bash(RERUN, '"tar -rf {{ ds }}.tar input.csv"'),
    "hashes_a_key": python(RERUN, 'Path(f"{ds}.txt").write_text(str(hash((ds, 7))))  # here'),
    "hashes_text": python(RERUN, 'Path(f"{ds}.txt").write_text(str(hash(ds)))  # here'),
    "appends_on_the_first": Case(
        RERUN,
        """
        @task
        def work(ds=None):
            print(ds, file=open("months.txt", "a"))  # here
        daily = task(task_id="daily")(lambda: None)()
        task.branch(task_id="route")(lambda ds: "work" if ds.endswith("01") else "daily")() >> [work(), daily]
        """,
    ),
    "random_upstream": Case(
        RERUN,
        """
        @task
        def pick():
            return random.sample(range(100), 5)
        @task
        def work(chosen, ds=None):
            Path(f"{ds}.json").write_text(json.dumps(chosen))  # here
        work(pick())
        """,
    ),
    "duckdb_inserts": python(
        RERUN,
        """
        import duckdb
        with duckdb.connect("shop.duckdb") as db:
            db.execute("CREATE TABLE IF NOT EXISTS t (day TEXT)")
            db.execute("INSERT INTO t VALUES (?)", [ds])  # here
        """,
    ),
    "shell_appends": bash(RERUN, '"echo {{ ds }} >> days.txt"'),
    "today": python(LATER, 'Path(f"{date.today()}.txt").write_text("a")  # here'),
    "this_month": python(LATER, 'Path(f"{date.today():%Y-%m}.txt").write_text("a")  # here'),
    "drops_the_expired": python(
        LATER,
        'Path(f"{ds}.json").write_text(json.dumps([day for day in ["2025-06"] if day > str(date.today())]))  # here',
    ),
    "today_at_import": Case(
        LATER,
        """
        TODAY = date.today()
        @task
        def work():
            Path(f"{TODAY}.txt").write_text("a")  # here
        work()
        """,
    ),
    "shell_date": bash(LATER, '"touch $(date -u +%F).txt", env={"ONLY": "this"}'),
    "sql_now": sql(LATER, "day PRIMARY KEY", "\"INSERT OR REPLACE INTO t VALUES (date('now'))\")  # here"),
    "marker_first": python(
        RETRY,
        """
        if not Path(f"{ds}.done").exists():
            Path(f"{ds}.done").touch()  # here
            Path(f"{ds}.txt").write_text("a")
        """,
    ),
    "relies_on_finally": python(
        RETRY,
        """
        if not Path(f"{ds}.txt").exists():
            out = open(f"{ds}.txt", "w")  # here
            try:
                out.write("a")
            finally:
                out.close()
        """,
    ),
    "shell_marker_first": bash(RETRY, '"test -e {{ ds }}.done && exit; touch {{ ds }}.done; echo a > {{ ds }}.txt"'),
    "cleared_only_upstream": Case(
        RETRY,
        """
        @task
        def clear(ds=None):
            Path(f"{ds}.txt").write_text("")
        @task
        def work(ds=None):
            with open(f"{ds}.txt", "a") as out:  # here
                out.write("a")
        clear() >> work()
        """,
    ),
    "deletes_newer": sql(
        BACKFILL, "day", '"DELETE FROM t WHERE day >= ?", (ds,))  # here', '"INSERT INTO t VALUES (?)", (ds,))'
    ),
    "deletes_older": sql(
        BACKFILL, "day", '"DELETE FROM t WHERE day <= ?", (ds,))  # here', '"INSERT INTO t VALUES (?)", (ds,))'
    ),
    "makes_folder": python(FAILS, "os.mkdir(ds)  # here"),
    "triggers_a_fixed_run": trigger(FAILS, 'trigger_run_id="{{ ds }}"'),
    "moves_input": python(FAILS, 'os.rename("input.csv", f"{ds}.csv")  # here'),
    "stamps_rows": python(
        FIELD, 'Path(f"{ds}.json").write_text(json.dumps([{"id": 1, "loaded_at": str(datetime.now())}]))  # here'
    ),
    "stamps_a_report": python(FIELD, 'Path(f"{ds}.md").write_text(f"Made at {datetime.now()}.\\n{ds}")  # here'),
    "stamps_by_default": sql(
        FIELD, "day, at DEFAULT CURRENT_TIMESTAMP", DELETE_DAY, '"INSERT INTO t (day) VALUES (?)", (ds,))  # here'
    ),
}

CLEAN = {
    "overwrites": python(SAME, 'Path(f"{ds}.txt").write_text(f"{ds} {run_id}")'),
    "triggers": trigger(SAME),
    "triggers_and_resets": trigger(SAME, 'trigger_run_id="{{ run_id }}", reset_dag_run=True'),
    "triggers_or_skips": trigger(SAME, 'trigger_run_id="{{ ds }}", skip_when_already_exists=True'),
    "triggers_and_waits": trigger(SAME, "wait_for_completion=True"),
    "triggers_and_defers": trigger(SAME, "wait_for_completion=True, deferrable=True"),
    "uses_a_process_pool": python(
        SAME, "with multiprocessing.Pool(2) as pool:\n    Path(ds).write_text(str(pool.map(math.sqrt, range(5))))"
    ),
    "polls_a_child": python(
        SAME,
        """
        child, deadline = subprocess.Popen(f"seq 50000 | sort | tail -1 > {ds}", shell=True), time.time() + 100
        while child.poll() is None:
            assert time.time() < deadline
            time.sleep(60)
        """,
    ),
    "declared_volatile": FAULTY["stamps_rows"]._replace(expected=SAME),
    "renumbers": sql(
        SAME, "id INTEGER PRIMARY KEY AUTOINCREMENT, day", DELETE_DAY, '"INSERT INTO t (day) VALUES (?)", (ds,))'
    ),
    "seeded_at_import": Case(
        SAME,
        """
        random.seed(7)
        @task
        def work(ds=None):
            Path(f"{ds}.txt").write_text(str(random.random()))
        work()
        """,
    ),
    "collects_in_a_global": Case(
        SAME,
        """
        ROWS = []
        @task
        def work(ds=None):
            ROWS.append(ds)
            Path(f"{ds}.json").write_text(json.dumps(ROWS))
        work()
        """,
    ),
    "draws_once": python(SAME, 'os.path.lexists("id") or os.symlink(str(uuid.uuid4()), "id")'),
    "renames_into_place": python(
        SAME,
        """
        with tempfile.NamedTemporaryFile("w", dir=".", prefix="next", delete=False) as out:
            out.write(ds)
        os.replace(out.name, f"{ds}.txt")
        """,
    ),
    "archives": python(
        SAME,
        """
        with zipfile.ZipFile(f"{ds}.zip", "w") as archive:
            archive.writestr("a.txt", ds)
        Path(f"{ds}.txt").write_text(ds)
        with tarfile.open(f"{ds}.tar.gz", "w:gz") as archive:
            archive.add(f"{ds}.txt")
        """,
    ),
    "tables_in_any_order": python(
        SAME,
        """
        import pyarrow, pyarrow.parquet
        ids = random.sample(range(20), 20)
        pyarrow.parquet.write_table(pyarrow.table({"id": ids}), f"{ds}.parquet")
        Path(f"{ds}.csv").write_text("id\\n" + "\\n".join(map(str, ids)))
        """,
    ),
    "duckdb_replaces": python(
        SAME,
        """
        import duckdb
        with duckdb.connect("shop.duckdb") as db:
            db.execute("CREATE TABLE IF NOT EXISTS t (day TEXT)")
            db.execute("DELETE FROM t WHERE day = ?", [ds])
            db.execute("INSERT INTO t VALUES (?)", [ds])
        """,
    ),
    "drops_old_data": python(
        SAME,
        """
        Path(f"{ds}.day").write_text("a")
        for old in Path().glob("*.day"):
            if date.fromisoformat(old.stem) < date.today() - timedelta(days=90):
                old.unlink()
        """,
    ),
    "changes_folder": Case(
        SAME,
        """
        @task
        def leave():
            os.chdir("/")
        @task
        def work():
            assert Path("input.csv").exists()
        leave() >> work()
        """,
    ),
    "uses_a_plugin_macro": bash(SAME, '"echo {{ macros.shop.loud(ds) }}"'),
    "replaces_a_part": python(
        SAME,
        """
        Path(ds).mkdir(exist_ok=True)
        for old in Path(ds).iterdir():
            old.unlink()
        Path(ds, f"part-{uuid.uuid4().hex}-0.csv").write_text("id\\n1")
        """,
    ),
    "replaces_parts": python(
        SAME,
        """
        for old in Path().glob(f"{ds}-*.csv"):
            old.unlink()
        for number in (1, 2):
            Path(f"{ds}-{uuid.uuid4()}.csv").write_text(f"id\\n{number}")
        """,
    ),
    "hashes_within_a_run": python(SAME, 'Path(f"{ds}.txt").write_text(str(hash(ds) == hash(ds[:])))'),
    "indexes_text": sql(
        SAME,
        "unused",
        '"CREATE VIRTUAL TABLE IF NOT EXISTS days USING fts5(day)")',
        '"DELETE FROM days WHERE day = ?", (ds,))',
        '"INSERT INTO days VALUES (?)", (ds,))',
    ),
    "stages_under_a_random_name": python(
        SAME,
        """
        (staging := Path(str(uuid.uuid4()))).mkdir()
        (staging / "a.txt").write_text(ds)
        os.replace(staging / "a.txt", f"{ds}.txt")
        """,
    ),
    "stages_under_a_hidden_name": python(
        SAME,
        """
        (staging := Path(f"_next_{uuid.uuid4().hex[:6]}")).write_text(ds)
        staging.replace(f"{ds}.txt")
        """,
    ),
    "waits_for_a_file": Case(
        SAME, 'FileSensor(task_id="wait", filepath=__file__) >> task(task_id="work")(lambda: Path("a.txt").touch())()'
    ),
    "leaves_a_database_open": python(
        SAME,
        """
        from sqlalchemy import create_engine, text
        with create_engine("sqlite:///shop.db").begin() as db:
            db.execute(text("PRAGMA journal_mode = WAL"))
            db.execute(text("CREATE TABLE IF NOT EXISTS t (day PRIMARY KEY)"))
            db.execute(text("INSERT OR IGNORE INTO t VALUES (:day)"), {"day": ds})
        """,
    ),
    "keeps_a_log": python(SAME, 'logging.FileHandler("audit.txt").emit(logging.makeLogRecord({"msg": "ran"}))'),
    "sleeps": python(SAME, 'time.sleep(3600)\nsubprocess.run("sleep 3600", shell=True)'),
    "retries_after_an_hour": Case(
        SAME,
        """
        @task(retries=1, retry_delay=timedelta(hours=1))
        def work(ti=None):
            assert ti.try_number > 1
        work()
        """,
    ),
    "waits_for_the_time": Case(
        SAME,
        """
        class Defers(BaseOperator):
            def execute(self, context):
                self.defer(trigger=TimeDeltaTrigger(timedelta(hours=2)), method_name="resume", kwargs={"n": 1})
            def resume(self, context, n, event):
                Path(f"{context['ds']}.txt").write_text(str(n))
        poke = TimeDeltaSensor(task_id="poke", delta=timedelta(hours=1))
        poke >> TimeDeltaSensor(task_id="again", delta=timedelta(hours=3), mode="reschedule") >> Defers(task_id="work")
        """,
    ),
    "serves_itself": python(
        SAME,
        """
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname()).close()
        """,
    ),
    "shell_overwrites": bash(SAME, '"set -u; echo a > {{ ds }}.txt; echo $_ >> {{ ds }}.txt; date"'),
}

UNVERIFIABLE = {
    "calls_out": python(
        "work (dags/calls_out.py:", 'try:\n    socket.create_connection(("127.0.0.1", PORT))\nexcept OSError:\n    pass'
    ),
    "shell_calls_out": bash("work tried to", '"(echo > /dev/tcp/127.0.0.1/PORT) || true"'),
    "needs_variable": python("needs the Variable region", 'Variable.get("region")'),
    "lacks_input": python("No such file or directory: 'drop.csv'", 'open(os.path.abspath("drop.csv"))'),
    "needs_a_param": Case(
        "Give a value under `params`",
        'dag.params["region"] = Param(type="string")\ntask(task_id="work")(lambda: None)()',
        schedule=None,
    ),
    "fails_at_once": python("ZeroDivisionError", "1 / 0"),
    "lacks_program": bash("no-such-program: command not found", '"no-such-program"'),
    "exits": python("ended its process with status 0", "os._exit(0)"),
    "polls_for_ever": python("does not come", "while True:\n    time.sleep(600)"),
    "sensor": Case("does not come", 'PythonSensor(task_id="work", python_callable=lambda: False, soft_fail=True)'),
    "sensor_reschedules": Case(
        "does not come", 'PythonSensor(task_id="work", python_callable=lambda: False, mode="reschedule")'
    ),
    "only_a_mapped_sensor_ran": Case(
        "was skipped",
        """
        gate = PythonSensor.partial(task_id="gate", python_callable=lambda n: True).expand(op_args=[[1]])
        gate >> task(task_id="work", trigger_rule="all_failed")(lambda: 1)()
        """,
    ),
    "all_skipped": Case(
        "was skipped", "task.short_circuit(task_id='gate')(lambda: False)() >> task(task_id='w')(lambda: 1)()"
    ),
}

EXPLORED = {
    "leap_day": python(
        "explored-run-fails", "datetime(logical_date.year - 1, logical_date.month, logical_date.day)  # here"
    ),
    "month_end": python(
        RERUN,
        """
        modes = dict.fromkeys(range(2, 32), "w")
        print(ds, file=open(ds, modes.get((logical_date + timedelta(days=1)).day, "a")))  # here
        """,
    ),
    "by_param": Case(
        RERUN,
        """
        dag.params["size"] = Param(1, type="integer", minimum=1, maximum=2)
        @task
        def work(ds=None, params=None):
            print(ds, file=open(f"{ds}.txt", " wa"[params["size"]]))  # here
        work()
        """,
    ),
    "sound": python(SAME, 'Path(f"{ds}.txt").write_text(ds)'),
}
