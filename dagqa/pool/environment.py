"""The environment in which Airflow is imported: the user's, less all that points at their own installation."""

import getpass
import os
from pathlib import Path

from dagqa.project import Project, is_safe_airflow_setting
from dagqa.worker.clock import preload_environment


def worker_environment(project: Project, scratch: Path) -> dict[str, str]:
    # Airflow reads some settings while it is imported, so those that every deployment shares are given now.
    first, *others = (deployment.env.items() for deployment in project.deployments)
    shared = {key: value for key, value in set(first).intersection(*others) if key.startswith("AIRFLOW__")}
    home = scratch / "airflow"
    return {
        **{key: value for key, value in (shared | os.environ).items() if is_safe_airflow_setting(key)},
        **preload_environment(),
        **_user_name(),
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home}/airflow.db",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__FERNET_KEY": "",
        "PYTHONHASHSEED": "0",  # The order of sets must not change a verdict from one run to the next.
    }


def _user_name() -> dict[str, str]:
    """Airflow 2 runs no task for a user without a name, as under `docker run --user 1000`."""
    try:
        getpass.getuser()
    except (KeyError, OSError):
        return {"USER": "airflow"}
    return {}
