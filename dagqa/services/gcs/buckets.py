"""The GCS stand-in, and how Google's clients are kept from looking for credentials."""

import json
import os
from collections.abc import Callable, MutableMapping
from typing import Any

from dagqa.facts.runs import Obstacle
from dagqa.services import Fields, ServiceContext
from dagqa.services.buckets import ObjectStore
from dagqa.services.gcs.objects import SCHEME
from dagqa.services.gcs.rest import DEFAULT_PROJECT
from dagqa.services.hosting import PythonServer, bypass_proxies
from dagqa.services.ledger import UNSUPPORTED, Note

_TOKEN = "dagqa-stand-in"
_KEPT_EXTRAS = ("project", "location", "use_legacy_sql", "priority", "labels", "api_resource_configs")


class GcsBuckets(ObjectStore):
    """The GCS stand-in. It also answers for the credentials of all Google's clients."""

    def __init__(self, context: ServiceContext) -> None:
        super().__init__(context, "gcs", SCHEME)
        self._unsupported: list[str] = []
        # Of all kinds of default credentials, this one needs no key and says where its tokens come from.
        secrets = dict.fromkeys(("audience", "refresh_token", "client_id", "client_secret"), _TOKEN)
        self._credentials = {"type": "external_account_authorized_user", "token_url": f"{self.url}/token", **secrets}
        (self.folder / "credentials.json").write_text(json.dumps(self._credentials))

    def connection(self, conn_id: str, own: Fields) -> Fields | None:
        return anonymous_connection(self._context, conn_id, own)

    def redirect(self, environment: MutableMapping[str, str]) -> None:
        environment.update(
            STORAGE_EMULATOR_HOST=self.url,
            GOOGLE_APPLICATION_CREDENTIALS=str(self.folder / "credentials.json"),
            GOOGLE_CLOUD_PROJECT=default_project(self._context),
            NO_GCE_CHECK="true",
            GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",  # It asks a gRPC API what kind each bucket is.
            **bypass_proxies(),
        )

    def intercept(self, client: str, original: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """No key is read, and no credentials are looked for."""
        from google.auth.credentials import AnonymousCredentials

        name = client.rpartition(":")[2].rpartition(".")[2]
        if name == "create_channel":  # Python does not see gRPC's connections, and it would retry for minutes.
            raise self._context.block(f"tried to reach {arguments[0] if arguments else options['target']}", "")
        if name == "default":
            return AnonymousCredentials(), default_project(self._context)
        if name == "refresh":  # The asynchronous hooks ask for a token.
            arguments[0].token = _TOKEN
            return None
        if name == "get_service_data":
            return self._credentials | {"type": "authorized_user", "token_uri": self._credentials["token_url"]}
        if name == "from_service_account_json":
            return original.__self__(project=options.get("project"))  # type: ignore[attr-defined]
        if name.startswith("from_service_account"):
            credentials: Any = AnonymousCredentials()
            credentials.project_id, credentials.service_account_email = default_project(self._context), _TOKEN
            credentials.with_scopes = credentials.with_subject = lambda *_, **__: credentials
            return credentials
        if client.startswith("pandas"):  # With options it takes gcsfs, and not PyArrow's own client.
            options["storage_options"] = {"token": "anon"}
        if client.startswith("gcsfs"):
            options |= {"token": "anon", "endpoint_url": self.url} if len(arguments) < 4 else {}
        return original(*arguments, **options)

    def take_obstacle(self, *, failed: bool) -> Obstacle | None:
        self._take_notes()
        unsupported, self._unsupported = self._unsupported, []
        return cannot_handle("GCS", self._server, unsupported)

    def lacked(self, error: BaseException) -> Obstacle | None:
        self._take_notes()
        missed = self._last_missed.removeprefix(SCHEME).partition("/")[2]
        is_about_it = missed and (getattr(error, "code", None) == 404 or missed in str(error))
        return self._not_seeded() if is_about_it and self._last_missed not in self.ledger.entries else None

    def restore(self, captured: Any) -> None:
        self._take_notes()
        self._last_missed, self._unsupported = "", []
        super().restore(captured)

    def _take_note(self, note: Note) -> None:
        super()._take_note(note)
        if note.kind == UNSUPPORTED:
            self._unsupported.append(note.subject)


def default_project(context: ServiceContext) -> str:
    """Return the Google Cloud project for names that leave it out."""
    settings = context.project.settings.bigquery
    return (settings and settings.project) or os.environ.get("GOOGLE_CLOUD_PROJECT") or DEFAULT_PROJECT


def anonymous_connection(context: ServiceContext, conn_id: str, own: Fields) -> Fields:
    """Return a Google Connection without its keys, and without whom it impersonates."""
    extra = {name.removeprefix("extra__google_cloud_platform__"): value for name, value in own["extra"].items()}
    kept = {name: value for name, value in extra.items() if name in _KEPT_EXTRAS and value not in (None, "")}
    extra = {"project": default_project(context), **kept, "is_anonymous": True}
    usual = "gcpbigquery" if conn_id == "bigquery_default" else "google_cloud_platform"
    return {"conn_type": own.get("conn_type") or usual, "extra": extra}


def cannot_handle(service: str, server: PythonServer, unsupported: list[str]) -> Obstacle | None:
    """Return the obstacle that a server has ended, or else the first thing that it could not handle."""
    if last_words := server.last_words():
        return Obstacle(f"needs the {service} stand-in, whose server ended ({last_words})")
    return Obstacle(f"needs what the {service} stand-in cannot handle: {unsupported[0]}") if unsupported else None
