"""The DAGs, tasks and edges that the source shows."""

from datetime import datetime, timedelta

import pytest

from dagqa.findings import Place
from tests.support.projects import check, write_project
from tests.support.reading import edges, in_dag, module, read

ABC = "a, b, c, d = (E(task_id=name) for name in 'abcd')\n"
TASKS = "@task\ndef f(x=None): pass\n"
GRAPHS = {
    "shifts": (ABC + "a >> [b, c] >> d\nd << a", "a>b a>c b>d c>d a>d"),
    "methods": (ABC + "b.set_upstream([a])\nb.set_downstream(c)", "a>b b>c"),
    "chain": (ABC + "chain([a, b], [c, d])", "a>c b>d"),
    "star": (ABC + "chain(*[a, b, c])", "a>b b>c"),
    "cross": (ABC + "cross_downstream([a, b], [c])", "a>c b>c"),
    "label": (ABC + "a >> Label('x') >> [b, c]\nd << Label('y') << c", "a>b a>c c>d"),
    "rebinding": (ABC + "last = None\nfor t in (a, b, c):\n    if last:\n        last >> t\n    last = t", "a>b b>c"),
    "zip": (ABC + "ts = [a, b, c]\nfor x, y in zip(ts, ts[1:]):\n    x >> y", "a>b b>c"),
    "while": (ABC + "ts = [a, b, c]\nwhile len(ts) > 1:\n    ts.pop(0) >> ts[0]", "a>b b>c"),
    "continue": (ABC + "for t in (a, b, c):\n    if t is b:\n        continue\n    t >> d", "a>d c>d"),
    "reduce": (ABC + "import functools\nfunctools.reduce(lambda x, y: x >> y, [a, b, c])", "a>b b>c"),
    "get_task": (ABC + "the_dag.get_task('a') >> b", "a>b"),
    "taskflow": (TASKS + "f({'k': [f()]})", "f>f__1"),
    "override": (TASKS + "f.override(task_id='g')(f()['part'])", "f>g"),
    "mapping": (TASKS + "f.expand(x=f())", "f>f__1"),
    "output": (ABC + "BashOperator.partial(task_id='m').expand(bash_command=a.output)", "a>m"),
    "group": (
        "with TaskGroup('g') as g:\n    E(task_id='x') >> E(task_id='y')\n" + ABC + "a >> g >> b",
        "g.x>g.y a>g.x g.y>b",
    ),
    "no prefix": ("with TaskGroup('g', prefix_group_id=False):\n    E(task_id='x') >> E(task_id='y')", "x>y"),
    "group function": (TASKS + "@task_group\ndef g():\n    f()\ng() >> g()", "g.f>g__1.f"),
    "group result": (TASKS + "@task_group\ndef g():\n    x = f()\n    f()\n    return x\ng() >> f()", "g.f>f"),
    "own operator": (
        "class O(BaseOperator):\n    def __init__(self, name, **k):\n"
        "        super().__init__(task_id=f'o_{name}', **k)\n"
        "O(name='a') >> O(name='b')",
        "o_a>o_b",
    ),
    "formats": ("E(task_id='%s_%02d' % ('a', 1)) >> E(task_id='{}-{n}'.format('B'.lower(), n=2))", "a_01>b-2"),
    "records": (
        "import dataclasses, enum\nclass K(enum.Enum):\n    X = 'x'\n    Y = 'y'\n"
        "@dataclasses.dataclass\nclass R:\n    kind: K\n    end: str = 'z'\n"
        "chain(*[E(task_id=R(k).kind.value + R(k).end) for k in K])",
        "xz>yz",
    ),
}


@pytest.mark.parametrize(("text", "expected"), GRAPHS.values(), ids=GRAPHS)
def test_edges(tmp_path, text, expected):
    (dag,) = read(tmp_path, in_dag(text))[0].dags
    assert edges(dag) == set(expected.split())
    assert dag.complete


@pytest.mark.airflow
def test_airflow_builds_the_same_graphs(tmp_path):
    pytest.importorskip("airflow.sdk")
    files = {f"dags/d{number}.py": in_dag(text, f"d{number}") for number, (text, _) in enumerate(GRAPHS.values())}
    results = check(write_project(tmp_path, files), select=("load",))
    assert results.findings == []
    built = {dag.dag_id: {f"{up}>{down}" for up, down in dag.edges} for dag in results.dags}
    assert built == {f"d{number}": set(expected.split()) for number, (_, expected) in enumerate(GRAPHS.values())}


