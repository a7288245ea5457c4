"""An S3 server: moto, in a process of its own."""

from dagqa.services import Service, ServiceContext, ServiceKind


def _open(context: ServiceContext) -> Service:
    from dagqa.services.s3.buckets import S3Buckets

    return S3Buckets(context)


KIND = ServiceKind(
    _open,
    connection_types=("aws", "s3"),
    connection_ids=("aws_default",),
    clients=("botocore.session:Session.__init__", "botocore.session:Session.create_client"),
)
