"""Points dbt's profiles of type `postgres` at the stand-in, when a task starts dbt as a program."""

import json
import os
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

_POSTGRES_PROFILE = re.compile(r"""\btype["']?\s*:\s*["']?postgres\b""")
_DEEPEST = 5

# Python runs this as it starts. dbt may be in an environment without dagqa, and no setting outranks --profiles-dir.
_SITECUSTOMIZE = """
import json, os, sys

if any(os.path.basename(word).partition(".")[0] == "dbt" for word in getattr(sys, "orig_argv", sys.argv)[1:3]):
    from dbt.config import profile

    def read_profile(*arguments, read=profile.read_profile, **options):
        profiles, served = read(*arguments, **options), json.loads(os.environ["DAGQA_POSTGRES"])
        databases = served.pop("databases")
        for outputs in (each.get("outputs", {}) for each in profiles.values() if isinstance(each, dict)):
            for name, output in outputs.items():
                own = output.get("dbname") or output.get("database")
                if output.get("type") == "postgres" and (own in databases or len(databases) == 1):
                    kept = {key: output[key] for key in ("type", "schema", "threads", "search_path") if key in output}
                    outputs[name] = dict(kept, **served, dbname=own if own in databases else databases[0])
        return profiles

    profile.read_profile = read_profile
"""


@cache
def has_postgres_profile(root: Path) -> bool:
    for folder, below, names in os.walk(root):
        is_last = "pyvenv.cfg" in names or len(Path(folder).relative_to(root).parts) >= _DEEPEST
        below[:] = [name for name in below if not is_last and name != ".git"]
        if "profiles.yml" in names and _POSTGRES_PROFILE.search(
            Path(folder, "profiles.yml").read_text(errors="replace")
        ):
            return True
    return False


def environment(given: Mapping[Any, Any] | None, folder: Path, served: Mapping[str, Any]) -> dict[Any, Any]:
    """Return a program's environment. `served` is the fields of a profile, and the `databases` that it may use."""
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    found = dict(os.environ if given is None else given)
    paths = os.pathsep.join(filter(None, [str(folder), found.get("PYTHONPATH")]))
    return found | {"PYTHONPATH": paths, "DAGQA_POSTGRES": json.dumps(served)}
