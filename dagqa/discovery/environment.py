"""The environment variables and Airflow settings that a project's own files give."""

import re
from pathlib import Path

from dagqa.discovery.compose import Compose
from dagqa.discovery.documents import read_dotenv
from dagqa.project import EXECUTORS, is_safe_airflow_setting
from dagqa.source.files import read_text

# Airflow's own sections say where its database, logs and secrets are. Only what shapes a DAG is taken from them.
_OWN_SECTIONS = re.compile(
    r"AIRFLOW__(?:CORE|SCHEDULER|DATABASE|LOGGING|METRICS|TRACES|SECRETS|API\w*|WEBSERVER|CELERY\w*|KUBERNETES\w*|FAB"
    r"|LINEAGE|OPENLINEAGE|SENTRY|WORKERS|TRIGGERER|DAG_PROCESSOR|EXECUTION_API|CLI|DEBUG|COMMON\w*|KERBEROS|EDGE)__"
)
_SHAPES_A_DAG = re.compile(
    r"__(?:CATCHUP_BY_DEFAULT|CREATE_\w+_INTERVALS|DEFAULT_TIMEZONE|MAX_ACTIVE_\w+_PER_DAG|MAX_MAP_LENGTH"
    r"|DAG_DISCOVERY_SAFE_MODE|DAG_IGNORE_FILE_SYNTAX|DAGS_ARE_PAUSED_AT_CREATION|DEFAULT_TASK_\w+|BASE_URL"
    r"|SENSITIVE_VAR_CONN_NAMES|HIDE_SENSITIVE_VAR_CONN_FIELDS|ENABLE_XCOM_PICKLING|ALLOWED_DESERIALIZATION_\w+"
    r"|DAG_RUN_CONF_OVERRIDES_PARAMS)$"
)
_OF_THE_MACHINE = re.compile(r"(?:PATH|HOME|USER|TMPDIR|VIRTUAL_ENV|LD_\w+|PYTHON\w+)$")


def project_env(folders: list[Path], compose: Compose) -> dict[str, str]:
    """Everything that is set, the nearest folder winning, and the environment over airflow.cfg as in Airflow."""
    env: dict[str, str] = {}
    for folder in reversed(folders):
        env |= _read_config(folder / "config" / "airflow.cfg") | _read_config(folder / "airflow.cfg")
    for folder in reversed(folders):
        env |= _read_dockerfile(folder / "dockerfile") | _read_dockerfile(folder / "Dockerfile")
        env |= read_dotenv(folder / ".env")
    return env | compose.env


def portable(env: dict[str, str]) -> dict[str, str]:
    """Without what only makes sense inside the project's own containers."""
    return {
        name: value
        for name, value in env.items()
        if name == EXECUTORS
        or (
            is_safe_airflow_setting(name)
            and not _OF_THE_MACHINE.match(name)
            and (not _OWN_SECTIONS.match(name) or _SHAPES_A_DAG.search(name))
        )
    }


def _read_config(path: Path) -> dict[str, str]:
    if not (text := read_text(path)):
        return {}
    import configparser

    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        return {}
    return {
        f"AIRFLOW__{section}__{key}".upper().replace(".", "_"): value
        for section in parser.sections()
        for key, value in parser[section].items()
        if value
    }


def _read_dockerfile(path: Path) -> dict[str, str]:
    env: dict[str, str] = {}
    for line in re.findall(r"(?mi)^ENV\s+(.*)", read_text(path).replace("\\\n", " ")):
        pairs = re.findall(r"""(\w+)=("[^"]*"|'[^']*'|\S*)""", line) or re.findall(r"^(\w+)\s+(.*\S)", line)
        env |= {name: value.strip("\"'") for name, value in pairs if "$" not in value or name == "PYTHONPATH"}
    return env
