"""Small DAGs that crash. `expected` is the words of the finding, or of the reason why the DAG is not verified."""

from textwrap import dedent, indent

from dagqa.worker.host.version import AIRFLOW_3, VERSION
from tests.running.cases import Case, bash, python

FILES = {
    "dags/tools.py": "def half(text):\n    return text / 2",
    "dags/unfinished.py": "def broken(:",
    "orders.csv": "day,amount\n2020-01-01,3\n",
    ".env": "AIRFLOW__CORE__MAX_MAP_LENGTH=5",
    "dagqa.toml": """
        connections.warehouse = { conn_type = "sqlite", host = "/tmp/dagqa-test-warehouse.db" }
        [dag.after_a_stub.stubs]
        first = { returns = "3" }
        [dag.name_after_a_stub.stubs]
        first = {}
        [dag.unrelated_to_a_stub.stubs]
        first = {}
        [dag.pops_conf]
        params = { region = "emea" }
    """,
}


def passing(expected, returned, code, options="", around=""):
    """`first` returns a value, and `work` gets it as `given`."""
    body = indent(dedent(code).strip("\n"), "    ")
    first = f"@task\ndef first(ds=None):\n{indent(dedent(returned).strip(), '    ')}"
    work = f"@task({options})\ndef work(given, ds=None, **context):\n{body}"
    return Case(expected, f"{dedent(around)}\n{first}\n{work}\nwork(first())")


def in_sqlite(expected, statement):
    return python(expected, f'db = sqlite3.connect(":memory:")\ndb.execute("CREATE TABLE t (n)")\n{statement}')


def with_callback(expected, code, option="on_success_callback", task_code="pass"):
    callback = f"def tell(context):\n{indent(dedent(code).strip(), '    ')}"
    return Case(expected, f"{callback}\n@task({option}=tell)\ndef work(ds=None):\n    {task_code}\nwork()")


