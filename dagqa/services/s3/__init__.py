"""An S3 server: moto, in a process of its own."""

from dagqa.services import Service, ServiceContext


def open_service(context: ServiceContext) -> Service:
    from dagqa.services.s3.buckets import Buckets

    return Buckets(context)
