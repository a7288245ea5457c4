"""A throwaway PostgreSQL server."""

from dagqa.services import Service, ServiceContext


def open_service(context: ServiceContext) -> Service:
    from dagqa.services.postgres.databases import Databases

    return Databases(context)
