import json
import pwd
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.sandbox import machines
from tests.sandbox.machines import Machine, contents, new_site
from tests.support.services import needs_postgres

SAMPLES = Path(__file__).parents[2] / "sample_dags/stand_ins"


# Postgres is started in another way for root, as which the other tests run in CI.
@needs_postgres
@pytest.mark.airflow
@pytest.mark.parametrize("machine", [Machine("namespaces", "ordinary"), Machine("landlock")], ids=str)
def test_the_good_samples_are_verified_and_their_twins_refuted(machine, monkeypatch):
    monkeypatch.setattr(machines, "ORDINARY", pwd.getpwnam("nobody").pw_uid)  # initdb needs a user with a name.
    with new_site() as (site, root):
        (root / "dags/a.py").unlink()
        before = contents(shutil.copytree(SAMPLES, root, dirs_exist_ok=True))
        command = ["check", "--no-cache", "--select", "rerun", "--report", site / "report.json"]
        machine.start(site, {"root": root, "command": command}).communicate()
        report = json.loads((site / "report.json").read_text())
        assert contents(root) == before
    assert {dag["dag_id"]: dag["reason"] or dag["rerun"] for dag in report["dags"]} == {
        **dict.fromkeys(("load_videos", "archive_videos"), "idempotent"),
        **dict.fromkeys(("load_videos_twice", "sum_up_again", "archive_by_clock"), "not-idempotent"),
    }
    assert [(finding["path"], finding["line"], finding["rule"]) for finding in report["findings"]] == [
        ("flawed/archive_by_clock.py", 13, "output-follows-wall-clock"),
        ("flawed/load_videos_twice.py", 22, "rerun-changes-output"),
        ("flawed/sum_up_again.py", 11, "rerun-changes-output"),
    ]


@pytest.mark.skipif(version("apache-airflow") < "3", reason="produce_json is written for Airflow 3")
def test_their_input_is_what_produce_json_writes(run_dag):

    name = "data/videos_2025-01-02.json"
    assert run_dag("produce_json", logical_date="2025-01-02").json(name) == json.loads((SAMPLES / name).read_bytes())
