"""A server for BigQuery, which runs its SQL on DuckDB.

`datasets` is the side that lives with the tasks, and `catalog` what it shares with the server. The server's
modules are, from the outside in: `server`, `jobs`, `scripts`, `statements`, `queries`, `validation`, `translation`
and `storage`.
"""

from dagqa.services import Service, ServiceContext, ServiceKind
from dagqa.services.gcs import CONNECTION_TYPES

REQUIREMENTS = ("duckdb>=1.4", "sqlglot>=30.22")
OPTIONAL = ("pyfarmhash; sys_platform == 'linux' and platform_machine == 'x86_64'",)
"""For FARM_FINGERPRINT, where there is a wheel."""


def _open(context: ServiceContext) -> Service:
    from dagqa.services.bigquery.datasets import Datasets

    return Datasets(context)


KIND = ServiceKind(
    _open,
    connection_types=CONNECTION_TYPES,
    clients=(
        "google.cloud.bigquery.client:Client.__init__",
        "google.cloud.bigquery.client:Client._ensure_bqstorage_client",
        "googleapiclient.discovery:build_from_document",
        "gcloud.aio.bigquery.bigquery:init_api_root",
    ),
)
