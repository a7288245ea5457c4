"""What to do about a module that cannot be imported."""

import re
from collections.abc import Iterable
from pathlib import Path

from dagqa.source.versions import Traits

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


def remedy(module: str, airflow: Traits, import_paths: Iterable[Path]) -> str:
    parts = module.split(".")
    for pattern, instead in airflow.instead.items():
        if found := re.fullmatch(pattern, module):
            return found.expand(instead)
    if parts[:2] == ["airflow", "providers"] and len(parts) > 2:
        name = "-".join(parts[2 : 4 if parts[2] in _NESTED_PROVIDERS else 3]).replace("_", "-")
        return f"install apache-airflow-providers-{name}, in a version that has this module."
    if package := _PACKAGES.get(parts[0]) or _PACKAGES.get(".".join(parts[:2])):
        return f"install {package} beside Airflow."
    if parts[0] == "airflow":
        return "import it from where this version of Airflow, or its provider, keeps it."
    if parts[1:] and any((folder / parts[0] / "__init__.py").is_file() for folder in import_paths):
        return f"mend the name, or add the module: {parts[0]} is the project's own package."
    return f"install the package that provides {parts[0]}. If it is your own code, add its folder to `python-path`."
