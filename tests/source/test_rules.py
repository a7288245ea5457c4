"""The rules over what only the source shows. Each case is a DAG file and the one rule, if any, that it breaks."""

import pytest

from dagqa.checks import builtin_rules
from dagqa.checks.variables.secrets import is_masked
from dagqa.discovery import discover
from dagqa.facts import Facts
from dagqa.facts.runs import Evidence, Proof
from dagqa.source import read_project
from dagqa.source.versions import traits_of
from tests.support.projects import lint, rules_in, write_project
from tests.support.reading import in_dag, in_task, module

LOOP, MANY, PASSES = "variable-read-in-loop", "many-variable-reads", "variable-passes-data"
LEAK, KEYWORD, UNKNOWN = "secret-logged-unmasked", "variable-wrong-keyword", "task-reads-unknown-variable"
CLOCK, APPEND, RACE = "clock-selects-data", "append-without-delete", "append-races-truncate"
CREATE, UNCALLED, REMOVED = "create-fails-second-time", "uncalled-dag", "removed-in-airflow-3"
AS_TEXT, SET_LOOP = "json-variable-read-as-text", "variable-written-in-loop"
OURS = (AS_TEXT, SET_LOOP, LOOP, MANY, PASSES, LEAK, KEYWORD, CLOCK, APPEND, RACE, CREATE, UNCALLED, REMOVED)

SET_AND_GET = "@task\ndef w(ds):\n    Variable.set('k', ds)\n@task\ndef r():\n    Variable.get('k')\n"
INSERT = "INSERT INTO shop.sales SELECT * FROM orders WHERE day = '{{ ds }}'"


def sql(*statements, wiring="chain(*ts)"):
    tasks = ", ".join(f"SQLOperator(task_id='t{n}', sql={text!r})" for n, text in enumerate(statements))
    return in_dag(f"from airflow.providers.x import SQLOperator\nts = [{tasks}]\n{wiring}")


def bash(command):
    return in_dag(f"BashOperator(task_id='t', bash_command={command!r})")


def insert_after(operator, arguments):
    return sql(INSERT, wiring=f"from airflow.providers.x import {operator}\n{operator}(task_id='a', {arguments}) >> ts")


def loads(*dispositions, wiring="pass"):
    each = "LoadOperator(task_id=f't{n}', destination_project_dataset_table='p.d.sales', write_disposition=how)"
    return in_dag(
        f"from airflow.providers.x import LoadOperator\nts = [{each} for n, how in enumerate({dispositions})]\n{wiring}"
    )