FAULTS = {
    "wrong_type": passing("TypeError", 'return [{"n": "1"}]', 'sum(row["n"] for row in given)  # here'),
    "wrong_key": passing("use `amount`", 'return {"amount": 1}', 'given["amout"]  # here'),
    "other_key": passing("KeyError: 'price'", 'return {"amount": 1}', 'given["price"]  # here'),
    "wrong_method": passing("use `items`", 'return {"a": 1}', "given.itmes()  # here"),
    "wrong_format": passing("ValueError", "return ds", 'datetime.strptime(given, "%d/%m/%Y")  # here'),
    "forgot_to_return": passing("NoneType", "pass", "len(given)  # here"),
    "divides": passing("ZeroDivisionError", "return 0", "1 / given  # here"),
    "default_setting": passing("IndexError", 'return [os.getenv("DAGQA_UNSET", "/data")]', "given[1]  # here"),
    "own_file": passing("JSONDecodeError", 'Path("a").write_text("{")', 'json.load(open("a"))  # here'),
    "column_of_a_sample": python(
        "use `amount`", 'import csv\nfor row in csv.DictReader(open("orders.csv")):\n    row["amonut"]  # here'
    ),
    "type_beside_a_lack": python("TypeError", 'os.getenv("DAGQA_UNSET")\njson.dumps(date.today())  # here'),
    "wrapped": python(
        "could not", 'try:\n    ds + 1\nexcept Exception as e:\n    raise RuntimeError("could not") from e  # here'
    ),
    "name_after_a_stub": passing("NameError", "pass", "eval('lambda f: f()')(lambda: gievn)  # here"),
    "unrelated_to_a_stub": Case(
        "TypeError",
        '@task\ndef work(ds=None):\n    ds + 1  # here\ntask(task_id="first")(lambda: 1)() >> work()',
    ),
    "after_a_blocked_task": Case(
        "TypeError",
        '@task\ndef work(ds=None):\n    ds + 1  # here\ntask(task_id="first")(lambda: Variable.get("a"))() >> work()',
    ),
    "on_the_first_only": python("ValueError", "day = date.fromisoformat(ds)\nday.replace(day=day.day - 1)  # here"),
    "not_written": python("NotImplementedError", "raise NotImplementedError  # here"),
    "lazy_syntax": python("SyntaxError", "import unfinished  # here"),
    "lazy_name": python("ImportError", "from tools import third  # here"),
    "sql_word": in_sqlite("syntax error", "db.execute(f\"INSERT INTO t SELEC '{ds}'\")  # here"),
    "sql_comma": in_sqlite("syntax error", 'db.execute("SELECT n, FROM t")  # here'),
    "sql_in_a_variable": in_sqlite("syntax error", 'text = "SELECT n, FROM t"\ndb.execute(text)  # here'),
    "sql_values": in_sqlite("bindings", 'db.execute("INSERT INTO t VALUES (?)", (ds))  # here'),
    "sql_ambiguous": in_sqlite("ambiguous", 'db.execute("SELECT n FROM t JOIN t AS u")  # here'),
    "duckdb_ungrouped": python("GROUP BY", 'import duckdb\nduckdb.sql("SELECT range, count(*) FROM range(2)")  # here'),
    "duckdb_column": python(
        "use `amount`", 'import duckdb\nduckdb.sql("SELECT amuont FROM (SELECT 1 AS amount)")  # here'
    ),
    "frame_method": python("concatenate", 'import pandas\npandas.read_csv("orders.csv").concatenate([])  # here'),
    "duckdb_word": python("ParserException", 'import duckdb\nduckdb.sql("SELEC 1")  # here'),
    "shell_syntax": bash("syntax error", '"case a in a) echo a ;; easc"'),
    "pushes_an_object": python("serializ", 'ti.xcom_push("lock", object())  # here'),
    "maps_too_many": Case(
        "5", 'task(task_id="each")(lambda n: n).expand(n=task(task_id="work")(lambda: [*range(8)])())  # here'
    ),
    "maps_over_text": Case(
        "Unmappable", 'task(task_id="each")(lambda n: n).expand(n=task(task_id="work")(lambda: "ab")())  # here'
    ),
    "branches_nowhere": Case(
        "just downstream",
        'task.branch(task_id="work")(lambda: "lod")() >> task(task_id="load")(lambda: 1)()  # here',
    ),
    "sleeps_too_long": passing(
        "AirflowTaskTimeout",
        "pass",
        "for _ in range(3):\n    time.sleep(400)  # here",
        "execution_timeout=timedelta(minutes=15)",
    ),
    "shell_sleeps_too_long": Case(
        "AirflowTaskTimeout",
        'BashOperator(task_id="work", bash_command="sleep 2h", execution_timeout=timedelta(hours=1))  # here',
    ),
    "type_before_a_cleanup": Case(
        "TypeError",
        """
        @task
        def work(ds=None):
            ds + 1  # here
        work() >> task(task_id="clean", trigger_rule="all_done")(lambda: None)()
        """,
    ),
}
if AIRFLOW_3:
    FAULTS |= {
        "pendulum_method": passing(
            "to_date_string", "pass", 'context["dag_run"].logical_date.to_date_string()  # here'
        ),
        "removed_key": passing(
            "execution_date", 'return "x"', 'found = eval("context")\nfound["execution_date"]  # here'
        ),
        "sets_a_number": passing("PutVariable", "return eval('3')", 'Variable.set("n", given)  # here'),
        "opens_a_session": python(
            "metadata database",
            "from airflow.models import TaskInstance\nTaskInstance.get_task_instance('a', 'b', 'c', -1)  # here",
        ),
    }
if VERSION >= (3, 4):
    FAULTS["pushes_nan"] = python("XCom cannot be stored", 'ti.xcom_push("mean", math.inf * 0)  # here')

