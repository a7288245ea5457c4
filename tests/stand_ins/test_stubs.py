import pytest

from tests.support.projects import check
from tests.support.services import dag_file, outcome

pytestmark = pytest.mark.airflow

OPERATORS = """
    try:
        from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    except ImportError:
        from airflow.sensors.external_task import ExternalTaskSensor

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
        choose() >> [save.override(task_id="left")("{{ ds }}.txt"), save.override(task_id="right")("wrong")]
    """,
    "all_stubbed": 'Pod(task_id="only")',
    "misspelt": 'save("{{ ds }}")',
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
