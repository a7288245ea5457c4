"""The `top-level` check: reports work that is done while a file is parsed, and DAGs that differ between parses."""

from collections.abc import Iterator

from dagqa.checks.shared.effects import effect_faults
from dagqa.checks.shared.tasks import varying_arguments
from dagqa.facts import Facts
from dagqa.facts.parsing import DagFacts
from dagqa.findings import Fault
from dagqa.rules import rule

_EACH_PARSE = "each time Airflow parses the file"
# The catchup check says more about the dates, and `default_args` is looked at key by key.
_LEFT_OUT = ("start_date", "end_date", "default_args")
_WITH = {"clock": "with the time of parsing", "random": "from one parse to the next"}
_SET_ORDER = "The DAG follows the order of a set, which differs in each process.", "sort the set, or use a list."
_FIXES = {
    "clock": "take the date from the run, with a template such as {{ ds }} or inside the task.",
    "random": "use a fixed value or the run's own, such as {{ run_id }}, or make the value inside the task.",
}


@rule("top-level")
def network_at_parse_time(facts: Facts) -> Iterator[Fault]:
    """The network is used while the file is parsed.

    Airflow parses a DAG file every 30 seconds by default, and again before each task. Every parse repeats the call,
    and the DAG disappears or changes shape whenever the service is down.

    Bad:
    ```python
    from urllib.request import urlopen

    from airflow.sdk import DAG, task

    RATES = urlopen("http://127.0.0.1:9/rates").read().decode()

    with DAG("rates"):
        task(lambda: RATES, task_id="store")()
    ```

    Good:
    ```python
    from urllib.request import urlopen

    from airflow.sdk import DAG, task

    with DAG("rates"):

        @task
        def store():
            return urlopen("http://127.0.0.1:9/rates").read().decode()

        store()
    ```
    """
    return effect_faults(
        facts,
        "network",
        lambda subjects, _: f"This uses the network ({subjects}) {_EACH_PARSE}.",
        "make the call inside a task. If its answer decides which tasks exist, map over it with `.expand()`.",
    )


@rule("top-level")
def database_at_parse_time(facts: Facts) -> Iterator[Fault]:
    """A database is opened while the file is parsed.

    The query runs on every parse, whether or not the DAG is due, and a slow database stalls the DAG processor.

    Bad:
    ```python
    import sqlite3

    from airflow.sdk import DAG, task

    SHOPS = sqlite3.connect("shops.db").execute("SELECT 'north'").fetchall()

    with DAG("shops"):
        task(lambda: SHOPS, task_id="list_shops")()
    ```

    Good:
    ```python
    import sqlite3

    from airflow.sdk import DAG, task

    with DAG("shops"):

        @task
        def list_shops():
            return sqlite3.connect("shops.db").execute("SELECT 'north'").fetchall()

        list_shops()
    ```
    """
    return effect_faults(
        facts,
        "database",
        lambda subjects, _: f"This opens a database ({subjects}) {_EACH_PARSE}.",
        "run the query inside a task. If its rows decide which tasks exist, map over them with `.expand()`.",
    )


@rule("top-level")
def connection_at_parse_time(facts: Facts) -> Iterator[Fault]:
    """A Connection is looked up while the file is parsed.

    Each lookup asks the secrets backend or the metadata database, on every parse. An operator's `__init__` runs at
    parse time too.

    Bad:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG, BaseHook

    with DAG("report"):
        BashOperator(task_id="show", bash_command=f"echo {BaseHook.get_connection('shop').host}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("report"):
        BashOperator(task_id="show", bash_command="echo {{ conn.shop.host }}")
    ```
    """
    return effect_faults(
        facts,
        "connection",
        lambda subjects, _: f"This looks up a Connection ({subjects}) {_EACH_PARSE}.",
        "keep only its id here. Look it up in the task or in `execute`, or use a template: {{ conn.ID.host }}.",
    )


@rule("top-level")
def subprocess_at_parse_time(facts: Facts) -> Iterator[Fault]:
    """A process is started while the file is parsed.

    It starts on every parse, on the DAG processor and on each worker, and the parse waits for it.

    Bad:
    ```python
    import subprocess

    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    SYSTEM = subprocess.check_output(["uname"], text=True)

    with DAG("labels"):
        BashOperator(task_id="show", bash_command=f"echo {SYSTEM}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("labels"):
        BashOperator(task_id="show", bash_command="uname")
    ```
    """
    return effect_faults(
        facts,
        "subprocess",
        lambda subjects, _: f"This starts a process ({subjects}) {_EACH_PARSE}.",
        "run it inside a task, or run it when you deploy and read the result from a file.",
    )


@rule("top-level")
def sleep_at_parse_time(facts: Facts) -> Iterator[Fault]:
    """The file sleeps while it is parsed.

    A sleep between two lines that make tasks delays every parse, and not the tasks.

    Bad:
    ```python
    import time

    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("index"):
        build = BashOperator(task_id="build", bash_command="echo build")
        time.sleep(1)
        build >> BashOperator(task_id="swap", bash_command="echo swap")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("index"):
        build = BashOperator(task_id="build", bash_command="echo build")
        build >> BashOperator(task_id="swap", bash_command="sleep 0.1 && echo swap")
    ```
    """
    return effect_faults(
        facts,
        "sleep",
        lambda _, first: f"This sleeps{f' for {first.seconds:g} s' if first.seconds else ''} {_EACH_PARSE}.",
        "wait inside a task, or put a sensor between the tasks.",
    )


