import re
import tomllib

import msgspec
import pytest

from dagqa.config.settings import Settings
from tests.support.projects import check
from tests.support.services import dag_file, outcome

pytestmark = pytest.mark.airflow

OPERATORS = """
    import socket
    from airflow.providers.http.sensors.http import HttpSensor
    try:
        from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
        from airflow.providers.standard.sensors.filesystem import FileSensor
    except ImportError:
        from airflow.sensors.external_task import ExternalTaskSensor
        from airflow.sensors.filesystem import FileSensor

    class DockerOperator(BaseOperator):
        __module__ = "airflow.providers.docker.operators.docker"
        def execute(self, context):
            raise RuntimeError("really ran")

    class Container(DockerOperator):
        pass

    class Pod(BaseOperator):
        template_fields = ("argument",)
        def __init__(self, argument="{{ conn.cluster.host }}", **options):
            super().__init__(**options)
            self.argument = argument
        def pre_execute(self, context):
            raise RuntimeError("prepared")
        def execute(self, context):
            raise RuntimeError("really ran")

    class GpuPod(Pod):
        def execute(self, context):
            raise RuntimeError("really ran")

    def announce(context):
        with open("announced.txt", "a") as file:
            file.write("again")

    @task
    def save(name, ds=None):
        assert name.startswith(ds)
        Path(name).write_text("done")
"""
DAGS = {
    "mapped": """
        names = GpuPod(task_id="list", on_success_callback=announce)
        ExternalTaskSensor(task_id="wait", external_dag_id="other") >> names
        save.expand(name=names.output) >> Pod.partial(task_id="each").expand(argument=[1, 2])
    """,
    "branch": """
        @task.branch
        def choose():
            raise RuntimeError("really ran")
        choose() >> [save.override(task_id="left")("{{ ds }}.txt"), Pod(task_id="right")]
    """,
    "all_stubbed": 'Pod(task_id="only")',
    "misspelt": 'save("{{ ds }}")',
    "remote_then_append": 'Container(task_id="train") >> task(announce)({})',
    "obstacles": """
        @task
        def submit():
            socket.create_connection(("cluster.invalid", 443))
        @task
        def configure():
            return Variable.get("region")
        @task
        def read(path):
            return Path(path).read_text()
        [submit(), read(configure()), Container(task_id="train")] >> save("{{ ds }}.txt")
    """,
    "program_then_append": 'task.bash(lambda: "no-such-cli submit", task_id="submit")() >> task(announce)({})',
    "mapped_over_remote": 'save.expand(name=Container(task_id="list").output)',
    "outside_sensors": """
        partner = HttpSensor(task_id="partner", http_conn_id="partner", endpoint="ready")
        [partner, FileSensor(task_id="drop", filepath="/absent")] >> save("{{ ds }}.txt")
    """,
    "own_output_never_comes": 'save("{{ ds }}.txt") >> FileSensor(task_id="wait", filepath="/absent")',
}
SETTINGS = """
    stubs = { Pod = {}, ExternalTaskSensor = {}, Unused = {} }
    dag.mapped.stubs."li*".returns = ["{{ ds }}-a.json", "{{ ds }}-b.json"]
    dag.branch.stubs.choose.returns = "left"
    dag.misspelt.stubs.safe = {}
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    files = {f"dags/{name}.py": dag_file(name, body, OPERATORS) for name, body in DAGS.items()}
    return check(tmp_path_factory.mktemp("stubs"), {**files, "dagqa.toml": SETTINGS}, select=("rerun",))


@pytest.mark.parametrize(("dag_id", "stubbed"), [("mapped", ["each", "list", "wait"]), ("branch", ["choose"])])
def test_the_verdict_lists_what_was_stubbed(results, dag_id, stubbed):
    dag = outcome(results, dag_id)
    assert (dag.rerun, dag.reason, dag.stubbed) == ("idempotent", None, stubbed)


@pytest.mark.parametrize(("dag_id", "why"), [("all_stubbed", "skipped or stubbed"), ("misspelt", "Did you mean save?")])
def test_stubs_give_no_false_green(results, dag_id, why):
    assert outcome(results, dag_id).rerun == "not-verified"
    assert why in outcome(results, dag_id).reason


@pytest.mark.parametrize(("dag_id", "unrun"), [("remote_then_append", "train"), ("program_then_append", "submit")])
def test_a_fault_beside_an_unrun_task_is_reported(results, dag_id, unrun):
    dag = outcome(results, dag_id)
    assert (dag.rerun, dag.stubbed) == ("not-idempotent", [unrun])


def test_all_obstacles_are_named_with_what_was_proved_and_the_settings(results):
    dag = outcome(results, "obstacles")
    assert dag.rerun == "not-verified"
    for words in ("reach cluster.invalid", "Variable region", "without configure", "in a container", "Rerunning save"):
        assert words in dag.reason
    pasted = tomllib.loads("\n".join(re.findall("`(.*?)`", dag.reason.partition("[tool.dagqa]:")[2])))
    settings = msgspec.convert(pasted, Settings)
    assert (set(settings.dag["obstacles"].stubs), set(settings.variables)) == ({"submit", "read", "train"}, {"region"})


def test_sensors_on_the_outside_world_are_satisfied(results):
    dag = outcome(results, "outside_sensors")
    assert (dag.rerun, dag.reason, dag.stubbed) == ("idempotent", None, ["drop", "partner"])


@pytest.mark.parametrize(
    ("dag_id", "why"), [("mapped_over_remote", "No other task did any work"), ("own_output_never_comes", "not come")]
)
def test_going_past_a_task_gives_no_false_green(results, dag_id, why):
    assert outcome(results, dag_id).rerun == "not-verified"
    assert why in outcome(results, dag_id).reason
