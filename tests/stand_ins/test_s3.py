import pytest

from tests.support.projects import check
from tests.support.services import found, outcome, task_file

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
