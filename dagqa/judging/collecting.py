"""Runs rules and turns their faults into findings."""

import dataclasses
import os
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache, partial
from importlib.util import decode_source
from pathlib import Path

from msgspec.structs import replace

from dagqa.facts import Facts
from dagqa.facts.runs import NO_SANDBOX
from dagqa.findings import CHECKS, Fault, Finding, Place, file_holding
from dagqa.judging.ignores import Ignores
from dagqa.phrases import some
from dagqa.project import Project
from dagqa.rules import Rule
from dagqa.source.files import read_bytes

Key = tuple[str, Place, str]
_LONGEST_LINE = 2000


class Collector:
    """Collects findings. Faults of one rule with the same line and message become one, with all their callers."""

    def __init__(self, project: Project, under_pytest: bool = False) -> None:
        self._under_pytest = under_pytest
        self._lines_of = cache(partial(_read_lines, project.root))
        # `dagqa data` has no code, and what a data file holds is never an ignore comment.
        self.ignores = Ignores(self._lines_of if project.files else lambda _: [], project.settings.per_file_ignores)
        self._found: dict[Key, Finding] = {}
        self._via: dict[Key, set[Place]] = {}
        self._dags: dict[Key, dict[str | None, None]] = defaultdict(dict)
        self._ignored: dict[Key, Finding] = {}
        self._explained: dict[str, set[object]] = defaultdict(set)
        """The tasks and lines for which each rule and each check has an error."""
        self.crashes: list[Finding] = []

    def run(self, rules: Iterable[Rule], facts: Facts) -> None:
        for rule in sorted(rules, key=lambda rule: bool(rule.unless)):
            error = _try(rule, facts, partial(self._add_unless_explained, rule, facts))
            if error:
                self._contain(rule, error, facts)

    def _contain(self, rule: Rule, error: BaseException, facts: Facts) -> None:
        """Find the files that make a rule crash, and run it again without them."""
        culprits = [path for path in facts.files if _try(rule, _only(facts, [path]), id)]
        rest = _only(facts, facts.files.keys() - {*culprits})
        is_contained = bool(rest.files) and not _try(rule, rest, partial(self._add_unless_explained, rule, rest))
        self.crashes.append(_crash(rule, error, facts, culprits if is_contained else []))

    def _add_unless_explained(self, rule: Rule, facts: Facts, fault: Fault) -> None:
        if not any(_subjects(fault) & self._explained[name] for name in rule.unless):
            self.add(rule, fault, facts)

    @property
    def findings(self) -> list[Finding]:
        return [
            replace(
                finding,
                via=tuple(sorted(self._via[key] - {key[1]})),
                dags=() if None in self._dags[key] else tuple(filter(None, self._dags[key])),
            )
            for key, finding in self._found.items()
        ]

    @property
    def ignored(self) -> list[Finding]:
        return [finding for key, finding in self._ignored.items() if key not in self._found]

    def add(self, rule: Rule, fault: Fault, facts: Facts) -> None:
        trace = fault.trace
        place = trace[-1]
        key = (rule.name, place, fault.message)
        # A DAG file's own earlier frames tell the reader nothing new.
        via = (*fault.related, *(trace[:1] if trace[0].path != place.path else ()))
        is_data = rule.check == "data" and not place.path.endswith((".py", ".toml"))
        finding = Finding(
            check=rule.check,
            rule=rule.name,
            severity=fault.severity or rule.severity,
            message=fault.message,
            fix=fault.fix,
            path=place.path,
            line=max(place.line, 1),
            via=via,
            dag_id=fault.dag_id,
            task_id=fault.task_id,
            tasks=fault.tasks,
            code="" if is_data else self._code_at(place),
            detail=fault.detail,
            suspected=fault.suspected,
            state=fault.state,
            order=fault.order,
            again=_again(rule, fault, facts, self._under_pytest),
            debug=_debug(rule, fault, facts),
        )
        if finding.severity == "error" and not fault.suspected:
            for name in (rule.name,) if rule.unless else (rule.name, rule.check):
                self._explained[name] |= _subjects(fault)
        if self.ignores.cover(rule, fault):
            self._ignored[key] = finding
            return
        self._via.setdefault(key, set()).update(via)
        self._dags[key].update(dict.fromkeys((fault.dag_id, *fault.dags)))
        first = self._found.setdefault(key, finding)
        # An error outranks a warning, and what a run showed outranks a suspicion.
        if (first.severity, first.suspected) > (finding.severity, finding.suspected):
            self._found[key] = finding

    def _code_at(self, place: Place) -> str:
        lines = self._lines_of(place.path)
        return lines[place.line - 1].rstrip()[:_LONGEST_LINE] if 0 < place.line <= len(lines) else ""


