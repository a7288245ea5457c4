"""Policies, pools, executors and imports, as the project's own deployment has them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagqa import engine
from dagqa.checks.wiring.references import is_slip
from dagqa.discovery import discover
from dagqa.discovery.walking import IgnoreFiles, python_files
from dagqa.options import Options
from dagqa.secrets import literal_secrets, mask_code
from dagqa.worker.host.version import VERSION
from tests.load_rules.test_cases import IMPORTS
from tests.support.projects import check, findings_in, lint, rules_in, run_module, write_project

POLICIES = """
    import time

    from airflow.exceptions import AirflowClusterPolicySkipDag, AirflowClusterPolicyViolation

    time.sleep(0.01)

    def dag_policy(dag):
        if "draft" in dag.tags:
            raise AirflowClusterPolicySkipDag("not here")
        if "crash" in dag.tags:
            dag.no_such_thing

    def task_policy(operator):
        if operator.retries > 5:
            raise AirflowClusterPolicyViolation("Too many retries.")
        operator.pool = operator.pool.removeprefix("old_")
        operator.env = {"TEAM": "sales"}
"""


def dag(name, arguments="", tags=(), above=""):
    return f"""{IMPORTS}{above}
with DAG({name!r}, schedule=None, start_date=START, tags={list(tags)}):
    BashOperator(task_id="a", bash_command="echo $TEAM", {arguments})
"""


DEPLOYED = {
    "config/airflow_local_settings.py": POLICIES,
    "pools.json": '{"warehouse": {"slots": 2, "description": ""}}',
    "plugins/names.py": "NEW = 1",
    "dags/names.py": "NEW = OLD = 1",
    "dags/fine.py": dag("fine", "pool='old_warehouse', pool_slots=2"),
    "dags/stubborn.py": dag("stubborn", "retries=9"),
    "dags/draft.py": dag("draft", tags=["draft"]),
    "dags/crash.py": dag("crash", tags=["crash"]),
    "dags/pooled.py": dag("pooled", "pool='lake'"),
    "dags/greedy.py": dag("greedy", "pool='warehouse', pool_slots=3"),
    "dags/old_name.py": dag("old_name", above="from names import OLD"),
    "dags/new_name.py": dag("new_name", above="from names import NEW"),
}


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    """The project's root, and the results of a first check, which fills the cache."""
    root = tmp_path_factory.mktemp("deployed")
    return root, check(root, DEPLOYED, select=("load", "wiring", "top-level"), cache=True)


@pytest.mark.airflow
@pytest.mark.smoke
def test_dags_are_loaded_as_the_deployment_would(deployed):
    _, results = deployed
    shadowed = {("dags/old_name.py", "import-error"), ("dags/new_name.py", "shadowed-module")}
    shadowed = shadowed if VERSION >= (2, 10, 1) else set()
    assert {(each.path, each.rule) for each in results.findings} == shadowed | {
        ("dags/stubborn.py", "refused-by-policy"),
        ("dags/crash.py", "refused-by-policy"),
        ("dags/pooled.py", "unknown-pool"),
        ("dags/greedy.py", "pool-too-small"),
    }
    [refused] = findings_in(results, "dags/stubborn.py")
    assert "Too many retries" in refused.message and "retries=9" in refused.code
    assert all("plugins/names.py" in each.fix for each in findings_in(results, "dags/old_name.py"))
    assert "draft" not in {each.dag_id for each in results.dags}


@pytest.mark.airflow
def test_fixtures_see_what_the_policies_change(tmp_path):
    test = """
        import pytest

        def test_it(dags, render_task):
            assert render_task("fine", "a")["env"] == {"TEAM": "sales"}
            with pytest.raises(Exception, match="Too many retries"):
                dags["stubborn"]
    """
    files = {name: DEPLOYED[name] for name in ("config/airflow_local_settings.py", "dags/fine.py", "dags/stubborn.py")}
    done = run_module(write_project(tmp_path, files | {"test_it.py": test}), "pytest", "-p", "no:cacheprovider")
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("stated", "named", "is_refused"),
    [
        ("LocalExecutor", "KubernetesExecutor", True),
        ("LocalExecutor,pods:my.own.PodExecutor", "pods", False),
        ("LocalExecutor,pods:my.own.PodExecutor", "my.own.PodExecutor", False),
        ("LocalExecutor;sales=CeleryExecutor", "CeleryExecutor", False),
        ("", "KubernetesExecutor", False),
        ("", "pods", False),
        ("", "KubernetsExecutor", True),
    ],
)
def test_executors(tmp_path, stated, named, is_refused):
    files = {"dags/a.py": dag("a", f"executor={named!r}"), ".env": f"AIRFLOW__CORE__EXECUTOR='{stated}'"}
    assert rules_in(lint(tmp_path, files, select=("load",)), "dags/a.py") == ["unknown-executor"] * is_refused


