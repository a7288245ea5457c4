"""Results of every kind that the HTML report draws."""

from dagqa.facts.data import Column, Dataset, ExpectationResult, Histogram, Offender
from dagqa.findings import CHECKS, Finding, Place
from dagqa.results import DagResult, FileResult, Grounds, Outcome, Results

EDGES = [("extract", "clean"), ("extract", "enrich"), ("clean", "load"), ("enrich", "load"), ("load", "notify")]


def finding(check, rule, dag_id, **fields):
    defaults = {"severity": "error", "message": f"{rule} in {dag_id}.", "fix": "mend it.", "line": 7}
    return Finding(check=check, rule=rule, dag_id=dag_id, path=f"dags/{dag_id}.py", **{**defaults, **fields})


def add_dag(results, dag_id, outcomes=None, rerun="idempotent", edges=EDGES):
    checks = dict.fromkeys(CHECKS, Outcome("passed")) | (outcomes or {})
    results.files.append(FileResult(f"dags/{dag_id}.py", checks, 0.002 * (len(results.files) % 97 + 1)))
    gaps = {check: outcome.reason for check, outcome in checks.items() if outcome.reason}
    tasks = list(dict.fromkeys(task for edge in edges for task in edge))
    results.dags.append(
        DagResult(dag_id, f"dags/{dag_id}.py", rerun, gaps.get("rerun"), [], tasks, edges, unverified=gaps)
    )


def many_dags(count):
    """Of each ten DAGs one has a loop, one appends, one has a warning and one could not run."""
    results = Results(passed=False)
    blocked = Outcome("not-verified", "extract needs the network. Record it with `dagqa record`.")
    for number in range(count):
        dag_id = f"dag_{number:04}"
        if number % 10 == 0:
            add_dag(results, dag_id, {"cycles": Outcome("failed")}, edges=[*EDGES, ("load", "clean")])
            results.findings.append(
                finding("cycles", "task-cycle", dag_id, tasks=("clean", "load"), code="load >> clean")
            )
        elif number % 10 == 1:
            add_dag(results, dag_id, {"rerun": Outcome("failed")}, "not-idempotent")
            diff = ("- 40 records", "+ 80 records")
            results.findings.append(finding("rerun", "rerun-changes-output", dag_id, task_id="load", detail=diff))
        elif number % 10 == 2:
            add_dag(results, dag_id, {"catchup": Outcome("warned")})
            results.findings.append(finding("catchup", "catchup-unset", dag_id, severity="warning"))
        elif number % 10 == 3:
            add_dag(results, dag_id, {"rerun": blocked, "data": blocked}, "not-verified")
        else:
            add_dag(results, dag_id)
    results.data = [dataset("videos.json", "views", "-3")]
    return results


def dataset(path, column, offending):
    verdict = ExpectationResult(
        "expect", "range", False, "between 0 and 20", column, 1, 9, offenders=[Offender(4, offending)]
    )
    histogram = Histogram(-4, 8, [3, 5, 1], least=-3, most=15, allowed=(0, 20), below=[1, 0, 0])
    columns = [Column(column, 10, 1, ["number"], histogram)]
    return Dataset(path, 10, {column: 1}, contract=path, verdicts=[verdict], columns=columns)


def filled_with(text):
    """Every text that a user controls is `text`."""
    outcomes = {"rerun": Outcome("not-verified", text), "load": Outcome("failed")}
    fields = dict.fromkeys(["rule", "message", "fix", "path", "dag_id", "task_id", "code", "again"], text)
    data = dataset(text, text, text)
    data.dag_id, data.task_id, data.trace = text, text, (Place(text, 1),)
    data.title = [text]
    evidence = Grounds([text], {text: "log"}, [text], [text])
    reasons = {"unverified": {"rerun": text}, "nothing_to_check": {"data": text}}
    return Results(
        passed=False,
        findings=[Finding(check="load", severity="error", line=1, via=(Place(text, 2),), detail=(text,), **fields)],
        files=[FileResult(text, outcomes, 0.1)],
        dags=[DagResult(text, text, "not-verified", text, [text], [text, "b"], [(text, "b")], [], evidence, **reasons)],
        data=[data, Dataset(text, error=text, refusal="malformed")],
        notes=[text],
    )