EXCUSED = {
    "unset_variable": python("no environment variable DAGQA_UNSET", 'os.environ["DAGQA_UNSET"]'),
    "unset_at_parse": passing(
        "no environment variable", "pass", "NAME.upper()", around='NAME = os.getenv("DAGQA_UNSET")'
    ),
    "unset_upstream": passing("no environment variable", 'return os.getenv("DAGQA_UNSET", "")', "int(given)"),
    "copied_environment": python("not production's", 'os.environ.copy()["DAGQA_UNSET"]'),
    "placeholder": python("no environment variable", 'json.loads(os.getenv("DAGQA_UNSET", "changeme"))'),
    "by_host_name": python("gethostname", '{"etl-1": 1}[socket.gethostname()]'),
    "library_settings": python("whatever dotenv found", 'import dotenv\ndotenv.dotenv_values("none.env")["KEY"]'),
    "variable_default": python("no Variable limits", 'json.loads(Variable.get("limits", "{}"))["rows"]'),
    "empty_glob": passing("a folder that may lack", 'return [*map(str, Path("inbox").glob("*"))]', "given[0]"),
    "probe": python("no file a.json", 'if os.path.exists("a.json"):\n    rows = []\nprint(rows)'),
    "swallowed_open": python(
        "no file a.json", 'try:\n    rows = open("a.json")\nexcept OSError:\n    rows = {}\nrows["a"]'
    ),
    "optional_module": passing(
        "no module no_such_driver",
        "pass",
        "no_such_driver.connect()",
        around="try:\n    import no_such_driver\nexcept ImportError:\n    pass",
    ),
    "sample_of_another_day": python("orders.csv", '1 / sum(ds in line for line in open("orders.csv"))'),
    "empty_table": in_sqlite("may lack rows", 'db.execute("SELECT max(n) FROM t").fetchone()[0] + 1'),
    "empty_list_in_sql": in_sqlite(
        "may lack rows", "db.execute(f\"INSERT INTO t VALUES {','.join(db.execute('SELECT n FROM t'))}\")"
    ),
    "missing_column": python("not found", 'import duckdb\nduckdb.sql("SELECT price FROM (SELECT 1 AS amount)")'),
    "sql_of_another_database": python(
        "unrecognized token",
        'from airflow.providers.sqlite.hooks.sqlite import SqliteHook\nSqliteHook("warehouse").run("SELECT 1::int")',
    ),
    "missing_table": in_sqlite("no such table", 'db.execute("SELECT * FROM refunds")'),
    "quiet_program": python("a program", 'int(subprocess.getoutput("cat inbox/count 2>/dev/null"))'),
    "after_a_stub": passing("no real result from first", "return 3", "given + 1"),
    "no_conf": passing("whatever triggers it", "pass", 'context["dag_run"].conf["region"]')._replace(schedule=None),
    "no_earlier_run": passing("no earlier runs", "pass", 'context["prev_start_date_success"].year'),
    "quality_gate": passing("too few", "return []", 'if not given:\n    raise ValueError("too few")'),
    "gate_of_a_key": passing(
        "no id", "return {}", 'try:\n    given["id"]\nexcept KeyError:\n    raise ValueError("no id")'
    ),
    "blocked_on_another_day": Case(
        "needs the Variable",
        """
        daily, monthly = task(task_id="daily")(lambda: 1)(), task(task_id="monthly")(lambda: Variable.get("a"))()
        task.branch(task_id="route")(lambda ds: "monthly" if ds.endswith("01") else "daily")() >> [daily, monthly]
        """,
    ),
    "asserts": passing("AssertionError", "return []", "assert given"),
    "missing_module": python("ModuleNotFoundError", "import no_such_driver"),
    "shell_status_two": bash("exit code 2", '"ls inbox"'),
    "really_slow": passing(
        "AirflowTaskTimeout", "pass", "while True:\n    time.sleep(0.01)", "execution_timeout=timedelta(seconds=0.1)"
    ),
    "falls_back": Case(
        "ValueError",
        """
        fallback = task(task_id="fallback", trigger_rule="one_failed")(lambda: None)
        task(task_id="work")(lambda ds: int(ds))() >> fallback()
        """,
    ),
}

SOUND = {
    "sleeps_in_time": passing("", "pass", "time.sleep(600)", "execution_timeout=timedelta(minutes=15)"),
    "shell_sleeps_in_time": Case(
        "", 'BashOperator(task_id="work", bash_command="sleep 50m & sleep 50m", execution_timeout=timedelta(hours=1))'
    ),
    "passes_on_retry": passing("", "pass", '1 / (context["ti"].try_number - 1)', "retries=1"),
    "pops_conf": passing(
        "",
        "pass",
        'context["dag_run"].conf.pop("region")\nassert context["ti"].try_number > 1',
        "retries=1",
    ),
    "posts_on_success": with_callback("", 'socket.create_connection(("127.0.0.1", PORT))'),
    "posts_on_failure": with_callback(
        "",
        """
        ti = context["ti"]
        text = f"{ti.dag_id} {ti.try_number} {ti.log_url} {ti.end_date - ti.start_date} {context['exception']}"
        Path("alerts.txt").write_text(text + str(ti.xcom_pull(key="rows")[0]))
        """,
        "on_failure_callback",
    ),
    "posts_at_the_start": with_callback("", 'Variable.get("webhook")', "on_execute_callback"),
    "posts_for_the_dag": Case(
        "",
        """
        dag.on_success_callback = lambda context: socket.create_connection(("127.0.0.1", PORT))
        task(task_id="work")(lambda: None)()
        """,
    ),
    "mails_on_retry": passing("", "pass", 'assert context["ti"].try_number > 1', 'retries=1, email="a@localhost"'),
}

