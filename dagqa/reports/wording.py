"""Phrases that several formats share."""

from collections import Counter, defaultdict

from dagqa.findings import Finding
from dagqa.phrases import count, one_line, printable, some
from dagqa.results import Outcome, Results


def subject(finding: Finding) -> str:
    return " › ".join(name for name in (finding.dag_id, finding.task_id) if name)


def explanation(finding: Finding) -> list[tuple[str, str]]:
    """What follows a finding's place, as pairs of label and text."""
    parts = [("Suspected: " if finding.suspected else "", finding.message)]
    parts += [("  ", line) for line in finding.detail]
    in_detail = {word.strip("().,") for line in finding.detail for word in line.split()}
    if via := [str(place) for place in finding.via if str(place) not in in_detail]:
        parts.append(("Via: ", some(via)))
    parts.append(("Fix: ", finding.fix))
    if finding.again:
        parts.append(("Again: ", finding.again))
    if finding.debug:
        parts.append(("Debug: ", finding.debug))
    return parts


def plain_explanation(finding: Finding) -> str:
    lines = [label + text for label, text in explanation(finding)]
    return printable("\n".join([subject(finding), *lines] if subject(finding) else lines))


def headline(results: Results) -> str:
    """The `Passed` or `Failed` line."""
    if results.passed and not (results.files or results.data or results.findings):
        return "Passed: nothing was checked."
    severities = Counter(finding.severity for finding in results.findings)
    counts = [count(severities[name], name) for name in ("error", "warning") if severities[name]] or ["no findings"]
    counts += [f"{results.known:,} known from the baseline"] if results.known else []
    counts += [f"{results.ignored:,} ignored"] if results.ignored else []
    if results.mode == "data":
        checked = _files_and_tables(results)
    else:
        checked = f"{count(len(results.dags), 'DAG')} in {count(len(results.files), 'file')}"
    source_only = ", source only" if results.mode == "lint" else ""
    return f"{'Passed' if results.passed else 'Failed'}: {', '.join(counts)} ({checked}{source_only})."


def _files_and_tables(results: Results) -> str:
    kinds = Counter("table" if dataset.format == "table" else "file" for dataset in results.data)
    return " and ".join(count(number, noun) for noun, number in sorted(kinds.items())) or "0 files"


def totals(results: Results) -> list[str]:
    """A line each for the reruns, the data and the baseline, where there is something to say."""
    lines = []
    rerun = {file.path for file in results.files if "rerun" in file.checks and results.mode == "check"}
    if verdicts := Counter(dag.rerun for dag in results.dags if dag.path in rerun):
        counts = (f"{number:,} {name.replace('-', ' ')}" for name, number in sorted(verdicts.items()))
        lines.append(f"Rerun: {', '.join(counts)}.")
    for label, field in (("Stubbed", "stubbed"), ("Not taken by the run", "skipped")):
        judged = (dag for dag in results.dags if dag.path in rerun and dag.rerun != "not-verified")
        if tasks := [one_line(f"{dag.dag_id} › {task}") for dag in judged for task in getattr(dag, field)]:
            lines.append(f"{label}: {some(tasks)}.")
    of_rerun = [dag for dag in results.dags if dag.path in rerun]
    left_out = (
        f"{name} ({reason})"
        for dag in of_rerun
        for name, reason in dag.evidence.left_out.items()
        if reason != "temporary"
    )
    if names := list(dict.fromkeys(map(one_line, left_out))):
        lines.append(f"Not compared: {some(names)}.")
    if names := list(dict.fromkeys(one_line(name) for dag in of_rerun for name in dag.evidence.made_up)):
        lines.append(f"Made-up rows: {some(names)}.")
    reported = {dag_id for finding in results.findings if finding.check == "rerun" for dag_id in finding.dag_ids}
    if names := [
        one_line(dag.dag_id) for dag in of_rerun if dag.rerun == "not-idempotent" and dag.dag_id not in reported
    ]:
        lines.append(f"Not idempotent, but baselined or ignored: {some(names)}.")
    if results.data:
        records = sum(dataset.records for dataset in results.data)
        lines.append(f"Data: {count(records, 'record')} in {_files_and_tables(results)}.")
        if titled := [one_line(dataset.path) for dataset in results.data if dataset.title]:
            lines.append(f"What stands above the header was taken for a title in {some(titled)}.")
    if results.mended:
        names = [f"{one_line(entry.path)} ({entry.rule})" for entry in results.mended]
        lines.append(f"Mended since the baseline: {some(names)}. `dagqa baseline --prune` takes them out of it.")
    return lines


def skip_message(outcome: Outcome) -> str:
    return one_line(f"not verified: {outcome.reason}".replace("\n", " "))


def unverified(results: Results) -> dict[str, list[str]]:
    """The files with checks that proved nothing, by reason. Under lint the headline says so for all of them."""
    reasons: dict[str, list[str]] = {}
    of_dags: dict[str, dict[str, str]] = defaultdict(dict)
    for dag in results.dags:
        if dag.rerun == "not-verified" and dag.reason:
            of_dags[dag.path][dag.dag_id] = one_line(dag.reason)
    # That finding says why.
    crashed = {dag_id for finding in results.findings if finding.rule == "task-fails" for dag_id in finding.dag_ids}
    for file in results.files if results.mode == "check" else ():
        statuses = {check: outcome.status for check, outcome in file.checks.items()}
        # A file that does not load has its finding to explain why the rest could not be checked.
        if statuses.get("load") in ("failed", "not-verified") and "failed" in statuses.values():
            continue
        skipped = (outcome for outcome in file.checks.values() if outcome.status == "not-verified")
        gaps = [line for outcome in skipped for line in (outcome.reason or "").split("\n")]
        if statuses.get("rerun") == "failed":  # By one DAG. Another may still be unverified.
            own = of_dags[file.path]
            gaps += [f"{dag_id}: {why}" for dag_id, why in own.items() if not any(why in gap for gap in gaps)]
        explained = [why for dag_id, why in of_dags[file.path].items() if dag_id in crashed]
        for gap in (gap for gap in dict.fromkeys(gaps) if not any(gap.endswith(why) for why in explained)):
            reasons.setdefault(gap, []).append(file.path)
    return reasons