@rule("top-level")
def file_write_at_parse_time(facts: Facts) -> Iterator[Fault]:
    """A file is changed while the DAG file is parsed.

    The change is made on every parse and on every machine that parses, not when the DAG runs. Making a folder is a
    warning.

    Bad:
    ```python
    from pathlib import Path

    from airflow.sdk import DAG, task

    Path("digest.txt").write_text("Weekly digest")

    with DAG("digest"):
        task(lambda: None, task_id="send")()
    ```

    Good:
    ```python
    from pathlib import Path

    from airflow.sdk import DAG, task

    with DAG("digest"):

        @task
        def write():
            Path("digest.txt").write_text("Weekly digest")

        write()
    ```
    """
    return effect_faults(
        facts,
        "file-write",
        lambda subjects, first: (
            f"This {'makes a folder' if first.minor else 'changes a file'} ({subjects}) {_EACH_PARSE}."
        ),
        "do it inside a task. Give an operator the function itself: `python_callable=f`, not `f()`.",
    )


@rule("top-level", "warning")
def heavy_import(facts: Facts) -> Iterator[Fault]:
    """A large library is imported at the top of the file.

    Airflow parses each file in a fresh process, so the import is paid on every parse and before every task. A library
    counts as large when it loads 2.5 MB of code or more beyond what Airflow and the file's operators load anyway.

    Bad:
    ```python
    import pandas as pd
    from airflow.sdk import DAG, task

    with DAG("baskets"):

        @task
        def average():
            return float(pd.Series([3, 5]).mean())

        average()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, task

    with DAG("baskets"):

        @task
        def average():
            import pandas as pd

            return float(pd.Series([3, 5]).mean())

        average()
    ```
    """
    return effect_faults(
        facts,
        "heavy-import",
        lambda subjects, _: f"This loads a large library ({subjects}) each time Airflow parses the file.",
        "import it inside the task that uses it, and under `if TYPE_CHECKING:` for annotations.",
    )


@rule("top-level", "warning")
def computation_at_parse_time(facts: Facts) -> Iterator[Fault]:
    """The file computes for half a second or more while it is parsed.

    The work is repeated on every parse and before every task. Only processor time counts, and neither imports nor the
    making of tasks, so a busy machine does not set the rule off.

    Bad:
    ```python
    from airflow.sdk import DAG, task

    TOTAL = sum(number * number % 7 for number in range(30_000_000))

    with DAG("totals"):
        task(lambda: TOTAL, task_id="store")()
    ```

    Good:
    ```python
    from airflow.sdk import DAG, task

    with DAG("totals"):

        @task
        def store():
            return sum(number * number % 7 for number in range(1000))

        store()
    ```
    """
    return effect_faults(
        facts,
        "computation",
        lambda *_: "This keeps the processor busy each time Airflow parses the file.",
        "compute it inside a task, or compute it when you deploy and read the result from a file.",
    )


@rule("top-level", "warning")
def dag_changes_between_parses(facts: Facts) -> Iterator[Fault]:
    """A part of the DAG comes from the clock, from chance or from the order of a set.

    Every parse then gives another DAG: Airflow stores it again each time, each task sees its own value, and a rerun
    uses today's date for an old run. dagqa finds this by parsing a second time with the clock moved on.
    It is an error when ids, tasks or edges change, since runs in progress then lose their tasks.

    Bad:
    ```python
    from datetime import date

    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("export"):
        BashOperator(task_id="export", bash_command=f"echo {date.today()}")
    ```

    Good:
    ```python
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("export"):
        BashOperator(task_id="export", bash_command="echo {{ ds }}")
    ```
    """
    for file in facts.files.values():
        if (change := file.reshaping) and change.varies == "set-order":
            yield Fault(change.trace, *_SET_ORDER)
        elif change:
            message = f"Which DAGs, tasks or edges exist changes {_WITH[change.varies]}."
            fix = "always make the same tasks, and let the run choose: branch or map."
            yield Fault(change.trace, message, fix, severity="error")
        for dag in file.dags:
            yield from _varying_argument_faults(facts, dag)


def _varying_argument_faults(facts: Facts, dag: DagFacts) -> Iterator[Fault]:
    for each in varying_arguments(facts, dag, lambda name: name not in _LEFT_OUT):
        varies = each.argument.varies or "random"
        drawn_elsewhere = varies == "random" and not each.argument.origin
        yield Fault(
            each.caused_at,
            f"This makes `{each.name}` change {_WITH[varies]}.",
            _FIXES[varies],
            related=(facts.files[dag.path].chance if drawn_elsewhere else each.passed_at)[-1:],
            dag_id=dag.dag_id,
            task_id=each.task_id,
            severity="error" if each.name in ("dag_id", "task_id") else "warning",
        )
