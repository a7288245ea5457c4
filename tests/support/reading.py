"""Short DAG files for tests of the source reader."""

from textwrap import dedent, indent

from dagqa.discovery import discover
from dagqa.source import Reader
from tests.support.projects import write_project

HEADER = (
    "import os, random, time, uuid, requests; from datetime import date, datetime, timedelta; "
    "from pathlib import Path; "
    "from airflow.sdk import DAG, Asset, BaseOperator, Label, TaskGroup, Variable, chain, cross_downstream, dag, task, "
    "task_group; from airflow.providers.standard.operators.empty import EmptyOperator as E; "
    "from airflow.providers.standard.operators.bash import BashOperator; "
    "from airflow.providers.standard.operators.python import PythonOperator\n"
)


def module(text):
    """The usual imports take line 1, so the text starts on line 2."""
    return HEADER + dedent(text).strip("\n") + "\n"


def in_dag(text, dag_id="a"):
    """The text starts on line 3."""
    opening = f"with DAG({dag_id!r}, schedule='@daily', start_date=datetime(2025, 1, 1), catchup=False) as the_dag:\n"
    return module(opening + indent(dedent(text).strip("\n"), "    "))


def in_task(text, dag_id="a"):
    """The text starts on line 5."""
    return in_dag("@task\ndef work(ds=None):\n" + indent(dedent(text).strip("\n"), "    ") + "\nwork()", dag_id)


def read(root, text, files=None):
    """The FileFacts and SourceFacts of `dags/a.py`."""
    return Reader(discover(write_project(root, {"dags/a.py": text} | (files or {})))).interpret("dags/a.py")


def edges(dag, certain=True):
    return {f"{edge.upstream}>{edge.downstream}" for edge in dag.edges if edge.certain == certain}