@pytest.mark.parametrize(
    ("files", "pools"),
    [
        ({"airflow_settings.yaml": "airflow:\n  pools:\n    - {pool_name: a, pool_slot: 4}"}, {"a": 4}),
        ({"airflow_settings.yaml": "airflow:\n  pools:\n    - pool_name:\n      pool_slot:"}, {}),
        ({"config/pools.json": b'\xef\xbb\xbf{"pools": [{"name": "a", "slots": 1}]}\r\n'}, {"a": 1}),
        ({"pools.json": '{"lido": {"lanes": 8}}'}, {}),
        ({"compose.yaml": "services: {init: {image: apache/airflow, command: airflow pools set a 3 x}}"}, {"a": 3}),
    ],
)
def test_where_pools_are_listed(tmp_path, files, pools):
    [deployment] = discover(write_project(tmp_path, files | {"dags/a.py": dag("a")})).deployments
    assert deployment.pools == pools


def compose(*volumes, image="image: apache/airflow", more=""):
    listed = ", ".join(f"'./{name}:/opt/airflow/{name}'" for name in ("dags", *volumes))
    return {"compose.yaml": f"services:\n  airflow:\n    {image}\n    volumes: [{listed}]\n    {more}"}


ON_PATH = "environment: {PYTHONPATH: /opt/airflow}"
CONTAINERS = {
    "only the DAG folder": (compose(), ["lib", "tools"]),
    "mounted, but not on the path": (compose("lib", "plugins"), ["lib"]),
    "on the path, but not mounted": (compose("plugins", more=ON_PATH), ["lib"]),
    "both": (compose("lib", "plugins", more=ON_PATH), []),
    "copied": ({"Dockerfile": "FROM apache/airflow\nCOPY . .\nENV PYTHONPATH=$AIRFLOW_HOME:$PYTHONPATH"}, []),
    "copied in part": (
        {"Dockerfile": "FROM apache/airflow\nCOPY --chown=airflow dags ${AIRFLOW_HOME}/dags"},
        ["lib", "tools"],
    ),
    "installed": (
        compose(image="build: .") | {"Dockerfile": "FROM apache/airflow\nCOPY . /src\nRUN pip install /src"},
        [],
    ),
    "another image": (compose(image="image: team/airflow"), []),
    "an env file that is not here": (compose(more="env_file: prod.env"), []),
    "an override": (compose() | {"compose.override.yaml": "services: {}"}, []),
    "python-path": (compose() | {"dagqa.toml": "python-path = ['.']"}, []),
    "no container": ({}, []),
}


@pytest.mark.parametrize(("files", "lacking"), CONTAINERS.values(), ids=CONTAINERS)
def test_imports_that_the_container_lacks(tmp_path, files, lacking):
    own = dict.fromkeys(["lib/__init__.py", "plugins/tools.py", "dags/near.py", "extra/late.py", "maybe.py"], "A = 1")
    imports = "import near, lib\nimport tools\ntry:\n    import maybe\nexcept ImportError:\n    pass\n"
    imports += "import os\nif os.getenv('LOCAL'):\n    import dags.near\n"
    imports += "import sys; sys.path.append('/opt/airflow/extra'); import late"
    results = lint(tmp_path, own | files | {"dags/a.py": dag("a", above=imports)}, select=("load",))
    assert [each.message.split("`")[1] for each in results.findings] == lacking


@pytest.mark.parametrize(
    ("version", "first"), [("2.9", "dags"), ("2.10.0", "dags"), ("2.10", "config"), ("3", "config")]
)
def test_import_order(tmp_path, version, first):
    files = {"dags/a.py": dag("a"), "config/a": "", "dagqa.toml": f"airflow-version = '{version}'"}
    assert discover(write_project(tmp_path, files)).deployments[0].import_paths[0].name == first


PIECES = ["old", "a", "*", "**", "/", ".py", "!", "?", ".*", "^", "$", "(?!a)", "\\d", "[ab]", " ", "|", "#"]
TREE = ["a.py", "b1.py", "old/a.py", "old/b1.py", "old/old/a.py", "a/old/b1.py", "golden.py"]


@pytest.mark.airflow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("syntax", ["glob", "regexp"])
@pytest.mark.skipif(VERSION[:2] in ((3, 0), (3, 1)), reason="these keep the function elsewhere")
def test_airflowignore_leaves_out_what_airflow_does(tmp_path, syntax):
    from pkgutil import resolve_name

    module = "airflow.utils.file" if VERSION < (3,) else "airflow._shared.module_loading.file_discovery"
    find = resolve_name(f"{module}:find_path_from_directory")
    ignored = write_project(tmp_path, dict.fromkeys(TREE, ""))

    @given(st.lists(st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join), max_size=3))
    def agrees(lines):
        (ignored / ".airflowignore").write_text("\n".join(lines))
        try:
            theirs = sorted(find(ignored, ".airflowignore", syntax))
        except ValueError:  # Airflow finds no files at all.
            return
        rules = IgnoreFiles(ignored, syntax, VERSION)
        assert python_files(ignored, rules.ignores, searching=False) == theirs

    agrees()


