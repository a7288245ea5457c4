"""What the bytes of a Python file say about it, without parsing it."""

import re
from pathlib import Path

from dagqa.source.files import MAX_BYTES

_AIRFLOW_IMPORT = re.compile(rb"\b(?:from|import)\s+(?:airflow|dagfactory|cosmos|gusty)\b")
_BUILDS = re.compile(rb"(?:DAG|DbtDag|create_dags?|generate_dags|load_yaml_dags)\s*\(|@(?:\w+\.)*(?:dag|asset)\b")
_BUILDS_AT_TOP = re.compile(rb"^(?:with\s|\w+\s*=)[^\n]*DAG\(|^@(?:\w+\.)*dag\b", re.MULTILINE)
_TEST_TOOLS = re.compile(rb"^(?:from|import)\s+(?:pytest|unittest|dagqa)\b|\bDagBag\(", re.MULTILINE)
_TOOLING = {"conftest.py", "setup.py", "noxfile.py", "webserver_config.py", "airflow_local_settings.py"}
TEST_FOLDERS = {"test", "tests"}


def read(path: Path | str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        # Listed all the same, so that reading it is reported.
        return b"airflow dag"


def read_zipped(path: str) -> bytes:
    """The modules at the top of an archive, which are the ones that Airflow imports, run together."""
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            members = [name for name in archive.namelist() if name.endswith(".py") and "/" not in name]
            return b"\n".join(archive.open(name).read(MAX_BYTES) for name in members)
    except (OSError, zipfile.BadZipFile, RuntimeError):
        return b""


def builds_dags(content: bytes) -> bool:
    return bool(_AIRFLOW_IMPORT.search(content) and _BUILDS.search(content))


def passes_safe_mode(content: bytes, version: tuple[int, ...] | None) -> bool:
    lowered = content.lower()
    knows_assets = version is None or version[0] >= 3
    return b"airflow" in lowered and (b"dag" in lowered or (knows_assets and b"asset" in lowered))


def is_tooling(relative: str, content: bytes) -> bool:
    """Tests and set-up scripts are not DAG files, but `test_dag.py` is a common name for a real one."""
    *folders, name = relative.split("/")
    named_so = name in _TOOLING or name.startswith("test_") or name.endswith(("_test.py", "_tests.py"))
    if not named_so and TEST_FOLDERS.isdisjoint(folders):
        return False
    return bool(_TEST_TOOLS.search(content)) or not _BUILDS_AT_TOP.search(content)
