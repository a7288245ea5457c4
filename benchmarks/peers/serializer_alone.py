"""Only imports and serializes each DAG file, on every core.

It is run by pytest, has no sandbox and no rule, and leaves without tidying up.
"""

import gc
import multiprocessing
import os
import runpy
import sys
from pathlib import Path


def serialize(file: Path) -> int:
    from airflow.sdk.definitions._internal.contextmanager import DagContext
    from airflow.serialization.serialized_objects import DagSerialization

    DagContext.current_autoregister_module_name = file.stem
    DagContext.autoregistered_dags.clear()
    runpy.run_path(str(file), run_name=file.stem)
    return sum(bool(DagSerialization.to_dict(dag)) for dag, _ in DagContext.autoregistered_dags)


def test_dags_serialize() -> None:
    gc.disable()
    sys.path.append("dags")
    first, *files = sorted(Path("dags").glob("dag_*.py"))
    assert serialize(first)
    with multiprocessing.get_context("fork").Pool() as pool:
        assert all(pool.map(serialize, files))
    os._exit(0)
