import os
import sys
import zipfile

import pytest

from dagqa.config.settings import Settings
from dagqa.findings import Place
from dagqa.frames import is_project_file
from dagqa.project import Deployment, Project

pytestmark = [pytest.mark.airflow, pytest.mark.filterwarnings("ignore")]

DAG = "from airflow import DAG\n"


def project_of(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    deployment = Deployment(root / "dags", root, (root / "dags",), {"/opt/airflow": root}, env={"STAGE": "test"})
    return Project(root, Settings(), None, (deployment,), dict.fromkeys(files, deployment))


def parse(project, path):
    from dagqa.worker.parsing.importing import parsed

    with parsed(project, path) as result:
        return result


@pytest.mark.smoke
def test_each_parse_is_fresh_and_leaves_nothing(tmp_path):
    source = """
import os, shared.counter
shared.counter.seen.append(1)
os.environ["LEFT"] = "1"
with DAG(f"{os.environ['STAGE']}_{len(shared.counter.seen)}", schedule=None):
    pass
named = DAG("named", schedule=None)
"""
    project = project_of(tmp_path, {"dags/a.py": DAG + source, "dags/shared/counter.py": "seen = []"})
    before = os.getcwd()
    for _ in range(2):
        assert [dag.dag_id for dag in parse(project, "dags/a.py").dags] == ["named", "test_1"]
    assert os.getcwd() == before
    assert str(tmp_path / "dags") not in sys.path
    assert {"STAGE", "LEFT"}.isdisjoint(os.environ)
    assert not {"shared", "shared.counter"} & sys.modules.keys()
    assert not list(tmp_path.rglob("*.pyc"))


@pytest.mark.parametrize(
    ("helper", "kind"),
    [("\nx = (", "syntax"), ("\nimport absent", "import"), ("\nraise SystemExit(0)", "exit"), ("\n1 / 0", "exception")],
)
def test_a_failure_is_traced_into_the_helper(tmp_path, helper, kind):
    project = project_of(tmp_path, {"dags/a.py": "import helper", "dags/helper.py": helper})
    [failure] = parse(project, "dags/a.py").failures
    assert (failure.kind, failure.trace) == (kind, (Place("dags/a.py", 1), Place("dags/helper.py", 2)))


def test_an_archive(tmp_path):
    project = project_of(tmp_path, {"dags/all.zip": ""})
    with zipfile.ZipFile(tmp_path / "dags/all.zip", "w") as archive:
        archive.writestr("main.py", DAG + "from names import NAME\ndag = DAG(NAME, schedule=None)")
        archive.writestr("names/__init__.py", "NAME = 'zipped'")
    assert [dag.dag_id for dag in parse(project, "dags/all.zip").dags] == ["zipped"]
    assert "names" not in sys.modules


def test_what_is_the_projects_own(tmp_path):
    project = project_of(tmp_path, {})
    assert is_project_file(project, str(tmp_path / "dags/a.py"))
    assert is_project_file(project, "/opt/airflow/dags/a.py")
    assert not is_project_file(project, str(tmp_path / ".venv/lib/python3.11/site-packages/x.py"))
    assert not is_project_file(project, os.__file__)
    assert not is_project_file(project, "<string>")
