"""Holds the two servers to the documentation of their APIs, through Google's own clients."""

import gzip
import io
import os
from datetime import UTC, date, datetime
from decimal import Decimal
from unittest import mock

import pytest

from dagqa.discovery import discover
from dagqa.rerun.obstacles import Blocked
from dagqa.rerun.state import State
from dagqa.services import ServiceContext
from dagqa.services.registry import StandIns, tables_in
from tests.support.projects import write_project
from tests.support.services import dag_file

bigquery, storage = (pytest.importorskip(f"google.cloud.{name}") for name in ("bigquery", "storage"))
errors = pytest.importorskip("google.api_core.exceptions")
Field = bigquery.SchemaField
DAY_TWO = "SELECT * FROM shop.orders WHERE day = '2025-01-02'"


@pytest.fixture(scope="module")
def served(tmp_path_factory, seed):
    files = {
        "dags/a.py": dag_file("a", "pass"),
        "seed.sql": f"\ufeff{seed}".replace("\n", "\r\n"),
        "gcs/lake/in/a.txt": "seeded",
    }
    files["dagqa.toml"] = 'bigquery = { seed = "*.sql", project = "example-project" }\ngcs.seed = "gcs"'
    write_project(root := tmp_path_factory.mktemp("project"), files)
    shared = os.open(tmp_path_factory.mktemp("shared"), os.O_RDONLY)
    stand_ins = StandIns(ServiceContext(discover(root), tmp_path_factory.mktemp("servers"), shared))
    with mock.patch.dict(os.environ), stand_ins.serving(os.environ):
        yield stand_ins, State.of([stand_ins])
    stand_ins.close()
    os.close(shared)


@pytest.fixture
def stand_ins(served):
    served[1].restore()
    served[0].events()
    return served[0]


@pytest.fixture
def client(stand_ins):
    return bigquery.Client()


@pytest.fixture
def bucket(stand_ins):
    return storage.Client().bucket("lake")


def values(client, sql):
    return [tuple(row) for row in client.query(sql).result()]


def query_into(client, table, sql=DAY_TWO, **options):
    config = bigquery.QueryJobConfig(destination=f"example-project.{table}", **options)
    return client.query(sql, job_config=config).result()


def load(client, table, content, **options):
    job = client.load_table_from_file(io.BytesIO(content), table, job_config=bigquery.LoadJobConfig(**options))
    job.result()
    return [tuple(row) for row in client.list_rows(table)]


def test_values_come_back_with_their_types(client):
    [row] = client.query_and_wait("SELECT *, b'a' AS b, 1.5 AS f, NULL AS n FROM shop.orders WHERE id = 3")
    moment = datetime(2025, 1, 2, 23, 59, 59, 500_000, UTC)
    assert tuple(row) == (3, date(2025, 1, 2), "south", Decimal(10), [], moment, b"a", 1.5, None)


def test_results_are_paged(client):
    pages = client.query("SELECT id FROM shop.orders ORDER BY id").result(page_size=2).pages
    assert [[row.id for row in page] for page in pages] == [[1, 2], [3]]


def test_parameters(client):
    named = [
        bigquery.ScalarQueryParameter("day", "DATE", "2025-01-02"),
        bigquery.ArrayQueryParameter("ids", "INT64", [1, 2]),
    ]
    config = bigquery.QueryJobConfig(query_parameters=named, default_dataset="example-project.shop")
    assert [
        row.id for row in client.query("SELECT id FROM orders WHERE day = @day AND id IN UNNEST(@ids)", config)
    ] == [2]
    config = bigquery.QueryJobConfig(query_parameters=[bigquery.ScalarQueryParameter(None, "STRING", "it's")])
    assert [tuple(row) for row in client.query("SELECT '?', ?", config)] == [("?", "it's")]


@pytest.mark.parametrize(
    ("disposition", "rows"), [("WRITE_APPEND", 4), ("WRITE_TRUNCATE", 2), ("WRITE_TRUNCATE_DATA", 2)]
)
def test_write_dispositions(client, disposition, rows):
    for _ in range(2):
        query_into(client, "mart.copy", write_disposition=disposition)
    assert client.get_table("mart.copy").num_rows == rows


def test_a_query_writes_only_to_an_empty_table_by_default(client):
    query_into(client, "mart.copy")
    with pytest.raises(errors.Conflict):
        query_into(client, "mart.copy")
    with pytest.raises(errors.NotFound):
        query_into(client, "mart.other", create_disposition="CREATE_NEVER")


