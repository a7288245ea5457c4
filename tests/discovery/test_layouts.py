import io
import os
import zipfile
from pathlib import Path

import pytest

from dagqa.discovery import discover
from dagqa.errors import UsageError
from dagqa.worker.host.version import VERSION
from tests.support.projects import write_project

DAG = "from airflow import DAG\ndag = DAG('a')\n"
ON_2, ON_3 = ({"requirements.txt": f"apache-airflow=={version}"} for version in ("2.10.5", "3.1.0"))
A_TEST = "import pytest\nfrom airflow import DAG\n\ndef test_it():\n    DAG('a')\n"


def found(root, files, *paths):
    return discover(write_project(root, files), [Path(path) for path in paths])


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


LAYOUTS = {
    "dags": (["dags/a.py", "dags/team/b-c.py"], {"scripts/old.py": DAG, "examples/dags/x.py": DAG}, ["dags"]),
    "root": (
        ["a.py", "team/b.py"],
        {"tests/test_a.py": A_TEST, "setup.py": "# airflow dag", "conftest.py": A_TEST},
        ["."],
    ),
    "src": (["src/shop/dags/a.py"], {"tests/dags/b.py": DAG}, ["src/shop/dags"]),
    "airflow": (["airflow/dags/a.py"], {"airflow/plugins/p.py": DAG}, ["airflow/dags"]),
    "several": (["one/dags/a.py", "two/dags/a.py"], {}, ["one/dags", "two/dags"]),
    "other name": (["pipelines/a.py", "pipelines/x/b.py"], {"tools/run.py": "print('airflow dag')"}, ["pipelines"]),
    "mixed names": (["one/dags/a.py", "two/flows/b.py"], {"two/Dockerfile": ""}, ["one/dags", "two/flows"]),
    "environment": (["a.py"], {"env/pyvenv.cfg": "", "env/lib/dags/b.py": DAG, ".venv/c.py": DAG}, ["."]),
    "dag named test": (["dags/test_dag.py"], {"dags/test_orders.py": A_TEST, "dags/tests/util.py": A_TEST}, ["dags"]),
    "compose": (
        ["flows/a.py"],
        {"old/a.py": DAG, "compose.yaml": "services: {airflow: {volumes: ['./flows:/opt/airflow/dags']}}"},
        ["flows"],
    ),
    "setting": (["flows/a.py"], {"dags/b.py": DAG, "dagqa.toml": 'dags = ["flows"]'}, ["flows"]),
    "exclude": (["dags/a.py"], {"dags/old/b.py": DAG, "dagqa.toml": 'exclude = ["dags/old"]'}, ["dags"]),
}


@pytest.mark.parametrize(("dag_files", "others", "folders"), LAYOUTS.values(), ids=LAYOUTS)
def test_layout(tmp_path, dag_files, others, folders):
    project = found(tmp_path, dict.fromkeys(dag_files, DAG) | others)
    assert list(project.files) == dag_files
    assert [deployment.dags for deployment in project.deployments] == [tmp_path / name for name in folders]


IGNORES = {
    "regexp on 2": (ON_2, "old  # retired\n.*_wip\\.py", ["dags/a.py"]),
    "glob on 3": (ON_3, "old/\n*_wip.py", ["dags/a.py", "dags/golden.py"]),
    "negation": (ON_3, "*.py\n!a.py", ["dags/a.py"]),
    "anchored": (ON_3, "/c.py\n/golden.py", ["dags/a.py", "dags/b_wip.py", "dags/old/c.py"]),
    "a glob is no regexp on 2": (ON_2, "*_wip.py\nold", ["dags/a.py", "dags/b_wip.py"]),
    "setting": (
        ON_2 | {".env": "AIRFLOW__CORE__DAG_IGNORE_FILE_SYNTAX=glob"},
        "old\n*_wip.py",
        ["dags/a.py", "dags/golden.py"],
    ),
    "RE2 has no lookahead": (ON_2, "^(?!a)\nold", ["dags/a.py", "dags/b_wip.py"]),
    "RE2's own classes": (ON_2, "^[[:alpha:]]+\\.py\\z", ["dags/b_wip.py", "dags/old/c.py"]),
    "lookahead on 3": (ON_3 | {".env": "AIRFLOW__CORE__DAG_IGNORE_FILE_SYNTAX=regexp"}, "^(?!a)", ["dags/a.py"]),
    "by its looks": ({}, ".*_wip\r\nold/.*\r\n", ["dags/a.py", "dags/golden.py"]),
}
IGNORABLE = dict.fromkeys(["dags/a.py", "dags/b_wip.py", "dags/golden.py", "dags/old/c.py"], DAG)


