"""Accepts the mail that tasks send through `smtplib`, as Airflow's operators and notifiers do."""

from dagqa.services import Service, ServiceContext, ServiceKind


def _open(context: ServiceContext) -> Service:
    from dagqa.services.smtp.mailbox import Mailbox

    return Mailbox(context)


KIND = ServiceKind(
    _open,
    connection_types=("smtp", "email"),
    connection_ids=("*smtp*",),
    clients=(
        "smtplib:SMTP.__init__",
        "smtplib:SMTP._get_socket",
        "smtplib:SMTP_SSL._get_socket",
        "smtplib:SMTP.starttls",
    ),
)
