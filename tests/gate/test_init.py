import json
import re
import tomllib
from importlib.metadata import version
from types import SimpleNamespace

import pytest
from pre_commit.clientlib import load_config

from tests.support.gate import ci_job_errors, commit_all, dag, git
from tests.support.projects import write_project

OTHER = "- repo: meta\n{0}  hooks:\n{0}  - id: identity  # Keep me.\n"
CONFIGS = {
    "indented": "# Ours.\nrepos:\n  " + OTHER.format("  "),
    "flush, with a key after": "repos:\n" + OTHER.format("") + "\n# About fail_fast.\nfail_fast: true\n",
    "no last newline": "repos:\n" + OTHER.format("").rstrip(),
    "saved on windows": "\ufeffrepos:\r\n" + OTHER.format("").replace("\n", "\r\n"),
    "empty list": "repos: []\nfail_fast: true\n",
    "empty file": "",
}


@pytest.fixture
def project(tmp_path):
    files = {"airflow/dags/a.py": dag("a"), "requirements.txt": "apache-airflow==2.10.5"}
    return write_project(tmp_path, {**files, "airflow/variables.json": '{"town": "Valletta"}'})


def is_in_order(old, new):
    rest = iter(new)
    return all(character in rest for character in old)


def test_it_writes_what_it_found_and_then_changes_nothing(project, cli):
    before = b'[project]\r\nname = "x"  # Ours.'
    (project / "pyproject.toml").write_bytes(before)
    assert cli("init") == 0
    written = (project / "pyproject.toml").read_bytes()
    assert written.startswith(before) and b"\n" not in written.replace(b"\r\n", b"")
    table = tomllib.loads(written.decode())["tool"]["dagqa"]
    assert table == {"dags": ["airflow/dags"], "airflow-version": "2.10.5", "variables": "airflow/variables.json"}
    hooks = (project / ".pre-commit-config.yaml").read_bytes()
    assert cli("init") == cli("lint") == 0
    assert (project / "pyproject.toml").read_bytes() == written
    assert (project / ".pre-commit-config.yaml").read_bytes() == hooks


@pytest.mark.parametrize("pyproject", [None, "tool = { black = {} }"])
def test_without_a_pyproject_to_extend_it_writes_dagqa_toml(project, cli, pyproject):
    write_project(project, {"pyproject.toml": pyproject} if pyproject else {})
    assert cli("init") == 0
    assert tomllib.loads((project / "dagqa.toml").read_text())["dags"] == ["airflow/dags"]


@pytest.mark.parametrize("name", CONFIGS)
def test_the_hook_joins_what_is_there(project, cli, name):
    path = project / ".pre-commit-config.yaml"
    path.write_bytes(CONFIGS[name].encode())
    assert cli("init") == 0
    assert load_config(str(path))["repos"][-1]["hooks"][0]["entry"] == "dagqa lint --changed"
    assert is_in_order(CONFIGS[name].replace(" []", ""), path.read_bytes().decode())


@pytest.mark.parametrize("content", ["repos: [{repo: meta, hooks: [{id: identity}]}]", "repos: [", "- 1"])
def test_a_hook_file_that_cannot_be_extended_is_left_alone(project, cli, content):
    write_project(project, {".pre-commit-config.yaml": content})
    assert cli("init") == 0
    assert (project / ".pre-commit-config.yaml").read_text() == content
    assert "entry: dagqa lint --changed" in cli.out


def test_a_project_in_a_subfolder_gets_a_hook_at_the_top(project, cli, monkeypatch):
    write_project(project, {"airflow/pyproject.toml": ""})
    monkeypatch.chdir(project / "airflow")
    assert cli("init") == 0
    assert load_config(str(project / ".pre-commit-config.yaml"))["repos"][0]["hooks"][0]["args"] == [
        "--project",
        "airflow",
    ]


@pytest.mark.parametrize(("host", "schema"), [("github", "github-workflows"), ("gitlab", "gitlab-ci")])
def test_the_ci_job_meets_its_hosts_schema(project, cli, host, schema):
    cli("init", "--ci", host)
    job = re.search(r"^# (Save as|Add to).*(?=^Next:)", cli.out, re.M | re.S)[0]
    assert ci_job_errors(job, schema) == []
    assert "-r requirements.txt apache-airflow==2.10.5" in job


def test_a_variables_file_that_git_ignores_is_not_named(project, cli):
    commit_all(write_project(project, {".gitignore": "variables.json"}))
    assert cli("init") == 0
    assert "variables" not in (project / "dagqa.toml").read_text()


def test_an_export_that_lists_nothing_is_not_named(project, cli):
    template = "airflow:\n  connections:\n    - conn_id:\n  variables:\n    - variable_name:\n"
    write_project(project, {"airflow/airflow_settings.yaml": template})
    assert cli("init") == 0
    written = tomllib.loads((project / "dagqa.toml").read_text())
    assert (written["variables"], "connections" in written) == ("airflow/variables.json", False)


def test_the_ci_job_installs_the_projects_airflow_and_else_the_one_in_use(project, cli):
    write_project(project, {"requirements.txt": "", "dagqa.toml": ""})
    cli("init")
    assert f"apache-airflow=={version('apache-airflow')}\n" in cli.out
    write_project(project, {"dockerfile": "FROM apache/airflow:2.9.1"})
    cli("init")
    assert "apache-airflow==2.9.1\n" in cli.out


@pytest.fixture
def installed_from(project, cli, monkeypatch):
    def source_in_job(**origin):
        found = SimpleNamespace(version="0.1.0", read_text=lambda _: json.dumps(origin))
        monkeypatch.setattr("dagqa.commands.init.ci_jobs.distribution", lambda _: found)
        assert cli("init") == 0
        return re.search(r"pip install (\S+) -r", cli.out)[1]

    return source_in_job


def test_the_ci_job_names_where_dagqa_came_from_without_credentials(project, installed_from):
    at = {"commit_id": "abc"}
    assert installed_from(url="https://me:pw@a.invalid/d.git", vcs_info=at) == "git+https://a.invalid/d.git@abc"
    assert installed_from(url="ssh://git:pw@a.invalid/d.git", vcs_info=at) == "git+ssh://git@a.invalid/d.git@abc"
    assert installed_from(url="https://a.invalid/d.whl?token=pw") == "https://a.invalid/d.whl"
    assert installed_from(url=(project / "vendor/d.whl").as_uri()) == "./vendor/d.whl"
    assert installed_from() == "dagqa==0.1.0"


@pytest.mark.parametrize(
    ("remote", "url"),
    [("git@a.invalid:us/d.git", "ssh://git@a.invalid/us/d.git"), ("https://pw@a.invalid/d", "https://a.invalid/d")],
)
def test_a_clone_of_dagqa_stands_for_its_remote(tmp_path_factory, installed_from, remote, url):
    clone = write_project(tmp_path_factory.mktemp("clone"), {"a": ""})
    commit_all(clone)
    assert installed_from(url=clone.as_uri()) == str(clone)
    git(clone, "remote", "add", "origin", remote)
    assert installed_from(url=clone.as_uri()) == f"git+{url}@{git(clone, 'rev-parse', 'HEAD').stdout.strip()}"
