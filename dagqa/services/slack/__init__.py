"""Accepts what tasks post to Slack, through a webhook or the Web API."""

from typing import Any
from urllib.parse import urlsplit

from dagqa.services import Service, ServiceContext, ServiceKind


def _open(context: ServiceContext) -> Service:
    from dagqa.services.slack.workspace import Workspace

    return Workspace(context)


def url_of(request: Any) -> str:
    """Of a request of urllib or of requests."""
    return str(getattr(request, "full_url", None) or getattr(request, "url", request))


def _is_for_slack(_: Any, request: Any = "", *__: Any, **options: Any) -> bool:
    return f".{urlsplit(url_of(options.get('request', request))).hostname}".endswith(".slack.com")


KIND = ServiceKind(
    _open,
    connection_types=("slack", "slackwebhook"),
    connection_ids=("*slack*",),
    clients=("urllib.request:OpenerDirector.open", "requests.adapters:HTTPAdapter.send"),
    wants=_is_for_slack,
)