@pytest.mark.parametrize(
    "line",
    [
        'DB_PASSWORD = "plum-7-Kettle!"',
        'connect(host="db", password="sunflower")',
        'url = "postgresql://etl:Zq81xkPw@db/shop"',
        'KEY = os.getenv("API_KEY", "9f8e7d6c5b4a39281706")',
        'headers = {"Authorization": "Bearer a8Kd93jfLq02mZx7"}',
        'requests.get(url, auth=("etl", "Zq81xkPw"))',
        'command = "PGPASSWORD=Zq81xkPw psql -h db"',
    ],
)
def test_a_secret_in_a_helper_is_found_and_masked(tmp_path, line):
    files = {"dags/a.py": dag("a", above="import keys"), "dags/keys.py": f"def f():\n    {line}"}
    [finding] = lint(tmp_path, files, select=("secret-in-source",)).findings
    assert (finding.path, finding.line, finding.via[0].path) == ("dags/keys.py", 2, "dags/a.py")
    assert finding.code.strip() == mask_code(line) != line


@pytest.mark.parametrize(
    "line",
    [
        'password = "{{ conn.shop.password }}"',
        'password = Variable.get("shop_password")',
        'Secret("env", "TOKEN", secret="airflow-gke-secrets-2", key="api_token")',
        'PASSWORD = "SHOP_DB_PASSWORD"',
        'TOKEN = "<your-token>"',
        'API_KEY = "YOUR_API_KEY_123"',
        'url = "postgresql://airflow:airflow@postgres/airflow"',
        'url = f"postgresql://{user}:{password}@db"',
        'url = "mysql://user:password123@db"',
        'next_page_token = "a8Kd93jfLq02mZx7"',
        'credentials = "/run/secrets/gcp.json"',
        'partition_key = "a8Kd93jfLq02mZx7"',
    ],
)
def test_what_only_names_a_secret_is_none(line):
    assert literal_secrets(line) == []


@given(st.text("abcdef", min_size=5, max_size=9), st.data())
def test_any_dropped_letter_is_a_slip_and_no_changed_number_is(word, data):
    at = data.draw(st.integers(0, len(word) - 1))
    shorter = word[:at] + word[at + 1 :]
    assert is_slip(f"load_{word}", f"load_{shorter}") and is_slip(f"load_{shorter}", f"load_{word}")
    assert not is_slip(f"{word}_{at}", f"{word}_{at + 1}") and not is_slip(word, word)


def test_a_slip_is_found_when_only_its_own_file_is_named(tmp_path):
    trigger = IMPORTS + "with DAG('a'):\n    TriggerDagRunOperator(task_id='a', trigger_dag_id='ordres')"
    write_project(tmp_path, {"dags/a.py": trigger, "dags/b.py": "from airflow import DAG\nother = DAG('orders')"})
    results = engine.lint(discover(tmp_path), Options(frozenset(["dags/a.py"]), ("wiring",), cache=False))
    assert rules_in(results, "dags/a.py") == ["misspelt-reference"]


@pytest.mark.airflow
@pytest.mark.skipif(VERSION < (3,), reason="Airflow 2 has the key")
def test_what_both_the_source_and_a_run_show_is_one_finding(tmp_path):
    def built(name, body):
        return f"{IMPORTS}with DAG({name!r}, **DAILY):\n    {body}"

    bash = "BashOperator(task_id='a', bash_command={}, on_success_callback={})".format
    bodies = {
        "branch-target-not-downstream": "task.branch(task_id='a')(lambda: 'lod')() >> EmptyOperator(task_id='load')",
        "string-operation-on-template": bash("'echo ' + '{{ ds }}'.upper()", None),
        "argument-of-wrong-type": bash("'true'", "'alerts.page'"),
        "callback-fails": bash("'true'", "lambda context: context['execution_date']"),
    }
    files = {f"dags/{rule}.py": built(rule, body) for rule, body in bodies.items()}
    results = check(tmp_path, files, ignore=("rerun", "data"))
    assert [(each.path, each.rule) for each in results.findings] == [
        (f"dags/{rule}.py", rule) for rule in sorted(bodies)
    ]


@pytest.mark.airflow
def test_a_changed_policy_is_not_answered_from_the_cache(deployed):
    root, _ = deployed
    stricter = {"config/airflow_local_settings.py": POLICIES.replace("> 5", "< 5")}
    results = check(root, stricter, select=("load",), cache=True)
    assert rules_in(results, "dags/fine.py") == ["refused-by-policy"]
