"""A Snowflake server for the real connector: fakesnow runs the SQL on DuckDB, in a process of its own."""

from dagqa.services import Service, ServiceContext, ServiceKind

REQUIREMENTS = ("fakesnow>=0.12.1,<0.13",)


def _open(context: ServiceContext) -> Service:
    from dagqa.services.snowflake.account import Account

    return Account(context)


KIND = ServiceKind(
    _open,
    connection_types=("snowflake",),
    connection_ids=("*snowflake*",),
    clients=(
        "snowflake.connector.connection:SnowflakeConnection.__init__",
        "snowflake.connector.auth._auth:detect_platforms",
    ),
)
