import pytest

from dagqa.discovery import discover
from dagqa.services import ServiceContext
from dagqa.services.registry import StandIns
from tests.support.projects import check, write_project
from tests.support.services import HEADER, found, outcome, task_file

pytestmark = pytest.mark.airflow

CLIENT = """
    import json, boto3
    from functools import cache
    s3 = cache(lambda: boto3.client("s3"))
"""
TASKS = {
    "copies": """
        s3().create_bucket(Bucket="made") if "made" not in str(s3().list_buckets()) else None
        s3().delete_objects(Bucket="lake", Delete={"Objects": [{"Key": "old é.txt"}]})
        body = s3().get_object(Bucket="lake", Key="in/rows.json")["Body"].read()
        s3().put_object(Bucket="made", Key=f"out/{ds} é.json", Body=body)
    """,
    "consumes": """
        s3().copy_object(Bucket="empty", Key=f"{ds}.txt", CopySource="lake/in/rows.json")
        s3().delete_object(Bucket="lake", Key="in/rows.json")
    """,
}
FILES = {
    "seed/lake/in/rows.json": '[{"id": 1}, {"id": null}]',
    "empty.yaml": "interactions: []",
    "seed/lake/old é.txt": "old",
    "dagqa.toml": """
        env.AWS_PROFILE = "production"
        dag.copies.http = "empty.yaml"
        s3 = { seed = "seed", buckets = ["empty"] }
        [[data]]
        files = "s3://made/out/*.json"
        not-null = ["id"]
    """,
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    files = {f"dags/{name}.py": task_file(name, body, CLIENT) for name, body in TASKS.items()}
    return check(tmp_path_factory.mktemp("s3"), files | FILES, select=("rerun", "data"))


@pytest.mark.smoke
def test_a_client_without_a_connection_reaches_the_stand_in(results):
    assert (outcome(results, "copies").rerun, outcome(results, "copies").reason) == ("idempotent", None)


def test_a_consumed_seed_is_missed_by_the_rerun(results):
    [finding] = found(results, "consumes")
    assert finding.rule == "rerun-fails"
    assert "NoSuchKey" in finding.message


def test_written_objects_are_held_to_their_contract(results):
    assert [(data.path, data.violations) for data in results.data] == [("s3://made/out/2025-03-02 é.json", {"id": 1})]
    [finding] = found(results, "copies")
    assert "put_object" in finding.code


UNSET = """
    import boto3
    from airflow.providers.amazon.aws.hooks.s3 import S3Hook
"""


def test_s3_starts_with_no_settings_and_a_files_dags_do_not_see_each_others_objects(tmp_path):
    many = f"""{HEADER}import boto3
for number in range(21):
    with DAG(f"many_{{number}}", schedule="@once", start_date=datetime(2025, 3, 1)):
        @task
        def work(number=number):
            if number in (0, 2):
                boto3.client("s3").put_object(Bucket="lake", Key="once.txt", Body=b"1", IfNoneMatch="*")
        work()
"""
    lacks = task_file("lacks", 'S3Hook("undeclared").read_key(f"in/{ds}.csv", "lake")', UNSET)
    results = check(tmp_path, {"dags/many.py": many, "dags/lacks.py": lacks}, select=("rerun",))
    assert [outcome(results, f"many_{number}").rerun for number in range(3)] == [
        "not-idempotent",
        "idempotent",
        "not-idempotent",
    ]
    assert "needs s3://lake/in/2025-03-02.csv, which S3 was not seeded with" in outcome(results, "lacks").reason


def test_a_stand_in_that_is_turned_off_does_not_open(tmp_path):
    project = discover(
        write_project(tmp_path, {"dags/a.py": task_file("a", "pass"), "dagqa.toml": "disable-stand-ins = ['s3']"})
    )
    stand_ins = StandIns(ServiceContext(project, tmp_path, -1))
    with stand_ins.serving():
        assert stand_ins.connection("aws_default", {}, "aws") is None
    assert not stand_ins.open
