"""Finds the datasets that a contract applies to, among what one run produced."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import IO, NamedTuple, NoReturn

from dagqa.config.contracts import XCOM, Contract, TableKey, table_label
from dagqa.facts.runs import Proof
from dagqa.phrases import listed
from dagqa.records import Refused
from dagqa.records.formats import Source, exported_table, format_by_name, is_bookkeeping, is_parquet
from dagqa.records.tables import Rows


class Target(NamedTuple):
    """A dataset to validate."""

    name: str
    source: Source
    first: str
    """The name of its first file, table or value."""


@dataclass
class Produced:
    """The files, tables and returned values of one run, by name."""

    dag_id: str
    files: Mapping[str, Path]
    tables: Mapping[TableKey, Rows]
    values: Mapping[str, Callable[[], IO[bytes]]]
    """What opens each returned value as JSON, by its `xcom://` name."""

    @classmethod
    def of(cls, proof: Proof) -> "Produced":
        copies = {each.path: Path(each.copy) for each in proof.outputs if not each.table}
        return cls(
            proof.dag_id,
            {name: copy for name, copy in copies.items() if not name.startswith(XCOM)},
            {each.table: exported_table(Path(each.copy)) for each in proof.outputs if each.table},
            {name: partial(_in_memory, copy) for name, copy in copies.items() if name.startswith(XCOM)},
        )

    def under(self, contract: Contract) -> Iterator[Target]:
        """Yield the datasets that a contract covers."""
        yield from self._files_under(contract)
        yield from self._tables_under(contract)
        for name, value in self.values.items():
            if contract.covers(self.dag_id, name):
                yield Target(name, value(), name)

    def outside(self, contracts: Sequence[Contract]) -> Iterator[Target]:
        """The files that no contract covers."""
        for name, file in self.files.items():
            if not any(contract.covers(self.dag_id, name) for contract in contracts):
                yield Target(name, file, name)

    def _files_under(self, contract: Contract) -> Iterator[Target]:
        """The Parquet files of a folder that the contract names are one dataset. Other files are one each."""
        folders: dict[str | None, dict[str, Path]] = defaultdict(dict)
        for name, file in self.files.items():
            if contract.covers(self.dag_id, name):
                folders[contract.folder_of(name)][name] = file
        for folder, files in folders.items():
            hidden = {name for name in files if folder and is_bookkeeping(name.removeprefix(folder))}
            parts = {
                name: file for name, file in files.items() if folder and name not in hidden and is_parquet(name, file)
            }
            if folder and parts:
                yield Target(folder, parts, next(iter(parts)))
            left_out = {*parts, *(name for name in hidden if parts or not format_by_name(name))}
            yield from (Target(name, file, name) for name, file in files.items() if name not in left_out)

    def _tables_under(self, contract: Contract) -> Iterator[Target]:
        keys = contract.tables_among(self.dag_id, self.tables)
        if len({key[1] if contract.database else key for key in keys}) > 1:
            refusal = Refused("ambiguous", f"may mean {listed(map(table_label, keys))}", format="table")
            yield Target(contract.name, Rows("row", partial(_refuse, refusal)), table_label(keys[0]))
        else:
            yield from (Target(table_label(key), self.tables[key], table_label(key)) for key in keys)


def _in_memory(copy: Path) -> IO[bytes]:
    return BytesIO(copy.read_bytes())


def _refuse(refusal: Refused) -> NoReturn:
    raise refusal