CASES = {
    "never called": (module("@dag\ndef f(): pass"), UNCALLED),
    "called only as a script": (module("@dag\ndef f(): pass\nif __name__ == '__main__':\n    f().test()"), UNCALLED),
    "no parentheses": (module("@dag\ndef f(): pass\nx = f"), UNCALLED),
    "called in a branch": (module("@dag\ndef f(): pass\nif os.getenv('A'):\n    f()"), None),
    "handed to a library": (module("import other\n@dag\ndef f(): pass\nother.register(f)"), None),
    "offered": (module("@dag\ndef f(): pass"), None),
    "takes the offer": (module("from offered import f\nf()"), None),
    "read in a loop": (in_task("for row in requests.get(ds):\n    Variable.get('k')"), LOOP),
    "read in a short loop": (in_task("[Variable.get('k') for _ in 'abc']"), LOOP),
    "read while paging": (in_task("while ds:\n    ds = requests.get(Variable.get('k'))"), LOOP),
    "read through a helper": (in_task("def f():\n    return Variable.get('k')\nfor _ in ds:\n    f()"), LOOP),
    "read by a callback": (in_task("ds.apply(lambda row: Variable.get('k'))"), LOOP),
    "a key for each row": (in_task("for row in ds:\n    Variable.get(f'target_{row}')"), LOOP),
    "read before a loop": (in_task("for key in Variable.get('k', deserialize_json=True):\n    print(key)"), None),
    "keys that are given": (in_task("for key in ds:\n    Variable.get(key)"), None),
    "kept after one read": (in_task("x = None\nfor _ in ds:\n    if x is None:\n        x = Variable.get('k')"), None),
    "cached": (
        in_task("import functools\nf = functools.cache(lambda: Variable.get('k'))\nfor _ in ds:\n    f()"),
        None,
    ),
    "retrying": (
        in_task(
            "for _ in range(3):\n    try:\n        return Variable.get('k')\n    except OSError:\n        continue"
        ),
        None,
    ),
    "read by a generator": (in_task("sum(int(Variable.get('k')) for _ in ds)"), LOOP),
    "polling a few times": (in_task("for _ in range(5):\n    if Variable.get('k') == 'go':\n        break"), None),
    "a mark for each table": (in_task("for t in ds:\n    Variable.set(f'at_{t}', Variable.get(f'at_{t}'))"), None),
    "polling": (in_task("while Variable.get('k') != 'go':\n    time.sleep(5)"), None),
    "set in a loop": (in_task("for row in ds:\n    Variable.set('k', row)"), SET_LOOP),
    "set for each row": (in_task("for row in ds:\n    Variable.set(f'price_{row}', 1)"), SET_LOOP),
    "set after a loop": (in_task("for row in ds:\n    print(row)\nVariable.set('k', row)"), None),
    "set now and then": (in_task("for row in ds:\n    if row % 1000 == 0:\n        Variable.set('k', row)"), None),
    "checkpoint": (in_task("for page in ds.after(Variable.get('k')):\n    Variable.set('k', page)"), None),
    "many reads": (in_task("[Variable.get(f'smtp_{key}') for key in 'abcde']"), MANY),
    "a few reads": (in_task("[Variable.get(key) for key in ('a', 'b', 'c', 'd', 'e_token', 'f_password')]"), None),
    "handed over": (in_dag(SET_AND_GET + "w() >> r()"), PASSES),
    "handed to a template": (
        in_dag(SET_AND_GET + "w() >> BashOperator(task_id='b', bash_command='{{ var.value.k }}')"),
        PASSES,
    ),
    "handed over in a race": (in_dag(SET_AND_GET + "w(), r()"), PASSES),
    "text as a list": (in_task("[table for table in Variable.get('k')]"), AS_TEXT),
    "cursor": (in_dag(SET_AND_GET + "r() >> w()"), None),
    "logged": (in_task("x = Variable.get('dbPwd').strip()\nprint('with {}'.format(x))"), LEAK),
    "logged field": (
        in_task("import logging\nlogging.info('%s', Variable.get('db', deserialize_json=True)['pwd'])"),
        LEAK,
    ),
    "masked": (in_task("print(Variable.get('db_password'))"), None),
    "masked by hand": (
        in_task("from airflow.sdk.log import mask_secret\nx = Variable.get('pwd')\nmask_secret(x)\nprint(x)"),
        None,
    ),
    "only used": (in_task("x = Variable.get('pwd')\nprint(len(x), x[-2:], requests.get(ds, auth=x).ok)"), None),
    "no secret": (in_task("print(Variable.get('partition_key'), Variable.get('pwd_file'))"), None),
    "known by its name": (in_task("api_key = Variable.get('geocoder')\nprint(api_key)"), LEAK),
    "a bookmark": (in_task("next_token = Variable.get('position')\nprint(next_token)"), None),
    "returned": (in_task("return Variable.get('db_pwd_prod')"), LEAK),
    "logged on failure": (
        in_task("x = Variable.get('pwd')\ntry:\n    ds.login(x)\nexcept OSError:\n    print(x)"),
        LEAK,
    ),
    "field decoded by hand": (in_task("import json\nprint(json.loads(Variable.get('db'))['password'])"), LEAK),
    "field decoded by Airflow": (in_task("print(Variable.get('db', deserialize_json=True)['password'])"), None),
    "raised": (in_task("raise ValueError(Variable.get('db_pwd'))"), LEAK),
    "text as a dict": (in_task("Variable.get('k')['a']"), AS_TEXT),
    "text as a number": (in_task("Variable.get('k') > 3"), AS_TEXT),
    "text as a count": (in_task("range(Variable.get('k'))"), AS_TEXT),
    "text as days": (in_task("timedelta(days=Variable.get('k'))"), AS_TEXT),
    "converted count": (in_task("time.sleep(float(Variable.get('k'))), range(Variable.get('n', 1, True))"), None),
    "text as text": (in_task("Variable.get('k')[0] + Variable.get('j') * 2, int(Variable.get('n')) + 1"), None),
    "dict after a look": (in_task("x = Variable.get('k', {})\nif isinstance(x, dict):\n    x['a']"), None),
    "many through a helper": (
        in_task("f = lambda k: Variable.get(k)\n" + "\n".join(f"f('{k}')" for k in "abcdef")),
        MANY,
    ),
    "many with a secret": (in_task("[Variable.get(f'smtp_{key}') for key in (*'abcd', 'password')]"), MANY),
    "misspelt keyword": (in_task("Variable.set('k', [], serialize=True)"), KEYWORD),
    "old keyword": (in_task("Variable.get('k', default_var=1)"), KEYWORD),
    "new keyword": (in_task("from airflow.models import Variable\nVariable.get('k', default=1)"), KEYWORD),
    "in a callback": (
        module("d = DAG('a', on_failure_callback=[lambda c: Variable.get('k', default_var=1)])"),
        KEYWORD,
    ),
    "right keyword": (in_task("Variable.get('k', default=1)"), None),
    "removed key": (in_dag("@task\ndef f(**context):\n    context.get('execution_date')\nf()"), REMOVED),
    "today in a path": (in_task("Path(f'out/{date.today():%Y%m%d}.csv').write_text('')"), CLOCK),
    "uuid in a key": (in_task("import boto3\nboto3.client('s3').put_object(Key=str(uuid.uuid4()))"), CLOCK),
    "now in a query": (in_task("ds.execute('SELECT * FROM t WHERE day = %s', [date.today()])"), CLOCK),
    "now through an xcom": (
        in_dag("@task\ndef f():\n    return str(date.today())\n@task\ndef g(day):\n    open('a/' + day, 'w')\ng(f())"),
        CLOCK,
    ),
    "now only logged": (in_task("print(datetime.now())\nopen(f'{ds}.csv', 'w').write(str(time.time()))"), None),
    "scratch file": (in_task("p = f'/data/{uuid.uuid4()}'\nopen(p, 'w')\nos.remove(p)"), None),
    "seeded": (in_task("random.seed(ds)\nopen(f'{random.randint(1, 9)}.csv', 'w')"), None),
    "shell date": (bash("day=$(date +%F)\ncp a.csv /data/$day.csv"), CLOCK),
    "shell date of the run": (bash("echo $(date); cp a.csv /data/$(date -d {{ ds }} +%F).csv"), None),
    "sql clock": (sql("SELECT * FROM t WHERE day = CURRENT_DATE - 1"), CLOCK),
    "sql about the present": (sql("DELETE FROM t WHERE at < now()", "SELECT now() FROM t WHERE expires > now()"), None),
    "insert": (sql(INSERT), APPEND),
    "insert from a file": (sql("load.sql"), APPEND),
    "delete of another table": (sql("DELETE FROM stock", INSERT), APPEND),
    "delete first": (sql("DELETE FROM sales WHERE day = '{{ ds }}'", INSERT), None),
    "delete of some table": (sql("TRUNCATE {{ params.table }}; " + INSERT), None),
    "upsert": (sql(INSERT + " ON CONFLICT DO NOTHING"), None),
    "anti-join": (sql(INSERT + " AND id NOT IN (SELECT id FROM shop.sales)"), None),
    "procedure first": (sql("CALL prepare()", INSERT), None),
    "commented out": (sql("-- " + INSERT + "\nSELECT 1"), None),
    "audit": (sql("INSERT INTO loads VALUES ('{{ run_id }}', now())"), None),
    "audit from python": (in_task("ds.execute('INSERT INTO loads VALUES (%s, %s)', (ds, datetime.now()))"), None),
    "stamped rows": (in_task("ds.executemany('INSERT INTO sales VALUES (%s, now())', ds)"), APPEND),
    "stamped rows in a loop": (in_task("for x in ds:\n    ds.execute('INSERT INTO t VALUES (?, now())', x)"), APPEND),
    "table named like a log": (sql("INSERT INTO price_history SELECT * FROM prices"), APPEND),
    "task named like a delete": (sql(INSERT).replace("'t0'", "'load_dropbox_orders_clean'"), APPEND),
    "sql in a string": (sql("INSERT INTO sales SELECT 'a; delete from sales ' FROM orders"), APPEND),
    "deleting operator": (insert_after("BigQueryDeleteTableOperator", "deletion_dataset_table='p.d.sales'"), None),
    "deleting another thing": (insert_after("DataprocDeleteClusterOperator", "cluster_name='etl'"), APPEND),
    "delete given to a pod": (insert_after("PodOperator", "arguments=['-c', 'DELETE FROM sales']"), None),
    "line with the time": (in_task("with open('runs.txt', 'a') as f:\n    f.write(f'{datetime.now()} done')"), None),
    "file named like a log": (in_task("open('history/errors.csv', 'a').write(ds)"), APPEND),
    "quoted arrows": (bash("echo start '>>' /data/load \"a\n>> /data/b\" # >> /data/c"), None),
    "shell log": (bash("echo $(date) done >> /data/runs; ./load >> /data/out 2>&1; ./x |& tee -a /data/x"), None),
    "words that are only printed": (bash("echo 'a test of python' if so; cat a >> /data/all.csv"), APPEND),
    "not sql": (sql("INSERT INTO ((( '"), None),
    "frame": (in_task("ds.to_sql('sales', ds, if_exists='append')"), APPEND),
    "frame after a delete": (
        in_task("ds.execute('DELETE FROM sales')\nds.to_sql('sales', ds, if_exists='append')"),
        None,
    ),
    "file": (in_task("open(f'out/{ds}.csv', 'a')"), APPEND),
    "file begun anew": (in_task("open(f'out/{ds}.csv', 'w')\nopen(f'out/{ds}.csv', 'a')"), None),
    "shell append": (bash("cat a >> /data/all.csv"), APPEND),
    "shell append in its own folder": (bash("cat a >> all.csv"), None),
    "appending load": (loads("WRITE_APPEND"), APPEND),
    "race": (loads("WRITE_TRUNCATE", "WRITE_APPEND"), RACE),
    "no race": (loads("WRITE_TRUNCATE", "WRITE_APPEND", wiring="chain(*ts)"), None),
    "create table": (sql("CREATE TABLE t (a INT)"), CREATE),
    "create after a drop": (sql("DROP TABLE IF EXISTS t", "CREATE TABLE t (a INT)"), None),
    "temporary table": (sql("CREATE TEMP TABLE t AS SELECT 1; INSERT INTO t VALUES (1)"), None),
    "folder": (in_task("os.makedirs(f'out/{ds}')\nopen(f'out/{ds}/a', 'w')"), CREATE),
    "folder after a look": (in_task("if not os.path.exists('out'):\n    os.mkdir('out')"), None),
    "folder in a try": (in_task("try:\n    Path('out').mkdir()\nexcept FileExistsError:\n    pass"), None),
    "shell folder": (bash("mkdir /data/{{ ds }}"), CREATE),
}


