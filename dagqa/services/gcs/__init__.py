"""A server for Google Cloud Storage, and what every Google client needs in place of credentials."""

from dagqa.services import Service, ServiceContext, ServiceKind

REQUIREMENTS = ("google-crc32c",)
"""Google's own client needs it too."""

CONNECTION_TYPES = ("google_cloud_platform", "gcpbigquery")


def _open(context: ServiceContext) -> Service:
    from dagqa.services.gcs.buckets import GcsBuckets

    return GcsBuckets(context)


def _is_for_google(*arguments: object, **options: object) -> bool:
    """pandas, which alone passes `storage_options`, also opens other paths."""
    return "storage_options" not in options or str(arguments[0]).startswith(("gs://", "gcs://"))


KIND = ServiceKind(
    _open,
    connection_types=CONNECTION_TYPES,
    connection_ids=("google_cloud_*default", "bigquery_default"),
    clients=(
        "google.auth:default",
        "google.auth.credentials:AnonymousCredentials.refresh",
        "google.oauth2.service_account:Credentials.from_service_account_file",
        "google.oauth2.service_account:Credentials.from_service_account_info",
        "google.cloud.bigquery.client:Client.from_service_account_json",
        "google.cloud.storage.client:Client.from_service_account_json",
        "google.cloud.storage.client:Client.__init__",
        "gcsfs.core:GCSFileSystem.__init__",
        "google.api_core.grpc_helpers:create_channel",
        "google.api_core.grpc_helpers_async:create_channel",
        "gcloud.aio.auth.token:get_service_data",
        "pandas.io.parquet:_get_path_or_handle",
    ),
    wants=_is_for_google,
)
