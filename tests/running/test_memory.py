import sys
from types import ModuleType, SimpleNamespace
from unittest.mock import patch

import pandas  # noqa: F401 - Imported within `patch.dict`, it would be forgotten, and cannot be imported twice.
from hypothesis import given, settings
from hypothesis import strategies as st

from dagqa.config.settings import Settings
from dagqa.project import Deployment, Project
from dagqa.worker.running.memory import ProcessMemory

MODULE = """
import collections, os, pandas
FRAME = pandas.DataFrame({"units": [1, None]})
ROWS, SEEN, TOTALS, DAY = [1], {1}, collections.Counter(a=2), None
NESTED = {"pages": [collections.deque([1])]}
class Job:
    tries = 0
JOB = Job()
def count(calls=[]):
    calls.append(1)
def state():
    held = (ROWS, SEEN, TOTALS, DAY, NESTED, FRAME, FRAME['units'])
    return repr((held, Job.tries, vars(JOB), count.__defaults__, os.getenv("DAGQA_BATCH")))
"""
CHANGES = {
    "ROWS.append(2)": "ROWS",
    "SEEN.add(2)": "SEEN",
    "TOTALS['a'] += 1": "TOTALS",
    "DAY = 'monday'": "DAY",
    "NESTED['pages'][0].append(2)": "NESTED",
    "Job.tries += 1": "Job.tries",
    "JOB.rows = []": "JOB.rows",
    "FRAME['total'] = 1": "FRAME",
    "FRAME.loc[0, 'units'] += 1": "FRAME",
    "count()": "calls",
    "os.environ['DAGQA_BATCH'] = '1'": "DAGQA_BATCH",
}


@settings(max_examples=50, derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(st.sampled_from(sorted(CHANGES)), max_size=5), max_size=3))
def test_whatever_a_try_changes_is_named_and_put_back(tmp_path_factory, tries):
    root = tmp_path_factory.getbasetemp()
    module = ModuleType("a_dag_file")
    module.__file__ = str(root / "a_dag_file.py")
    memory = ProcessMemory(Project(root, Settings(), None, (Deployment(root, root, ()),), {}), lambda: [module])

    def run(code):
        exec(compile(code, module.__file__, "exec"), vars(module))

    with patch.dict(sys.modules, a_dag_file=module):
        run(MODULE)
        parsed = module.state()
        with memory.after_parsing(SimpleNamespace(tasks=[])):
            for statements in tries:
                run("\n".join(statements))
                assert {changed.name for changed in memory.put_back()} == {CHANGES[each] for each in statements}
                assert module.state() == parsed