def path_of(name):
    return f"dags/{name.replace(' ', '_')}.py"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    files = {path_of(name): text for name, (text, _) in CASES.items()}
    return lint(
        tmp_path_factory.mktemp("rules"),
        files | {"Dockerfile": "FROM apache/airflow:3.1.0", "dags/load.sql": "-- Loads.\n" + INSERT},
        select=OURS,
    )


@pytest.mark.parametrize("name", CASES)
def test_case(results, name):
    assert rules_in(results, path_of(name)) == list(filter(None, CASES[name][1:]))


def test_a_suspicion_points_into_the_sql_file(results):
    (finding,) = [finding for finding in results.findings if finding.path == "dags/load.sql"]
    assert (finding.line, finding.suspected, finding.task_id) == (2, True, "t0")


@pytest.mark.parametrize(("verdict", "count"), [("idempotent", 0), ("not-idempotent", 0), ("not-verified", 1)])
def test_a_real_run_settles_a_suspicion(tmp_path, verdict, count):
    project = discover(write_project(tmp_path, {"dags/a.py": sql(INSERT)}))
    files, source = read_project(project)
    repeated = {task.task_id for task in files["dags/a.py"].dags[0].tasks if verdict == "idempotent"}
    facts = Facts(
        project, files, source, proofs=[Proof("a", "dags/a.py", verdict, evidence=Evidence(repeated=repeated))]
    )
    (rule,) = [rule for rule in builtin_rules() if rule.name == APPEND]
    assert len(list(rule.find(facts))) == count


