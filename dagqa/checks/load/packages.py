"""What to do about a module that cannot be imported."""

import re

_NESTED_PROVIDERS = ("apache", "atlassian", "cncf", "common", "dbt", "ibm", "microsoft")
_PACKAGES = {
    "airflow.kubernetes": "apache-airflow-providers-cncf-kubernetes",
    "bs4": "beautifulsoup4",
    "cosmos": "astronomer-cosmos",
    "cv2": "opencv-python",
    "dagfactory": "dag-factory",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "MySQLdb": "mysqlclient",
    "PIL": "pillow",
    "psycopg2": "psycopg2-binary",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
_STANDARD = "airflow.providers.standard"
_MOVED_IN_3 = {
    r"airflow\.operators\.dummy(_operator)?": f"use EmptyOperator from {_STANDARD}.operators.empty.",
    r"airflow\.operators\.subdag(_operator)?": "use a TaskGroup: Airflow 3 has no SubDAGs.",
    r"airflow\.operators\.dagrun_operator": f"import it from {_STANDARD}.operators.trigger_dagrun.",
    r"airflow\.operators\.(bash|python|branch|latest_only)_operator": rf"import it from {_STANDARD}.operators.\1.",
    r"airflow\.sensors\.(external_task|date_time|time_delta)_sensor": rf"import it from {_STANDARD}.sensors.\1.",
    r"airflow\.utils\.dates.*": "use a fixed date: Airflow 3 has no days_ago.",
}


def remedy(module: str, version: tuple[int, ...] | None) -> str:
    parts = module.split(".")
    on_2 = version is not None and version < (3,)
    if parts[:2] == ["airflow", "sdk"] and on_2:
        return "import from airflow, airflow.decorators and airflow.models: airflow.sdk came with Airflow 3."
    if parts[:2] == ["airflow", "providers"] and len(parts) > 2:
        name = "-".join(parts[2 : 4 if parts[2] in _NESTED_PROVIDERS else 3]).replace("_", "-")
        return f"install apache-airflow-providers-{name}, in a version that has this module."
    if package := _PACKAGES.get(parts[0]) or _PACKAGES.get(".".join(parts[:2])):
        return f"install {package} beside Airflow."
    if parts[0] == "airflow":
        moves = (found.expand(fix) for pattern, fix in _MOVED_IN_3.items() if (found := re.fullmatch(pattern, module)))
        return next(moves, "import it from where this version of Airflow, or its provider, keeps it.")
    return f"install the package that provides {parts[0]}. If it is your own code, add its folder to `python-path`."
