"""From a run's outputs to findings, with the run itself made up."""

import json

import msgspec
import pytest

from dagqa.checks import builtin_rules
from dagqa.config.settings import Settings
from dagqa.data import validate_outputs
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts, Failure, FileFacts, TaskFacts
from dagqa.facts.runs import Output, Proof
from dagqa.findings import Place
from dagqa.project import Deployment, Project

WRITTEN_AT = (Place("dags/a.py", 9), Place("dags/io.py", 3))


@pytest.fixture
def found(tmp_path):
    """The rules and faults of a project with the DAGs a and b, of which a wrote `outputs`."""

    def find(contract, outputs, completed=("a", "b"), run=("a", "b"), broken_file=False):
        (tmp_path / "dagqa.toml").write_text('[[data]]\nfiles = "out/*.json"\n')
        files = {}
        for name in "ab":
            path, at = f"dags/{name}.py", (Place(f"dags/{name}.py", 5),)
            files[path] = FileFacts(path, True, [DagFacts(name, path, at, tasks=[TaskFacts(f"save_{name}", "Op", at)])])
        if broken_file:
            files["dags/c.py"] = FileFacts("dags/c.py", True, failures=[Failure("syntax", "SyntaxError", "", ())])
        settings = msgspec.convert({"data": [contract] if contract else []}, Settings)
        project = Project(
            tmp_path, settings, "dagqa.toml", (), dict.fromkeys(files, Deployment(tmp_path, tmp_path, ()))
        )
        proofs = [Proof(name, f"dags/{name}.py", "idempotent", completed=name in completed) for name in run]
        for number, (path, content) in enumerate(outputs.items()):
            (copy := tmp_path / str(number)).write_text(content if isinstance(content, str) else json.dumps(content))
            proofs[0].outputs.append(Output(path, str(copy), "save_a", WRITTEN_AT))
        facts = Facts(project, files, {}, (3, 0), proofs, validate_outputs(project, proofs))
        return [(rule.name, fault) for rule in builtin_rules() if rule.check == "data" for fault in rule.find(facts)]

    return find


FILLED = {"files": "out/*.json", "not-null": ["id"]}


def test_a_finding_names_the_task_and_the_line_and_a_bad_file_stops_no_other(found):
    outputs = {"out/1.json": "[{", "out/2.json": [{"id": 1}, {}], "out/3.json": [{"id": 1}], "out/4.json": []}
    faults = dict(found(FILLED, outputs))
    assert faults.keys() == {"malformed-json", "null-values", "no-records"}
    nulls = faults["null-values"]
    assert (nulls.at, nulls.dag_id, nulls.task_id) == (WRITTEN_AT, "a", "save_a")
    assert (nulls.message, nulls.detail) == ("out/2.json: id is null in 1 of 2 records.", ("record 2",))


def test_a_returned_value_is_validated(found):
    contract = {"xcom": "save_a", "between": {"n": {"max": 1}}}
    assert [rule for rule, _ in found(contract, {"xcom://a/save_a": [{"n": 2}]})] == ["values-out-of-range"]
    assert found(contract, {"xcom://a/save_a": [{"n": 1}]}) == []


def test_json_without_a_contract_need_only_be_well_formed(found):
    fine = {"a.json": [], "b.json": {"x": [{}], "y": [{}]}, "c.json": "3", "d.jsonl": "", "e.jsonl": "[1]\n[2]\n"}
    assert found(None, fine) == []
    assert [rule for rule, _ in found(None, {"a.json": "", "b.json": "{}{}"})] == ["malformed-json"] * 2


def test_a_contract_that_matches_nothing_fails_and_lists_what_was_written(found):
    ((rule, fault),) = found(FILLED, {"output/1.json": [{"id": 1}]})
    assert (rule, fault.at, fault.related) == (
        "contract-matches-nothing",
        Place("dagqa.toml", 2),
        (Place("dags/a.py", 5),),
    )
    assert fault.detail == ("written: output/1.json",)


@pytest.mark.parametrize("doubt", [{"completed": ["a"]}, {"run": ["a"]}, {"broken_file": True}])
def test_it_does_not_fail_while_another_dag_could_be_the_producer(found, doubt):
    assert found(FILLED, {}, **doubt) == []
    assert [rule for rule, _ in found({**FILLED, "dag": "a"}, {}, **doubt)] == ["contract-matches-nothing"]


def test_what_an_unfinished_run_left_is_not_judged(found):
    assert found(FILLED, {"out/1.json": []}, completed=["b"]) == []


@pytest.mark.parametrize(
    ("contract", "cause"),
    [
        ({**FILLED, "dag": "nope"}, "the DAG nope, which does not exist"),
        ({"xcom": "sav_a"}, "did you mean save_a?"),
        ({"xcom": "save_a"}, "returned no value"),
    ],
)
def test_a_contract_for_a_producer_that_is_not_there(found, contract, cause):
    ((_, fault),) = found(contract, {})
    assert cause in fault.message


def test_a_bad_suite_is_reported_in_the_suite(found):
    ((rule, fault),) = found({"files": "out/*.json", "suite": "absent.json"}, {"out/1.json": [{}]})
    assert (rule, fault.at, fault.related) == ("unusable-expectation", Place("absent.json", 1), WRITTEN_AT[:1])


def test_a_folder_loses_only_files_that_are_no_data(found):
    outputs = {"out/_SUCCESS": "", "out/_rejects.json": [{}], "out/part-0": "id,n\n1,2\n"}
    ((rule, fault),) = found({**FILLED, "files": "out"}, outputs)
    assert (rule, fault.message) == ("missing-column", "out/_rejects.json: no record has the column id.")