def test_an_unknown_key_suggests_the_nearest(tmp_path):
    text = in_task("Variable.get('bukcet')\nVariable.get('other', None)\nVariable.get('bucket')\nVariable.get(ds)")
    files = {"dags/a.py": text, "v.json": '{"bucket": "b"}'}
    assert lint(tmp_path, files, select=(UNKNOWN,)).findings == []
    (finding,) = lint(tmp_path, {"dagqa.toml": 'variables = "v.json"'}, select=(UNKNOWN,)).findings
    assert (finding.line, finding.fix) == (5, "use bucket, or add it to v.json.")


def test_airflow_2_masks_less_and_gets_no_migration_noise(tmp_path):
    text = """
        from airflow import DAG
        from airflow.models import Variable
        from airflow.operators.python import PythonOperator
        def f(**context):
            print(context["execution_date"], Variable.get("s3_access_key"))
        step = PythonOperator(task_id="a", python_callable=f, dag=(d := DAG("a", schedule_interval=None)))
    """
    results = lint(tmp_path, {"dags/a.py": text, "requirements.txt": "apache-airflow==2.11.0"})
    assert rules_in(results, "dags/a.py") == [LEAK]
    assert lint(tmp_path, {".env": "AIRFLOW__CORE__SENSITIVE_VAR_CONN_NAMES=x, access_key"}).findings == []


@pytest.mark.airflow
def test_whatever_the_installed_airflow_masks_counts_as_masked():
    import airflow

    version = tuple(map(int, airflow.__version__.split(".")[:2]))
    masker = pytest.importorskip(
        "airflow.utils.log.secrets_masker" if version < (3,) else "airflow._shared.secrets_masker.secrets_masker"
    )
    assert [word for word in masker.DEFAULT_SENSITIVE_FIELDS if not is_masked(f"my_{word}", traits_of(version))] == []
    whole = getattr(masker, "DEFAULT_SENSITIVE_FIELD_NAMES", ())
    assert [word for word in whole if not is_masked(word, traits_of(version))] == []
