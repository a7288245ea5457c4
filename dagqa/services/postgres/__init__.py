"""A throwaway PostgreSQL server."""

from dagqa.services import Service, ServiceContext, ServiceKind


def _open(context: ServiceContext) -> Service:
    from dagqa.services.postgres.databases import Databases

    return Databases(context)


KIND = ServiceKind(
    _open,
    connection_types=("postgres", "postgresql"),
    connection_ids=("*postgres*",),
    clients=("psycopg2:_connect", "psycopg:connect"),
)