def test_an_append_keeps_to_the_schema_unless_told_otherwise(client):
    sql, options = "SELECT 'a' AS store, 1 AS extra", {"write_disposition": "WRITE_APPEND"}
    with pytest.raises(errors.BadRequest, match="Cannot add fields"):
        query_into(client, "shop.totals", sql, **options)
    query_into(client, "shop.totals", sql, schema_update_options=["ALLOW_FIELD_ADDITION"], **options)
    assert values(client, "SELECT * FROM shop.totals ORDER BY 1") == [("a", None, 1), ("north", 1, None)]


def test_a_decorator_replaces_only_its_partition(client):
    query_into(client, "shop.orders$20250102", f"{DAY_TWO} AND id = 2", write_disposition="WRITE_TRUNCATE")
    assert values(client, "SELECT id FROM shop.orders ORDER BY id") == [(1,), (2,)]
    with pytest.raises(errors.BadRequest, match="different partitions"):
        query_into(client, "shop.orders$20250101", write_disposition="WRITE_TRUNCATE")
    client.delete_table("shop.orders$20250101")
    assert client.list_partitions("shop.orders") == ["20250102"]
    assert values(client, "SELECT id FROM shop.orders") == [(2,)]


def test_a_decorator_sets_the_ingestion_time(client):
    options = {"schema": [Field("n", "INT64")], "time_partitioning": bigquery.TimePartitioning("HOUR")}
    for hour, content in ("05", b"1"), ("06", b"2"), ("05", b"3"):
        load(client, f"mart.t$20250102{hour}", content, write_disposition="WRITE_TRUNCATE", **options)
    assert values(client, "SELECT n, EXTRACT(HOUR FROM _PARTITIONTIME) FROM mart.t ORDER BY n") == [(2, 6), (3, 5)]


def test_a_job_id_is_used_once_and_is_rolled_back(client, served):
    job = client.query("DELETE shop.orders WHERE id > 1", job_id="once")
    assert (client.get_job("once").state, job.num_dml_affected_rows) == ("DONE", 2)
    with pytest.raises(errors.Conflict):
        client.query("SELECT 1", job_id="once", job_retry=None)
    served[1].restore()
    assert client.query("DELETE shop.orders WHERE id > 1", job_id="once").num_dml_affected_rows == 2


def test_a_dry_run_changes_nothing(client):
    client.query("DELETE shop.orders WHERE TRUE", bigquery.QueryJobConfig(dry_run=True))
    assert client.get_table("shop.orders").num_rows == 3


def test_a_csv_load(client):
    schema = [Field("n", "INTEGER", "REQUIRED"), Field("text", "STRING"), Field("at", "TIMESTAMP")]
    content = '\ufeffn;text;at\r\n1;"a;\nb";2025-01-02T01:00:00+01:00\r\n\r\n2;\\N\r\n'.encode()
    options = {"schema": schema, "skip_leading_rows": 1, "field_delimiter": ";", "null_marker": "\\N"}
    rows = load(client, "mart.t", content, allow_quoted_newlines=True, allow_jagged_rows=True, **options)
    assert rows == [(1, "a;\nb", datetime(2025, 1, 2, tzinfo=UTC)), (2, None, None)]


@pytest.mark.parametrize("content", [b"store,total\na,1", b"a,1,2", b"a"], ids=["header", "too many", "too few"])
def test_a_bad_row_fails_the_whole_load(client, content):
    with pytest.raises(errors.BadRequest, match="Error while reading data"):
        load(client, "shop.totals", b"b,2\n" + content)
    assert len(load(client, "shop.totals", b"b,2\n" + content.partition(b"\n")[0], max_bad_records=1)) == 2


def test_schemas_are_detected(client):
    assert load(client, "mart.c", b"the id,day,ok\n1,2025-01-02,true", autodetect=True) == [(1, date(2025, 1, 2), True)]
    assert [field.name for field in client.get_table("mart.c").schema] == ["the_id", "day", "ok"]
    client.load_table_from_json([{"a": {"b": [1.5]}}, {"c": "x"}], "mart.j").result()
    assert values(client, "SELECT a.b, c FROM mart.j ORDER BY c") == [([1.5], None), ([], "x")]


def test_data_frames_go_in_and_out(client):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"n": [1, 2], "at": pandas.to_datetime(["2025-01-02"] * 2, utc=True), "text": ["a", "b"]})
    for _ in range(2):
        client.load_table_from_dataframe(frame, "mart.t").result()
    assert client.list_rows("mart.t").to_dataframe().drop_duplicates().to_dict("list") == frame.to_dict("list")
    assert len(client.query("SELECT * FROM mart.t").to_dataframe()) == 4