UNDECIDED = {
    "either way": ABC + "if os.getenv('A'):\n    a >> b\nelse:\n    b >> a",
    "either task": ABC + "(a if os.getenv('A') else b) >> c",
    "unknown loop": ABC + "for _ in os.environ:\n    a >> b",
    "may return": ABC + "def wire():\n    if os.getenv('A'):\n        return\n    a >> b\nwire()",
    "may break": ABC + "for t in (a, b):\n    if os.getenv('A'):\n        break\n    t >> c",
    "may be appended": ABC + "ts = []\nif os.getenv('A'):\n    ts.append(a)\nts >> b",
    "may be replaced": ABC + "ts = {'k': a}\nif os.getenv('A'):\n    ts['k'] = b\nts['k'] >> c",
    "filtered": ABC + "[t for t in (a, b) if os.getenv(t.task_id)] >> c",
    "shuffled": ABC + "ts = [a, b]\nrandom.shuffle(ts)\nchain(*ts)",
    "handed over": ABC + "import other\nother.wire(a, b)",
    "same id twice": "if os.getenv('A'):\n    E(task_id='a')\nelse:\n    E(task_id='a')",
    "unknown ids": "E(task_id=os.getenv('A'))\nE(task_id=os.getenv('B'))",
    "unknown groups": "for n in 'AB':\n    with TaskGroup(os.getenv(n)):\n        E(task_id='a')",
    "foreign group": "import other\nfor n in 'AB':\n    with other.Stage(n):\n        E(task_id='a')",
    "rebound in a handler": "try:\n    n = int(os.getenv('A'))\nexcept TypeError:\n    n = 2\n"
    "[E(task_id='a') for _ in range(n)]",
}


@pytest.mark.parametrize("text", UNDECIDED.values(), ids=UNDECIDED)
def test_what_the_source_cannot_decide_is_not_certain(tmp_path, text):
    (dag,) = read(tmp_path, in_dag(text))[0].dags
    ids = [task.task_id for task in dag.tasks]
    assert (edges(dag), dag.complete, len(ids)) == (set(), False, len(set(ids)))


def test_dags_from_a_configuration_file(tmp_path):
    text = """
        import yaml
        for path in sorted((Path(__file__).parent / "config").glob("*.yaml")):
            with open(path) as file:
                settings = yaml.safe_load(file)
            globals()[path.stem] = DAG(path.stem, **settings)
        DAG("dropped")
    """
    files = {"dags/config/x.yaml": "catchup: true", "dags/config/y.yaml": "tags: [b]"}
    facts, source = read(tmp_path, module(text), files)
    assert [(dag.dag_id, set(dag.arguments) - {"dag_id"}) for dag in facts.dags] == [
        ("x", {"catchup"}),
        ("y", {"tags"}),
    ]
    assert source.depends_on == tuple(files)


def test_files_outside_the_project_are_not_read(tmp_path):
    (tmp_path / "private.txt").write_text("private")
    text = module(f"d = DAG(open({str(tmp_path / 'private.txt')!r}).read())\ne = DAG(open('../private.txt').read())")
    assert [dag.id_known for dag in read(tmp_path / "project", text)[0].dags] == [False, False]


def test_arguments(tmp_path):
    text = """
        import pendulum
        now = datetime.now()
        defaults = {"retry_delay": timedelta(minutes=5),
                    "start_date": now - timedelta(1)}
        d = DAG("a", default_args=defaults | {}, schedule=(Asset("x") | Asset("y")) & Asset("z"),
                start_date=pendulum.datetime(2025, 1, 1, tz="Europe/Paris"), tags=["a", os.getenv("B")])
        BashOperator(task_id="t", dag=d, bash_command=f"echo {uuid.uuid4()}", outlets=[Asset("n", "s3://u")])
    """
    (dag,) = read(tmp_path, module(text))[0].dags
    start = dag.default_args["start_date"]
    assert (start.varies, start.origin, start.place) == ("clock", Place("dags/a.py", 3), Place("dags/a.py", 5))
    assert dag.default_args["retry_delay"].value == timedelta(minutes=5)
    assert (dag.timezone, dag.arguments["start_date"].value.replace(tzinfo=None)) == (
        "Europe/Paris",
        datetime(2025, 1, 1),
    )
    assert (dag.arguments["tags"].value, dag.arguments["tags"].known) == (["a", None], False)
    assert dag.assets == (("x", "z"), ("y", "z"))
    assert (dag.tasks[0].arguments["bash_command"].varies, dag.tasks[0].outlets) == ("random", ("s3://u", "n"))


@pytest.mark.parametrize(
    "text",
    [
        "import other\nd = DAG('a', **other.settings)",
        "k = {'catchup': True}\nk.update(os.environ)\nd = DAG('a', **k)",
        "k = {}\nif os.getenv('A'):\n    k['catchup'] = True\nd = DAG('a', **k)",
        "import other\nk = {'catchup': True}\nother.merge_into(k)\nd = DAG('a', **k)",
        "class C:\n    on = True\nif os.getenv('A'):\n    C.on = False\nd = DAG('a', catchup=C.on)",
        "def f():\n    try:\n        return os.environ['A']\n    except KeyError:\n        return True\n"
        "d = DAG('a', catchup=f())",
    ],
)
def test_an_argument_that_may_be_given_is_unknown(tmp_path, text):
    assert not read(tmp_path, module(text))[0].dags[0].arguments["catchup"].known


def test_a_factory_over_unknown_names_is_read_once(tmp_path):
    facts, source = read(tmp_path, module("for name in os.environ:\n    globals()[name] = DAG(f'load_{name}')"))
    assert ([dag.dag_id for dag in facts.dags], source.stopped) == (["load_…"], None)


def test_alternative_dags_are_not_known_to_exist(tmp_path):
    text = module("if os.getenv('A'):\n    d = DAG('a')\nelse:\n    d = DAG('a')")
    assert [dag.id_known for dag in read(tmp_path, text)[0].dags] == [False, False]
