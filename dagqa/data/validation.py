"""Validates one dataset: reads its records once, for the profile and for the evaluator."""

import gc
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dagqa.config.contracts import Layout, Terms
from dagqa.data.evaluation import CHUNK_RECORDS, Evaluator, check_expectations, columns_of
from dagqa.data.profile import Profile
from dagqa.data.results import validation_result
from dagqa.data.suite import Expectation, expectations_of
from dagqa.facts.data import Dataset
from dagqa.phrases import encodable
from dagqa.records import Reader, Refused
from dagqa.records.csv import CsvReader
from dagqa.records.formats import Source, format_by_name, open_records
from dagqa.records.json import JsonReader
from dagqa.records.json_scanner import WINDOW

Progress = Callable[[str, int, int], None]

_MEGABYTE = 1024 * 1024
_LONG_RUN = 32 * _MEGABYTE
_JSON_LINES = re.compile(r"\.(jsonl|ndjson)(\.\w+)?$", re.I)


@dataclass
class Validator:
    """Holds datasets to one contract, or with `terms` None only to being well-formed."""

    terms: Terms | None
    root: Path
    progress: Progress | None = None
    chunk: int = CHUNK_RECORDS
    window: int = WINDOW

    def validate(self, name: str, source: Source, layout: Layout | None = None) -> Dataset:
        """Validate one dataset. A fault of the data or of the contract is not raised: it is the dataset's `error`.

        A stream stands for records in memory, in which NaN is no fault. `layout` is for where there are no terms.
        """
        dataset = Dataset(encodable(name), contract=self.terms.name if self.terms else None)
        dataset.format = format_by_name(name) or "csv"
        layout = self.terms or layout or Layout()
        try:
            columns = columns_of(self._expectations)
            opening = open_records(name, source, layout, columns, any_json=not self.terms, window=self.window)
            with _collector_off(), opening as reader:
                dataset.format = reader.format
                self._fill(dataset, reader, layout.decimal)
            if isinstance(reader, JsonReader) and isinstance(source, Path):
                dataset.non_finite = reader.non_finite
        except Refused as refusal:
            dataset.format = refusal.format or dataset.format
            dataset.refusal, dataset.error_line = refusal.kind, refusal.line
            subject = dataset.path
            if refusal.kind == "contract":
                subject = dataset.suite = self.terms.suite if self.terms and self.terms.suite else "The contract"
            dataset.error = encodable(f"{subject} {refusal}")
        return dataset

    @cached_property
    def _expectations(self) -> list[Expectation]:
        expectations = expectations_of(self.terms, self.root) if self.terms else []
        check_expectations(expectations)
        return expectations

    def _fill(self, dataset: Dataset, reader: Reader, decimal: str) -> None:
        expectations, profile = self._expectations, Profile(reader.is_text, decimal)
        evaluator = Evaluator(expectations, profile, decimal, self.chunk)
        needs_objects = evaluator.keys != set()
        for batch in reader.batches():
            if needs_objects:
                batch.require_objects(dataset.records)
            dataset.records += len(batch)
            if profile.wants_more:
                profile.sample(batch, reader.bytes_read)
                if not profile.wants_more and type(batch.records(1)[0]) is dict:
                    reader.keep_only(evaluator.keys)
            if expectations:
                evaluator.add(batch, reader)
            if self.progress and (file := reader.stored) and (size := os.fstat(file.fileno()).st_size) > _LONG_RUN:
                self.progress(f"MB of {dataset.path}", file.tell() // _MEGABYTE, size // _MEGABYTE)
        if isinstance(reader, CsvReader):
            dataset.title = [encodable(" ".join(filter(None, row))) for row in reader.title if any(row)]
        if not dataset.records:
            self._refuse_if_empty(dataset.path, isinstance(reader, JsonReader) and reader.is_blank)
        if expectations:
            evaluator.finish()
            mark = decimal if reader.format == "csv" else None
            dataset.verdicts = [running.result(profile.names, mark) for running in evaluator.results]
            dataset.violations = evaluator.violations()
            dataset.great_expectations = validation_result(dataset.contract or "", evaluator.results)
        dataset.columns = profile.columns()

    def _refuse_if_empty(self, name: str, is_blank: bool) -> None:
        if self.terms and not self.terms.allow_empty and self.terms.count != 0:
            raise Refused("empty", "has zero records" + (": the file is empty" if is_blank else ""))
        if not self.terms and is_blank and not _JSON_LINES.search(name):
            raise Refused("malformed", "is empty, which is not valid JSON")


@contextmanager
def _collector_off() -> Iterator[None]:
    """Pause the garbage collector. Records hold no cycles, and collecting would double the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
