"""Calls, queries, processes, waits and writes made while a file is parsed."""

from collections.abc import Iterator

from dagqa.checks.shared.effects import effect_faults
from dagqa.facts import Facts
from dagqa.findings import Fault
from dagqa.rules import rule

_EACH_PARSE = "each time Airflow parses the file"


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