def _try(rule: Rule, facts: Facts, take: Callable[[Fault], object]) -> BaseException | None:
    """Run a rule, and return what it raised."""
    try:
        for fault in rule.find(facts):
            take(fault)
    except (Exception, SystemExit) as error:
        return error
    return None


def _only(facts: Facts, paths: Collection[str]) -> Facts:
    proofs = [proof for proof in facts.proofs if proof.path in paths]
    dag_ids = {None, *(proof.dag_id for proof in proofs)}
    return dataclasses.replace(
        facts,
        files={path: facts.files[path] for path in sorted(paths)},
        source={path: facts.source[path] for path in sorted(paths) if path in facts.source},
        proofs=proofs,
        datasets=[dataset for dataset in facts.datasets if dataset.dag_id in dag_ids],
    )


def _subjects(fault: Fault) -> set[object]:
    return {fault.trace[-1], *([(fault.dag_id, fault.task_id)] if fault.task_id else [])}


def _read_lines(root: Path, path: str) -> list[str]:
    try:
        return decode_source(read_bytes(str(root / path)) or b"").split("\n")
    except (SyntaxError, ValueError):  # It is no text file.
        return []


def _again(rule: Rule, fault: Fault, facts: Facts, under_pytest: bool) -> str | None:
    """The command that reproduces what a run showed."""
    paths = (file_holding(place.path) for place in (*fault.trace, *fault.related))
    files = [path for path in paths if path in facts.project.files]
    if not CHECKS[rule.check].shows_again or fault.suspected or not facts.proofs or not files:
        return None
    root, here = facts.project.root, Path.cwd()
    path = os.path.relpath(root / files[0]) if root.is_relative_to(here) or here.is_relative_to(root) else files[0]
    path = f"./{path}" if path.startswith("-") else path
    program, prefix = (["pytest", "--dagqa"], "--dagqa-") if under_pytest else (["dagqa", "check"], "--")
    options = (prefix + word[2:] if word.startswith("--") else word for word in ("--select", rule.check, *fault.replay))
    return shlex.join([*program, path, *options])


def _debug(rule: Rule, fault: Fault, facts: Facts) -> str | None:
    if rule.check != "run" or not fault.dag_id or facts.installed_airflow is None:
        return None
    proof = next((proof for proof in facts.proofs if proof.dag_id == fault.dag_id), None)
    if proof and proof.reason == NO_SANDBOX:
        return None
    made_up = ["--made-up-input"] if proof and proof.evidence.made_up else []
    root = facts.project.root
    project = () if Path.cwd().is_relative_to(root) else ("--project", os.path.relpath(root))
    return shlex.join(["dagqa", "run", fault.dag_id, *fault.run_options, *made_up, *project])


def _crash(rule: Rule, error: BaseException, facts: Facts, culprits: list[str]) -> Finding:
    """Without `culprits`, the rule's findings are missing for every file."""
    import traceback

    project = facts.project
    frames = traceback.extract_tb(error.__traceback__)[1:]
    code = rule.find.__code__
    home = Path(code.co_filename)
    if not rule.find.__module__.startswith("dagqa.") and home.is_relative_to(project.root):
        lines = [frame.lineno for frame in frames if frame.filename == code.co_filename and frame.lineno]
        place = Place(project.name_of(home), lines[-1] if lines else code.co_firstlineno)
    else:
        place = Place(next(iter(culprits), None) or project.settings_file or next(iter(project.files), "."), 1)
    on = f" on {some(culprits)}" if culprits else ""
    return Finding(
        check=rule.check,
        rule=rule.name,
        severity="error",
        via=tuple(Place(path, 1) for path in culprits),
        message=f"The rule {rule.name} crashed{on}, so its findings are missing: {type(error).__name__}: {error}",
        fix=f"mend the rule or report this to its author. `--ignore {rule.name}` runs the others meanwhile.",
        path=place.path,
        line=place.line,
        detail=tuple(f"{Path(frame.filename).name}:{frame.lineno} in {frame.name}" for frame in frames[-4:]),
    )