@pytest.mark.parametrize("form", ["CSV", "NEWLINE_DELIMITED_JSON", "PARQUET"])
def test_an_export_can_be_loaded_again(client, bucket, form):
    query_into(client, "mart.flat", "SELECT * EXCEPT (tags) FROM shop.orders")
    config = bigquery.ExtractJobConfig(destination_format=form, compression="GZIP")
    client.extract_table("mart.flat", "gs://lake/out/*.part", job_config=config).result()
    assert [blob.name for blob in bucket.list_blobs(prefix="out/")] == ["out/000000000000.part"]
    config = bigquery.LoadJobConfig(source_format=form, write_disposition="WRITE_APPEND")
    config.skip_leading_rows = int(form == "CSV")
    assert client.load_table_from_uri("gs://lake/out/*", "mart.flat", job_config=config).result().output_rows == 3
    assert values(client, "SELECT COUNT(*), COUNT(DISTINCT TO_JSON_STRING(t)) FROM mart.flat t") == [(6, 3)]


def test_a_copy_keeps_the_partitioning(client):
    client.copy_table("shop.orders$20250101", "mart.t$20250101").result()
    assert (client.get_table("mart.t").time_partitioning.field, client.get_table("mart.t").num_rows) == ("day", 1)
    with pytest.raises(errors.Conflict):
        client.copy_table("shop.orders", "mart.t").result()


def test_streaming_drops_repeated_ids_and_refuses_bad_rows(client):
    for _ in range(2):
        assert client.insert_rows_json("shop.totals", [{"store": "a", "total": "1.5"}], row_ids=["one"]) == []
    assert client.insert_rows_json("shop.totals", [{"store": "b"}, {"shop": "c"}])[0]["index"] == 1
    assert values(client, "SELECT store FROM shop.totals ORDER BY 1") == [("a",), ("north",)]


def test_datasets_and_tables(client):
    client.create_dataset("fresh")
    table = client.create_table(bigquery.Table("example-project.fresh.t", [Field("a", "STRING")]))
    for again in (lambda: client.create_dataset("fresh"), lambda: client.create_table(table)):
        with pytest.raises(errors.Conflict):
            again()
    table.schema = [*table.schema, Field("b", "BOOL")]
    assert [field.field_type for field in client.update_table(table, ["schema"]).schema] == ["STRING", "BOOLEAN"]
    assert [each.table_id for each in client.list_tables("fresh")] == ["t"]
    with pytest.raises(errors.BadRequest):
        client.delete_dataset("fresh")
    client.delete_dataset("fresh", delete_contents=True)
    with pytest.raises(errors.NotFound):
        client.get_dataset("fresh")


def test_reads_and_writes_are_reported_and_tables_are_state(client, stand_ins):
    client.query(
        "CREATE OR REPLACE TABLE mart.Stage AS SELECT id FROM shop.orders; DELETE mart.Stage WHERE id > 1"
    ).result()
    accesses = [(event[0], event[1].table) for event in stand_ins.events() if isinstance(event[0], str)]
    assert accesses == [("read", "shop.orders"), ("replace", "mart.stage"), ("remove", "mart.stage")]
    assert [*tables_in(State.of([stand_ins]))["example-project", "mart.Stage"].read()] == [{"id": 1}]


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda client: client.query("SELECT ST_X(NULL)").result(), "the function ST_X"),
        (lambda client: client.get_model("shop.m"), "/models/m"),
        (lambda client: load(client, "mart.t", b"", source_format="AVRO"), "AVRO"),
        (lambda client: storage.Client().bucket("lake").get_iam_policy(), "/iam"),
        (lambda client: client.query("SELECT SUM(n) FROM a.b WHERE d = '2025-01-02'").result(), "(n NUMERIC, d DATE)"),
        (lambda client: client.query("SELECT (1").result(), "went on after BigQuery refused its SQL"),
    ],
)
def test_an_error_that_a_task_hides_is_still_an_obstacle(client, stand_ins, call, named):
    with pytest.raises(errors.GoogleAPICallError):
        call(client)
    obstacle = stand_ins.take_obstacle(failed=False)
    assert named in obstacle.what + obstacle.remedy
    assert stand_ins.take_obstacle(failed=False) is None


