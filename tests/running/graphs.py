"""Generates the source of DAGs that mix trigger rules, outcomes, branching, mapping, and setups with teardowns."""

from hypothesis import strategies as st

RULES = [
    "all_failed",
    "all_done",
    "all_skipped",
    "one_success",
    "one_failed",
    "one_done",
    "none_failed",
    "none_skipped",
    "none_failed_min_one_success",
]
NEWER_RULES = ["all_done_min_one_success"]

HEADER = """
from datetime import datetime, timedelta

from airflow.exceptions import AirflowSkipException

try:
    from airflow.sdk import DAG, task, task_group
except ImportError:
    from airflow import DAG
    from airflow.decorators import task, task_group


def act(outcome, ti=None):
    if outcome == "skip":
        raise AirflowSkipException
    if outcome == "fail" or (outcome == "flaky" and ti.try_number == 1):
        raise ValueError(outcome)
    return outcome


def work(name, rule="all_success", **options):
    return task(task_id=name, trigger_rule=rule, **options)(act)


def fixed(decorator, name, value, rule="all_success"):
    return decorator(task_id=name, trigger_rule=rule)(lambda: value)()


def group(name, outcomes, rule, gated):
    @task_group(group_id=name)
    def body(outcome):
        first = work("first")(outcome)
        if gated:
            task.short_circuit(task_id="gate")(lambda outcome: outcome == "ok")(outcome) >> first
        first >> work("second", rule)("ok")

    return body.expand(outcome=outcomes)


with DAG(DAG_ID, schedule="@daily", start_date=datetime(2025, 1, 1), catchup=False):
"""

outcomes = st.sampled_from(["ok", "ok", "fail", "skip"])


@st.composite
def graphs(draw, known_rules):
    rules = st.just("all_success") | st.sampled_from(known_rules)
    lines, setups = [], []
    count = draw(st.integers(4, 9))
    upstream = [draw(st.sets(st.integers(0, node - 1), max_size=3)) if node else set() for node in range(count)]
    kinds = ["plain"] * 4 + ["flaky", "branch", "gate", "mapped", "mapped over", "group", "setup", "teardown"]
    for node in range(count):
        name, rule, kind = f"t{node}", draw(rules), draw(st.sampled_from(kinds))
        each = draw(st.lists(outcomes, max_size=3))
        if kind == "flaky":
            made = f"work({name!r}, {rule!r}, retries=1, retry_delay=timedelta(0))('flaky')"
        elif kind == "branch":
            below = [f"t{other}" for other in range(count) if node in upstream[other]]
            made = f"fixed(task.branch, {name!r}, {[other for other in below if draw(st.booleans())]}, {rule!r})"
        elif kind == "gate":
            made = f"fixed(task.short_circuit, {name!r}, {draw(st.booleans())}, {rule!r})"
        elif kind == "mapped":
            made = f"work({name!r}, {rule!r}).expand(outcome={each})"
        elif kind in ("mapped over", "group"):
            lines.append(f"{name}_input = fixed(task, '{name}_input', {each})")
            lines += [f"t{other} >> {name}_input" for other in sorted(upstream[node])[:1]]
            made = f"work({name!r}, {rule!r}).expand(outcome={name}_input)"
            if kind == "group":
                over = draw(st.sampled_from([f"{name}_input", each]))
                made = f"group({name!r}, {over}, {rule!r}, {draw(st.booleans())})"
        elif kind == "setup":
            made = f"work({name!r})({draw(outcomes)!r}).as_setup()"
            setups.append(name)
        elif kind == "teardown" and setups:
            made = f"work({name!r})({draw(outcomes)!r}).as_teardown(setups={draw(st.sampled_from(setups))})"
        else:
            made = f"work({name!r}, {rule!r})({draw(outcomes)!r})"
        lines.append(f"{name} = {made}")
        # Airflow allows only all_success just below a setup.
        allowed = [other for other in sorted(upstream[node]) if rule == "all_success" or f"t{other}" not in setups]
        lines += [f"t{other} >> {name}" for other in allowed]
    return HEADER + "".join(f"    {line}\n" for line in lines)