CALLBACKS = {
    "callback_type": with_callback("tell fails with TypeError", '"Try " + context["ti"].try_number  # here'),
    "callback_of_a_blocked_task": with_callback(
        "AttributeError", 'context["ti"].taskid  # here', "on_failure_callback", 'Variable.get("region")'
    ),
    "never_called": with_callback("NameError", "print(contxt)  # here", "on_failure_callback"),
    "callback_of_the_dag": Case(
        "takes 0 positional arguments",
        """
        def tell(context):
            (lambda: None)(context)  # here
        dag.on_success_callback = tell
        task(task_id="work")(lambda: None)()
        """,
    ),
}


if AIRFLOW_3:
    CALLBACKS["callback_of_airflow_2"] = with_callback(
        "NoneType", 'day = context.get("execution_date").date()  # here', "on_failure_callback"
    )


def sharing(expected, around, first, then):
    """`first` runs before `work`, and no XCom passes between them."""
    tasks = (
        f"@task\ndef {name}(ds=None):\n{indent(code, '    ')}" for name, code in (("first", first), ("work", then))
    )
    return Case(expected, "\n".join([dedent(around), *tasks, "first() >> work()"]))


SAVE = "Path(ds).write_text(str({}))".format
HANDOFFS = {
    "fills_a_list": sharing("global `ROWS`", "ROWS = []", "ROWS.append(ds)  # here", SAVE("ROWS")),
    "rebinds": sharing("global `DAY`", "DAY = None", "global DAY\nDAY = ds  # here", "DAY.upper()"),
    "makes_a_global": sharing("global `DAY`", "", "global DAY\nDAY = ds  # here", "return DAY"),
    "nested_dict": sharing("`STATE`", 'STATE = {"rows": []}', 'STATE["rows"].append(1)  # here', "print(STATE)"),
    "class_attribute": sharing("`Run.day`", "class Run:\n    day = ''", "Run.day = ds  # here", "return Run.day"),
    "object_attribute": sharing(
        "`run.day`", "class Run:\n    day = ''\nrun = Run()", "run.day = ds  # here", SAVE("run.day")
    ),
    "sets_environment": sharing("variable `BATCH`", "", 'os.environ["BATCH"] = ds  # here', 'os.environ["BATCH"]'),
    "environment_for_a_shell": Case(
        "variable `BATCH`",
        """
        @task
        def first(ds=None):
            os.environ.update(BATCH=ds)  # here
        first() >> BashOperator(task_id="work", cwd=".", bash_command="echo $BATCH > batch.txt")
        """,
    ),
    "closure": Case(
        "variable `rows`",
        """
        def build():
            rows = []
            @task
            def first():
                rows.append(1)  # here
            first() >> task(task_id="work")(lambda: len(rows))()
        build()
        """,
    ),
    "late_module": sharing("module `tools`", "", "import tools\ntools.day = ds  # here", "import tools\ntools.day"),
}
SOUND |= {
    "caches": sharing(
        "",
        """
        RATES = {}
        def rate():
            if not RATES:
                print("loading")
                RATES["eur"] = 2
            return RATES["eur"]
        """,
        "return rate()",
        SAVE("rate(), random.random()").replace("str(", "'%s %s' % (", 1),
    ),
    "lazy_client": sharing(
        "",
        """
        DB = None
        def db():
            global DB
            DB = DB or sqlite3.connect("shop.db", isolation_level=None)
            return DB
        """,
        'db().execute("CREATE TABLE t (n)")',
        'db().execute("INSERT INTO t VALUES (1)")',
    ),
    "own_setting": sharing("", "", 'os.environ["TZ"] = "UTC"', SAVE("uuid.uuid4()")),
    "late_module_twice": sharing("", "", "import tools", "import tools\nreturn tools.half(2)"),
}

ONE_CAUSE = {
    "seen_in_the_source": python("undefined-name", "print(recrods)"),
    "seen_in_the_template": bash("undefined-in-template", '"echo {{ dss }}"'),
}

if not AIRFLOW_3:  # Its runs are slow, so only the cases that depend on Airflow are kept, and one of each other kind.
    FAULTS, EXCUSED, SOUND, HANDOFFS = (
        {name: cases[name] for name in names.split()}
        for cases, names in (
            (
                FAULTS,
                "wrong_type shell_syntax pushes_an_object maps_too_many branches_nowhere shell_sleeps_too_long",
            ),
            (EXCUSED, "unset_upstream variable_default after_a_stub no_conf falls_back"),
            (SOUND, "pops_conf posts_on_failure posts_at_the_start posts_for_the_dag mails_on_retry lazy_client"),
            (HANDOFFS, "fills_a_list sets_environment"),
        )
    )
