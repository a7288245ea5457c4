"""How tables stand in the BigQuery stand-in's ledger. Its server and its owner both read them from there."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from dagqa.services.gcs.rest import GONE, Resource
from dagqa.services.ledger import Entry

SEEDED = "seed:"
"""Before the name of what was there before any task ran. That is never rolled back, only hidden."""
SEED_DONE = f"{SEEDED}done"
TABLE, DATASET, ROUTINE, JOB = "table:", "dataset:", "routine:", "job:"

# The kinds of note, besides those that GCS has too.
INVALID = "invalid"
UNDECLARED = "undeclared"
SEED_FAILED = "seed-failed"
FAILED_SQL = "failed-sql"
QUERY = "query"
LOAD = "load"


class TableId(NamedTuple):
    project: str
    dataset: str
    name: str

    def __str__(self) -> str:
        return ".".join(self)

    @classmethod
    def parse(cls, text: str) -> "TableId":
        return cls(*text.rsplit(".", 2))

    @property
    def sql(self) -> str:
        """Its name in a query, without a partition."""
        return ".".join(f"`{part.partition('$')[0]}`" for part in self)

    @property
    def reference(self) -> Resource:
        return {"projectId": self.project, "datasetId": self.dataset, "tableId": self.name}


@dataclass(frozen=True)
class Table:
    id: TableId
    resource: Resource
    """As the API has it, with `numRows`."""
    file: str = ""
    """Its rows as JSON lines. DuckDB reads the Parquet file beside it. Empty for a view or an external table."""

    @classmethod
    def of(cls, name: str, entry: Entry) -> "Table":
        return cls(TableId.parse(name), json.loads(entry.metadata[0][1]), entry.file)

    @property
    def fields(self) -> list[dict[str, Any]]:
        return list(self.resource.get("schema", {}).get("fields", ()))

    @property
    def is_empty(self) -> bool:
        return bool(self.file) and self.resource["numRows"] == "0"

    @property
    def partitioning(self) -> Resource:
        return dict(self.resource.get("timePartitioning") or self.resource.get("rangePartitioning") or {})

    @property
    def has_ingestion_time(self) -> bool:
        return bool(self.partitioning) and not self.partitioning.get("field")


def entry_of(resource: Resource, file: str = "") -> Entry:
    return Entry(file, (("resource", json.dumps(resource)),))


def visible(entries: Mapping[str, Entry], kind: str) -> dict[str, Entry]:
    """Return the entries of one kind by their bare names: the seeded ones, and over them what tasks did."""
    layers = (SEEDED + kind, kind)
    found = {name[len(layer) :]: entry for layer in layers for name, entry in entries.items() if name.startswith(layer)}
    return {name: entry for name, entry in found.items() if entry != GONE}
