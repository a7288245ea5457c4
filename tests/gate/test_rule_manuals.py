"""Audits every rule, and runs the Bad and Good examples of its manual through the real engine."""

import re
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import pytest
from msgspec import structs

from dagqa import engine
from dagqa.config.settings import Settings
from dagqa.data import validate_outputs
from dagqa.discovery import discover
from dagqa.facts import Facts
from dagqa.findings import CHECKS
from dagqa.judging import all_rules, judge
from dagqa.options import Options
from dagqa.project import Project
from docs.write_rules import FOLDER, pages
from tests.support.projects import write_project

RULES = {rule.name: rule for rule in all_rules(Path(), Settings())}
EXAMPLES = [f"{name}/{kind}" for name in RULES for kind in ("Bad", "Good")]
RUNS_TASKS = ("run", "rerun", "data", "practices")
EXPLORED = "explored-run-fails"
on_airflow_3 = pytest.mark.skipif(version("apache-airflow") < "3", reason="the manuals are written for Airflow 3")


def files_of(example):
    name, kind = example.split("/")
    section = re.search(rf"^{kind}:\n(.*?)(?=^Good:|\Z)", RULES[name].manual, re.M | re.S)[1]
    files = {"dagqa.toml": ""}
    for number, (language, text) in enumerate(re.findall(r"^```(\w+)\n(.*?)^```", section, re.M | re.S)):
        if named := re.match(r"# ([\w./-]+\.\w+)\n", text):
            files[named[1]] = text[named.end() :]
        else:
            files["dagqa.toml" if language == "toml" else f"dags/example_{number}.py"] = text
    return files


def project_of(root, example):
    """The example as seen from `root`, a folder above it, so that one engine can serve them all."""
    files = files_of(example)
    # Many examples share a DAG id. One whose DAG has a recording gets an id of its own.
    for dag_id in re.findall(r"^dag\.(\w+)\.http", files["dagqa.toml"], re.M):
        own = f"{dag_id}_{EXAMPLES.index(example)}"
        files = {name.replace(dag_id, own): text.replace(dag_id, own) for name, text in files.items()}
    project = discover(write_project(root / example, files))

    def moved(settings, *fields):
        return structs.replace(
            settings, **{name: f"{example}/{path}" for name in fields if (path := getattr(settings, name))}
        )

    return replace(
        project,
        root=root,
        settings=structs.replace(
            project.settings,
            data=[moved(each, "files", "suite") for each in project.settings.data],
            dag={dag_id: moved(each, "http") for dag_id, each in project.settings.dag.items()},
        ),
        settings_file=f"{example}/dagqa.toml",
        files={f"{example}/{path}": owner for path, owner in project.files.items()},
        skipped={f"{example}/{path}": owner for path, owner in project.skipped.items()},
    )


def joined(root, by_example):
    projects = by_example.values()
    owners = {path: owner for project in projects for path, owner in project.files.items()}
    # Each deployment costs a worker, so the examples that are nothing but a DAG file share one.
    plain = [path for example in EXAMPLES if is_plain(example) for path in by_example[example].files]
    return Project(
        root,
        Settings(
            data=[each for project in projects for each in project.settings.data],
            dag={dag_id: each for project in projects for dag_id, each in project.settings.dag.items() if each.http},
        ),
        None,
        tuple(each for project in projects for each in project.deployments),
        owners | dict.fromkeys(plain, owners[plain[0]]),
        {path: owner for project in projects for path, owner in project.skipped.items()},
    )


def is_plain(example):
    return [name for name, text in files_of(example).items() if text] == ["dags/example_0.py"]


def options_for(example):
    name = example.partition("/")[0]
    return Options(select=("default", name), cache=False, explore=40 * (name == EXPLORED))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("manuals")
    found, projects = {}, {example: project_of(root, example) for example in EXAMPLES}
    with engine.Engine(joined(root, projects), Options(cache=False)) as running:
        facts = running.inspect()
        to_run = [dag for dag in facts.dags if RULES[dag.path.partition("/")[0]].check in RUNS_TASKS]
        proofs = running.prove([dag for dag in to_run if not dag.path.startswith(EXPLORED)], among=[])
        running.options = options_for(EXPLORED)
        proofs += running.prove([dag for dag in to_run if dag.path.startswith(EXPLORED)], among=[])
        for example, project in projects.items():
            own = [path for path in facts.files if path.startswith(f"{example}/")]
            part = Facts(
                project, {p: facts.files[p] for p in own}, {p: facts.source[p] for p in own}, facts.installed_airflow
            )
            part.proofs = [proof for proof in proofs if proof.path in own]
            part.datasets = validate_outputs(project, part.proofs)
            found[example] = judge(part, options_for(example))
    return found


@on_airflow_3
def test_each_bad_example_breaks_its_rule_and_each_good_one_breaks_none(results):
    rules = {example: [finding.rule for finding in found.findings] for example, found in results.items()}
    assert {example for example, found in results.items() if found.crashed} == set()
    wrong = [
        f"{example} gives {rules[example]}"
        for example in EXAMPLES
        if (rules[example] if example.endswith("Good") else example.partition("/")[0] not in rules[example])
    ]
    assert not wrong, "\n".join(wrong)
    for found in results.values():
        for finding in found.findings:
            assert finding.message and finding.fix and finding.line > 0, finding


@pytest.mark.parametrize("name", RULES)
def test_a_rule_has_a_name_in_words_and_a_whole_manual(name):
    assert re.fullmatch(r"[a-z]+(-[a-z0-9]+)+", name) and name not in CHECKS
    summary, *why = RULES[name].manual.partition("\nBad:")[0].strip().split("\n\n")
    assert summary.endswith((".", '."')) and "\n" not in summary
    assert why, "say why it matters"
    assert files_of(f"{name}/Bad") != files_of(f"{name}/Good")


def test_the_rule_pages_are_current():
    written = {path.name: path.read_text(encoding="utf-8") for path in FOLDER.glob("*.md")}
    assert written == pages(), "run `make docs`"
