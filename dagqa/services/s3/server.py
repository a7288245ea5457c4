"""Serves S3 on a socket that is already listening, and keeps moto's memory in step with the ledger."""

import hashlib
import threading
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dagqa.services.ledger import MISSING, Entry, Ledger

SCHEME = "s3://"


class Application:
    """moto's WSGI application, with the ledger read before each request and written after it."""

    def __init__(self, folder: Path) -> None:
        from moto.core.models import DEFAULT_ACCOUNT_ID
        from moto.moto_server.werkzeug_app import create_backend_app
        from moto.s3.models import s3_backends

        self._moto = create_backend_app("s3")
        self._backend: Any = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self._folder = folder
        self._ledger = Ledger(folder)
        self._known: dict[str, object] = {}
        """moto's object for each entry of the ledger."""
        self._lock = threading.Lock()

    def __call__(self, environ: dict[str, Any], start_response: Any) -> list[bytes]:
        with self._lock:
            self._follow(self._ledger.catch_up())
            target = SCHEME + environ["PATH_INFO"].encode("latin-1").decode(errors="replace")[1:]
            copied = SCHEME + unquote(environ.get("HTTP_X_AMZ_COPY_SOURCE", "")).lstrip("/")
            self._assume_bucket(copied)
            # A request for the bucket itself makes it, removes it or asks whether it is there.
            if _parts(target)[1] or environ["QUERY_STRING"] or environ["REQUEST_METHOD"] == "GET":
                self._assume_bucket(target)
            body = list(self._moto(environ, start_response))
            if copied != SCHEME:
                self._ledger.note(copied, "read")
            source = target if copied == SCHEME else copied
            if _parts(source)[1] and not self._find(source):
                self._ledger.note(source, MISSING)
            if environ["REQUEST_METHOD"] == "GET" and _parts(target)[1]:
                self._ledger.note(target, "read")
            elif environ["REQUEST_METHOD"] not in ("GET", "HEAD"):
                self._report(target)
        return body

    def _assume_bucket(self, name: str) -> None:
        """A bucket that a task uses without making it exists in production."""
        bucket = _parts(name)[0]
        if 3 <= len(bucket) <= 63 and bucket not in self._backend.buckets:
            self._backend.create_bucket(bucket, "us-east-1")
            self._report(f"{SCHEME}{bucket}/")

    def _follow(self, names: Iterable[str]) -> None:
        """Take over a seed or a rollback. Sorted, a bucket comes before its objects."""
        for name in sorted(names, reverse=True):
            bucket, key = _parts(name)
            was_served = self._known.pop(name, None)
            if was_served and key:
                self._backend.delete_object(bucket, key)
            elif was_served and name not in self._ledger.entries:
                self._backend.delete_bucket(bucket)
        for name in sorted(self._ledger.entries.keys() & names):
            (bucket, key), entry = _parts(name), self._ledger.entries[name]
            if key:
                stored = self._backend.put_object(bucket, key, Path(entry.file).read_bytes())
                stored.set_metadata(dict(entry.metadata))
                stored.last_modified = datetime.fromisoformat(entry.modified or str(stored.last_modified))
            elif bucket not in self._backend.buckets:
                self._backend.create_bucket(bucket, "us-east-1")
            self._known[name] = self._find(name)

    def _report(self, target: str) -> None:
        """A request for an object changed at most that one. One for a bucket may have changed any."""
        names = {target}
        if not _parts(target)[1]:
            buckets = self._backend.buckets.items()
            names = {*self._known, *(f"{SCHEME}{name}/{key}" for name, held in buckets for key in ("", *held.keys))}
        changed = {name: found for name in names if (found := self._find(name)) is not self._known.get(name)}
        self._known |= changed
        self._ledger.write({name: None if found is None else self._entry(found) for name, found in changed.items()})

    def _find(self, name: str) -> Any:
        bucket, key = _parts(name)
        held = self._backend.buckets.get(bucket)
        return self._backend.get_object(bucket, key) if held and key else held

    def _entry(self, stored: Any) -> Entry:
        if not hasattr(stored, "value"):
            return Entry()
        content = stored.value
        file = self._folder / hashlib.sha256(content).hexdigest()
        if not file.exists():
            file.write_bytes(content)
        return Entry(str(file), tuple(stored.metadata.items()), str(stored.last_modified))


def _parts(name: str) -> tuple[str, str]:
    bucket, _, key = name.removeprefix(SCHEME).partition("/")
    return bucket, key


def main(listener: int, folder: str) -> None:
    from werkzeug.serving import make_server

    make_server("127.0.0.1", 0, Application(Path(folder)), threaded=True, fd=listener).serve_forever()
