"""The objects in the GCS stand-in's ledger, as its server and BigQuery's read and write them."""

import hashlib
import json
import time
from datetime import UTC, datetime
from pathlib import Path

from dagqa.services.gcs.rest import GONE, ApiError, Resource
from dagqa.services.ledger import MISSING, Entry, Ledger

SCHEME = "gs://"


class Objects:
    """An object is named by its `gs://` address."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._started = _now()
        self._generation = 0

    def names(self, prefix: str) -> list[str]:
        self.ledger.catch_up()
        return sorted(name for name, entry in self.ledger.entries.items() if entry.file and name.startswith(prefix))

    def find(self, name: str) -> Entry | None:
        self.ledger.catch_up()
        entry = self.ledger.entries.get(name)
        return entry if entry and entry.file else None

    def get(self, name: str) -> Entry:
        if entry := self.find(name):
            return entry
        if name not in self.ledger.entries:
            self.ledger.note(name, MISSING)
        raise ApiError(f"No such object: {name.removeprefix(SCHEME)}", 404, "notFound")

    def read(self, name: str) -> bytes:
        entry = self.get(name)
        self.ledger.note(name, "read")
        return Path(entry.file).read_bytes()

    def metadata(self, entry: Entry) -> Resource:
        """Return what is kept with an object. A seed has only its content."""
        moment = entry.modified or self._started
        usual = {"contentType": "application/octet-stream", "generation": "1", "metageneration": "1"}
        kept = {key: json.loads(value) for key, value in entry.metadata}
        return usual | {"timeCreated": moment, "updated": moment} | kept

    def write(self, name: str, content: bytes, metadata: Resource) -> None:
        file = self.ledger.folder / hashlib.sha256(content).hexdigest()
        if not file.exists():
            file.write_bytes(content)
        self._generation = max(self._generation + 1, time.time_ns() // 1000)
        own = {"generation": str(self._generation), "metageneration": "1", "timeCreated": _now()}
        self.update(name, Entry(str(file)), metadata | own)

    def update(self, name: str, entry: Entry, metadata: Resource) -> None:
        kept = tuple((key, json.dumps(value)) for key, value in metadata.items() if value and key != "updated")
        self.ledger.write({name: Entry(entry.file, kept, _now())})

    def remove(self, name: str) -> None:
        self.ledger.write({name: GONE})


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