def test_objects_are_written_read_and_removed(bucket):
    blob = bucket.blob("a b/é%.json")
    blob.metadata = {"by": "me"}
    blob.upload_from_string(b"line\r\n\r\nend\r\n", "application/json", checksum="crc32c")
    found = bucket.get_blob(blob.name)
    assert (found.size, found.content_type, found.metadata) == (13, "application/json", {"by": "me"})
    assert (found.download_as_bytes(), found.download_as_bytes(start=8, end=10)) == (b"line\r\n\r\nend\r\n", b"end")
    found.delete()
    assert not blob.exists()
    with pytest.raises(errors.NotFound):
        blob.delete()


def test_a_resumable_upload_shows_only_when_it_is_whole(bucket):
    content = os.urandom(600_000)
    with bucket.blob("large", chunk_size=2**18).open("wb") as file:
        file.write(content)
        assert not bucket.blob("large").exists()
    assert bucket.blob("large").open("rb", chunk_size=2**18).read() == content


def test_a_gzipped_object_is_served_unpacked(bucket):
    blob = bucket.blob("packed")
    blob.content_encoding = "gzip"
    blob.upload_from_string(gzip.compress(b"text"))
    assert bucket.blob("packed").download_as_text() == "text"


def test_generation_preconditions(bucket):
    blob = bucket.blob("once")
    blob.upload_from_string("1", if_generation_match=0)
    first = blob.generation
    blob.upload_from_string("2", if_generation_match=first)
    for call in (
        lambda: bucket.blob("once").upload_from_string("3", if_generation_match=0),
        lambda: bucket.blob("once").delete(if_generation_match=first),
        lambda: bucket.copy_blob(bucket.blob("in/a.txt"), bucket, "once", if_generation_match=0),
        lambda: bucket.blob("once").patch(if_metageneration_match=7),
    ):
        with pytest.raises(errors.PreconditionFailed):
            call()
    assert blob.download_as_text() == "2"


@pytest.mark.parametrize(
    ("options", "names", "prefixes"),
    [
        ({"prefix": "d/"}, ["d/1.csv", "d/2.json", "d/e/3.csv"], set()),
        ({"prefix": "d/", "delimiter": "/"}, ["d/1.csv", "d/2.json"], {"d/e/"}),
        ({"prefix": "d/", "delimiter": ".csv"}, ["d/2.json"], {"d/1.csv", "d/e/3.csv"}),
        ({"match_glob": "**/*.csv", "page_size": 1}, ["d/1.csv", "d/e/3.csv"], set()),
        ({"match_glob": "d/[!1].{csv,json}"}, ["d/2.json"], set()),
        ({"start_offset": "d/2", "end_offset": "d/e"}, ["d/2.json"], set()),
    ],
)
def test_listing(bucket, options, names, prefixes):
    for name in ("d/e/3.csv", "d/1.csv", "d/2.json"):
        bucket.blob(name).upload_from_string("")
    listing = bucket.client.list_blobs(bucket, **options)
    assert ([blob.name for blob in listing], listing.prefixes) == (names, prefixes)


def test_copy_compose_and_batch(bucket):
    seeded = bucket.blob("in/a.txt")
    bucket.blob("b").rewrite(seeded)
    bucket.blob("both").compose([seeded, bucket.rename_blob(bucket.blob("b"), "c")])
    with bucket.client.batch():
        bucket.delete_blobs(["c", "in/a.txt"])
    assert {blob.name: blob.download_as_text() for blob in bucket.list_blobs()} == {"both": "seededseeded"}


def test_buckets(bucket):
    made = bucket.client.create_bucket("made")
    for call in (lambda: bucket.client.create_bucket("made"), bucket.delete):
        with pytest.raises(errors.Conflict):
            call()
    made.delete()
    assert not made.exists()


def test_a_client_of_another_google_service_is_stopped_before_it_connects(stand_ins):
    helpers = pytest.importorskip("google.api_core.grpc_helpers")
    with pytest.raises(Blocked, match=r"tried to reach 127\.0\.0\.1"):
        helpers.create_channel(stand_ins.open["gcs"].url.removeprefix("http://"))


def test_another_process_gets_its_token_from_the_stand_in(stand_ins):
    from google.auth import _default
    from google.auth.transport.requests import Request

    credentials, project = _default.default()  # Not the name that is intercepted.
    assert credentials.token_url.startswith("http://127.0.0.1:")
    credentials.refresh(Request())
    assert (credentials.token, project) == ("dagqa-stand-in", "example-project")
