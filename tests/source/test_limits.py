"""The interpreter agrees with Python where it claims to know, and ends on any input."""

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from dagqa.discovery import discover
from dagqa.source import Reader
from tests.support.projects import lint, write_project
from tests.support.reading import in_dag, module, read

BOMBS = {
    "recursion": "def f():\n    return f() + f()\nf()",
    "unknown recursion": "def f(x):\n    return [f(y) for y in x] + [f(y) for y in x]\nf(os.environ)",
    "forever": "while True:\n    pass",
    "power": "x = 9 ** 9 ** 9 ** 9",
    "repetition": "x = ['a' * 10**12] * 10**12",
    "doubling": "x = 'ab'\nfor _ in range(200):\n    x = x + x.replace('a', x)",
    "width": "x = f'{1:>9999999999}' + '%9999999999d' % 1 + 'a'.zfill(10**12)",
    "ranges": "x = [*range(10**18)], sorted(range(10**18)), max(range(10**18)), "
    "'a' in range(10**18), len(range(10**30))",
    "nesting": "x = []\nfor _ in range(500):\n    x = [x, x]\ny = str(x), x == x, DAG('b', tags=x)",
    "nested keys": "x = ()\nfor _ in range(60):\n    x = (x, x)\ny = {x: 1}, {x}",
    "self": "x = []\nx.append(x)\ny = DAG('b', tags=x), f'{x}'",
    "import loop": "import ping",
    "long sum": "x = " + " + ".join(["1"] * 900),
}


@pytest.mark.parametrize("text", BOMBS.values(), ids=BOMBS)
def test_reading_ends_and_says_if_it_was_cut_short(tmp_path, text):
    facts, source = read(
        tmp_path, module(text + "\nd = DAG('a')"), {"dags/ping.py": "import pong", "dags/pong.py": "import ping"}
    )
    assert "a" in [dag.dag_id for dag in facts.dags] or source.stopped
    assert not facts.failures


def test_five_thousand_tasks(tmp_path):
    text = "@task\ndef f(x):\n    return x\nlast = None\nfor _ in range(5000):\n    last = f(last)"
    (dag,) = read(tmp_path, in_dag(text))[0].dags
    assert (len(dag.tasks), len(dag.edges), dag.tasks[-1].task_id, dag.complete) == (5000, 4999, "f__4999", True)


@pytest.mark.parametrize(("lines", "status"), [(10, "passed"), (30_000, "not-verified")])
def test_a_task_that_is_too_long_to_read_does_not_pass(tmp_path, lines, status):
    text = "@task\ndef f():\n" + "    print(1)\n" * lines + "f()"
    [file] = lint(tmp_path, {"dags/a.py": in_dag(text)}, select=("variables",)).files
    assert file.checks["variables"].status == status


VALUES = ["0", "1", "2", "a", "b", "c", "u", "len(xs)", "d.get('k', 3)", "f(a)", "f(u)", "(a or b)", "int('k' in d)"]
SIMPLE = [
    *("a = {}", "b = {}", "c += {}", "d['k'] = {}", "o.x = {}", "xs.append({})", "d.setdefault('k', {})"),
    *("d.pop('k', 0)", "xs = xs[1:]", "a, b = b, a", "c = o.x", "a = {} if {} else {}"),
]


@st.composite
def blocks(draw, depth=0, in_loop=False):
    def filled(template):
        return template.format(*(draw(st.sampled_from(VALUES)) for _ in range(template.count("{}"))))

    lines = []
    for _ in range(draw(st.integers(1, 3))):
        kind = draw(st.sampled_from(["simple", "if", "jump", "for", "while"] if depth < 3 else ["simple"]))
        test = filled(draw(st.sampled_from(["{} < {}", "{} == {}", "{} and {}", "not {}"])))
        if kind == "simple":
            lines += [filled(draw(st.sampled_from(SIMPLE)))]
        elif kind == "jump":
            jumps = ["return [c, b, a]", *(["break", "continue"] if in_loop else [])]
            lines += [f"if {test}:", "    " + draw(st.sampled_from(jumps))]
        elif kind == "if":
            lines += [f"if {test}:", *draw(blocks(depth + 1, in_loop)), "else:", *draw(blocks(depth + 1, in_loop))]
        elif kind == "for":
            lines += [f"for _ in range({draw(st.sampled_from('3u'))}):", *draw(blocks(depth + 1, True))]
        else:
            count = f"n{depth}"
            lines += [f"{count} = {draw(st.sampled_from('2u'))}", f"while {count}:", f"    {count} -= 1"]
            lines += draw(blocks(depth + 1, True))
    return ["    " + line for line in lines]


PROGRAM = """
class O:
    x = 0
def f(x):
    if x > 1:
        return 1
    return 0
def run(u):
    a, b, c, xs, d, o = 0, 1, 2, [], {{}}, O()
{}
    return [a, b, c, len(xs), d.get('k'), o.x]
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return discover(write_project(tmp_path_factory.mktemp("programs"), {"dags/a.py": module("")}))


@settings(max_examples=150)
@given(blocks())
def test_a_known_value_is_pythons_for_every_unknown_input(project, lines):
    note("\n".join(lines))
    program = PROGRAM.format("\n".join(lines))
    (project.root / "dags/a.py").write_text(module(program + "d = DAG('a', tags=run(int(os.environ['U'])))"))
    claimed = Reader(project).interpret("dags/a.py")[0].dags[0].arguments["tags"].value or []
    names = {}
    exec(program, names)
    for unknown in range(4):
        assert all(claim in (None, real) for claim, real in zip(claimed, names["run"](unknown), strict=False))
