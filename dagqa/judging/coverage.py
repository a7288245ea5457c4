"""Works out which files and checks a run reports on, and which of them it saw well enough to call clean."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from itertools import islice

from dagqa.checks.practices.ruff_rules import unchecked_by_ruff
from dagqa.discovery import contents
from dagqa.facts import Facts
from dagqa.facts.parsing import FileFacts
from dagqa.facts.runs import Evidence, Proof
from dagqa.findings import CHECKS, Finding, file_holding
from dagqa.phrases import listed, one_line, some
from dagqa.rerun.verdict import why_unsettled
from dagqa.results import DagResult, Grounds
from dagqa.rules import Rule

NEEDS_A_RUN = "`dagqa lint` only reads the source; `dagqa check` can tell."

_MOST_LISTED = 100

Item = tuple[str, str]
"""A DAG file and a check."""


class Coverage:
    """Says why a check of a file proves nothing. Such a check is never shown as passed."""

    def __init__(self, facts: Facts, rules: list[Rule], crashes: list[Finding]) -> None:
        self.unchecked_by_ruff = unchecked_by_ruff(facts, rules)
        self._facts = facts
        self._validated = {dataset.dag_id for dataset in facts.datasets}
        self._under_contract = {dataset.dag_id for dataset in facts.datasets if dataset.contract}
        # A crash that names no file concerns them all.
        self._crashed = {(each.check, at and at.path): each.rule for each in crashes for at in each.via or [None]}
        self._proofs: dict[str, dict[str, Proof]] = defaultdict(dict)
        for proof in facts.proofs:
            self._proofs[proof.path][proof.dag_id] = proof

    def why_not_verified(self, path: str, check: str, dag_id: str | None = None) -> str | None:
        """Return the reasons, one to a line, or None if the run saw all that the check needs of a file or one DAG."""
        return self._gap(path, check, dag_id) or (self.unchecked_by_ruff.get(path) if check == "practices" else None)

    def _gap(self, path: str, check: str, dag_id: str | None) -> str | None:
        file = self._facts.files.get(path)
        if crashed := self._crashed.get((check, path)) or self._crashed.get((check, None)):
            return f"The rule {crashed} crashed."
        if file is None:
            return "The file was not read."
        if check == "variables" and (unread := self._unread_tasks(path)):
            return f"The code of {some(unread, 2)} is too long to follow to its end."
        if self._facts.installed_airflow is None:
            stopped = self._facts.source[path].stopped if path in self._facts.source else None
            return f"The source was read only as far as {stopped}." if stopped else _gap_in_source(file, check)
        if not file.observed:
            return "Airflow did not load the file."
        if any(failure.dag_id is None for failure in file.failures) or (file.failures and not file.dags):
            return "The file does not load."
        if not file.dags:
            return "A cluster policy skips its DAGs." if file.left_out else "The file yields no DAG."
        broken = {str(failure.dag_id) for failure in file.failures if dag_id in (None, failure.dag_id)}
        if check == "load" and broken:
            return f"{listed(sorted(broken))} {'do' if len(broken) > 1 else 'does'} not load."
        if CHECKS[check].needs_tasks:
            ids = [dag_id] if dag_id else [dag.dag_id for dag in file.dags]
            gaps = {each: gap for each in ids if (gap := self._gap_in_run(path, each, check))}
            return _joined(gaps, named=len(ids) > 1)
        return None

    def dag_results(self, path: str, checks: Collection[str]) -> list[DagResult]:
        results = []
        for dag in self._facts.files[path].dags:
            proof = self._proofs[path].get(dag.dag_id)
            gaps = {check: gap for check in checks if (gap := self.why_not_verified(path, check, dag.dag_id))}
            no_data = self._why_no_data(proof) if proof and "data" in checks and "data" not in gaps else None
            results.append(
                DagResult(
                    dag.dag_id,
                    path,
                    proof.verdict if proof else "not-verified",
                    proof.reason if proof else self._not_run(),
                    stubbed=proof.stubbed if proof else [],
                    skipped=proof.skipped if proof else [],
                    evidence=_grounds(proof.evidence) if proof else Grounds(),
                    unverified=gaps,
                    nothing_to_check={"data": no_data} if no_data else {},
                    tasks=list(dict.fromkeys(task.task_id for task in dag.tasks)),
                    edges=list(dict.fromkeys((edge.upstream, edge.downstream) for edge in dag.edges)),
                )
            )
        return results

    def _why_no_data(self, proof: Proof) -> str | None:
        if not proof.outputs:
            return "It wrote no JSON, and nothing that a data contract covers."
        if proof.dag_id not in self._under_contract:
            return "No data contract covers what it wrote. Of its JSON only the syntax was checked."
        return None

    def _unread_tasks(self, path: str) -> list[str]:
        """Only the source shows how a task uses Variables."""
        tasks = self._facts.source[path].tasks if path in self._facts.source else []
        return list(dict.fromkeys(task.task_id or "a callback" for task in tasks if task.too_long))

    def _not_run(self) -> str:
        return "Its tasks did not run." if self._facts.installed_airflow else NEEDS_A_RUN

    def _gap_in_run(self, path: str, dag_id: str, check: str) -> str | None:
        proof = self._proofs[path].get(dag_id)
        if proof is None:
            return self._not_run()
        if any(failure.dag_id == dag_id for failure in self._facts.files[path].failures):
            return f"{dag_id} does not load."
        unfinished = proof.reason or "Its run did not finish."
        if check == "rerun" and proof.verdict == "not-idempotent" and proof.evidence.first:
            return why_unsettled(dag_id, proof.evidence)  # It shows once the faults are baselined or ignored.
        if check == "rerun":
            return unfinished if proof.verdict == "not-verified" else None
        if proof.evidence.made_up and proof.verdict != "not-verified":
            unfinished = f"No contract is held to made-up rows. Seed {some(proof.evidence.made_up)}."
        if check == "run" and (proof.completed or proof.verdict == "idempotent"):
            return _never_worked(proof.evidence)
        if not proof.completed:
            return unfinished
        if check == "data" and proof.outputs and dag_id not in self._validated:
            return f"No data contract covers {proof.outputs[0].path}. Add one under [[tool.dagqa.data]]."
        return None


def _never_worked(evidence: Evidence) -> str | None:
    """Name a task that only another date or other Params reach, if it failed there."""
    runs = [*filter(None, [evidence.first]), *evidence.others]
    worked = {task_id for run in runs for task_id in run.succeeded}
    failures = (
        f"In the run for {run.label}, {task} {task.obstacle.what if task.obstacle else f'failed: {task.error}'}"
        for run in runs
        for task in run.tasks
        if task.state == "failed" and task.task_id not in worked
    )
    return next(failures, None)


def _grounds(evidence: Evidence) -> Grounds:
    tasks = evidence.first.tasks if evidence.first and evidence.repeated else []
    written = dict.fromkeys(access.item for task in tasks for access in task.writes)
    databases = {item.whole for item in written if item.table}
    left_out = [each.item for each in evidence.exclusions]
    compared = (item for item in written if item not in databases and not any(each.is_in(item) for each in left_out))
    return Grounds(
        [str(item) for item in islice(compared, _MOST_LISTED)],
        {str(each.item): each.reason for each in evidence.exclusions[:_MOST_LISTED]},
        [f"{each.task_id} ({each.trace[-1]})" if each.trace else each.task_id for each in evidence.idle_writes],
        evidence.made_up,
    )


def _gap_in_source(file: FileFacts, check: str) -> str | None:
    if file.failures and check != "load":
        return "The file does not load."
    can_tell = {"yes": True, "no": False, "if-graph-is-known": all(dag.complete for dag in file.dags)}
    return None if file.dags and can_tell[CHECKS[check].by_source] else NEEDS_A_RUN


def _joined(gaps: dict[str, str], named: bool) -> str | None:
    """A line for each reason, with the DAGs that it holds for if the file has several."""
    dags = defaultdict(list)
    for dag_id, reason in gaps.items():
        dags[one_line(reason)].append(dag_id)
    return "\n".join(f"{some(ids)}: {reason}" if named else reason for reason, ids in dags.items()) or None


class Scope:
    """The files and checks that a run reports on."""

    def __init__(
        self, facts: Facts, coverage: Coverage, files: frozenset[str] | None, items: Collection[Item] | None
    ) -> None:
        self.coverage = coverage
        self._facts = facts
        self._items = items
        self._known = {*facts.project.files, *facts.files}
        self.files = self._known if files is None else self._known & files

    def has(self, path: str, check: str) -> bool:
        return path in self.files and (self._items is None or (path, check) in self._items)

    def is_dag_file(self, path: str) -> bool:
        """False for a helper. A file that is meant to build DAGs, and was seen to build none, is one."""
        file = self._facts.files.get(path)
        if file is None or file.dags or file.failures:
            return file is not None
        content = b"" if path in self._users else contents.read(self._facts.project.root / path)
        return contents.builds_dags(content) or b"globals()" in content

    def includes(self, finding: Finding) -> bool:
        """Tell whether a finding is reported: by the DAG files that it names, or else their users, if it has any."""
        paths = finding.paths
        owners = paths & self._known or {user for path in paths for user in self._users.get(path, ())}
        return not owners or any(self.has(path, finding.check) for path in owners)

    def saw_all_of(self, path: str, check: str) -> bool:
        """Whether a finding of this check in this file would have been found."""
        path = file_holding(path)
        if not (self._facts.project.root / path).exists():
            return True
        users = (self._known & {path}) | self._users.get(path, set()) or self._known
        relevant = [user for user in users if user not in self._facts.files or self.is_dag_file(user)]
        if not all(self.has(user, check) for user in relevant):
            return False
        if self._facts.installed_airflow is None:  # It would see again what it saw before.
            return all(user in self._facts.files and not self._facts.files[user].failures for user in relevant)
        needed = (check, "rerun") if CHECKS[check].uses_runs else (check,)
        return not any(self.coverage.why_not_verified(user, each) for user in relevant for each in needed)

    @cached_property
    def _users(self) -> dict[str, set[str]]:
        users = defaultdict(set)
        for path, source in self._facts.source.items():
            for dependency in source.depends_on:
                users[dependency].add(path)
        return users