@pytest.mark.parametrize(("files", "rules", "expected"), IGNORES.values(), ids=IGNORES)
def test_airflowignore(tmp_path, files, rules, expected):
    assert list(found(tmp_path, IGNORABLE | files | {"dags/.airflowignore": rules}).files) == expected


def test_safe_mode(tmp_path):
    files = {"dags/a.py": DAG, "dags/b.py": "make('b')", "dags/c.py": "from airflow.sdk import asset\nasset()"}
    on_3, on_2 = found(tmp_path / "3", files | ON_3), found(tmp_path / "2", files | ON_2)
    assert (list(on_3.files), list(on_3.skipped)) == (["dags/a.py", "dags/c.py"], ["dags/b.py"])
    assert list(on_2.files) == ["dags/a.py"]
    assert len(found(tmp_path / "off", files | {"airflow.cfg": "[core]\ndag_discovery_safe_mode = False"}).files) == 3


def test_only_archives_of_dags_count(tmp_path):
    files = {"dags/a.zip": zipped({"a.py": DAG}), "dags/data.zip": zipped({"a.csv": "1"}), "dags/bad.zip": b"no"}
    assert list(found(tmp_path, files).files) == ["dags/a.zip"]


def test_named_paths_add_only_dags(tmp_path):
    files = dict.fromkeys(["dags/a.py", "dags/flawed/b.py", "lab/c.py", "lab/d.py"], DAG)
    files |= {"tests/test_a.py": A_TEST, "plugins/p.py": "# airflow dag", "dagqa.toml": 'exclude = ["flawed"]'}
    assert list(found(tmp_path, files, ".", "tests", "plugins/p.py", "dags/a.py").files) == ["dags/a.py"]
    assert list(found(tmp_path, files, "dags/flawed", "lab/c.py").files) == [
        "dags/a.py",
        "dags/flawed/b.py",
        "lab/c.py",
    ]
    assert len(found(tmp_path, files, "lab/c.py", "lab/d.py").deployments) == 2


def test_a_folder_outside_the_project(tmp_path):
    write_project(tmp_path / "elsewhere", {"a.py": DAG})
    assert list(found(tmp_path / "project", {}, "../elsewhere").files) == ["../elsewhere/a.py"]


def test_nothing_found_says_where_it_looked(tmp_path):
    with pytest.raises(UsageError, match=f"Looked in {tmp_path / 'dags'}.*skips dags/a.py"):
        found(tmp_path, {"dags/a.py": "make()"})
    with pytest.raises(UsageError, match=r"dagqa\.toml: dags names .*flows"):
        found(tmp_path, {"dagqa.toml": 'dags = ["flows"]'})


def test_links_are_followed_but_not_round_a_loop(tmp_path):
    write_project(tmp_path, {"dags/a.py": DAG, "shared/b.py": DAG})
    (tmp_path / "dags/loop").symlink_to(tmp_path / "dags")
    (tmp_path / "dags/shared").symlink_to(tmp_path / "shared")
    os.mkfifo(tmp_path / "dags/pipe.py")
    assert list(discover(tmp_path).files) == ["dags/a.py", "dags/shared/b.py"]
    assert len(discover(tmp_path, [Path("dags/shared/b.py")]).files) == 2


def test_a_tree_of_data_is_not_walked_to_its_end(tmp_path, monkeypatch):
    write_project(tmp_path, {"projects/shop/dags/a.py": DAG})
    for day in range(600):
        (tmp_path / f"projects/lake/day={day}").mkdir(parents=True)
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert list(discover(tmp_path).files) == ["projects/shop/dags/a.py"]
    assert sum("day=" in str(path) for path in listed) < 300


def test_import_paths(tmp_path):
    files = {"src/shop/dags/a.py": DAG, "plugins/p.py": "", "libs/x.py": "", "dagqa.toml": 'python-path = ["libs"]'}
    (deployment,) = found(tmp_path, files).deployments
    assert deployment.import_paths[0] == deployment.dags
    assert {tmp_path, tmp_path / "src", tmp_path / "plugins", tmp_path / "libs"} <= set(deployment.import_paths)
    assert tmp_path.parent not in deployment.import_paths


def test_a_project_that_imports_itself_by_its_folder(tmp_path):
    (deployment,) = found(tmp_path / "shop", {"a.py": "from shop.util import x\n" + DAG}).deployments
    assert tmp_path in deployment.import_paths
    assert deployment.mounts["/opt/airflow/dags"] == tmp_path / "shop"


def test_the_installed_airflow_stands_in_for_a_version_that_is_not_named(tmp_path):
    root = write_project(tmp_path, IGNORABLE | {"dags/.airflowignore": "b_.*"})
    assert "dags/b_wip.py" not in discover(root).files
    assert ("dags/b_wip.py" in discover(root, to_load=True).files) == (VERSION >= (3,))
