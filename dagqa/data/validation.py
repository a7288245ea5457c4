"""Validates one dataset: reads its records once, for the profile and for the evaluator."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from dagqa.config.contracts import Terms
from dagqa.data.evaluation import CHUNK_RECORDS, Evaluator, check_expectations
from dagqa.data.profile import Profile
from dagqa.data.results import validation_result
from dagqa.data.suite import Expectation, expectations_of
from dagqa.facts.data import Dataset
from dagqa.phrases import encodable
from dagqa.records import Refused, opened, require_objects
from dagqa.records.json import JsonReader
from dagqa.records.json_scanner import WINDOW

Progress = Callable[[str, int, int], None]

_MEGABYTE = 1024 * 1024
_LONG_RUN = 32 * _MEGABYTE
_LINE_SUFFIXES = (".jsonl", ".ndjson")


@dataclass
class Validator:
    """Holds datasets to one contract, or with `terms` None only to being well-formed."""

    terms: Terms | None
    root: Path
    progress: Progress | None = None
    chunk: int = CHUNK_RECORDS
    window: int = WINDOW

    def validate(self, name: str, source: Path | IO[bytes]) -> Dataset:
        """Validate one file. A fault of the data or of the contract is not raised: it is the dataset's `error`."""
        dataset = Dataset(encodable(name), contract=self.terms.name if self.terms else None)
        try:
            with _collector_off(), opened(source) as file:
                self._fill(dataset, file)
        except Refused as refusal:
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

    def _fill(self, dataset: Dataset, file: IO[bytes]) -> None:
        terms, expectations = self.terms, self._expectations
        reader, profile = JsonReader(file, self.window), Profile()
        evaluator = Evaluator(expectations, profile, self.chunk)
        needs_objects = evaluator.keys != set()
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        for batch in reader.batches(terms.records if terms else None, evaluator.columns, lenient=terms is None):
            if needs_objects:
                require_objects(batch, dataset.records)
            dataset.records += len(batch)
            if profile.wants_more:
                profile.sample(batch, reader.characters_read)
                if not profile.wants_more and type(batch[0]) is dict:
                    reader.keep_only(evaluator.keys)
            if expectations:
                evaluator.add(batch, reader.characters_read)
            if self.progress and size > _LONG_RUN:
                self.progress(f"MB of {dataset.path}", file.tell() // _MEGABYTE, size // _MEGABYTE)
        if not dataset.records:
            self._refuse_if_empty(dataset.path, reader.is_blank)
        if expectations:
            evaluator.finish()
            dataset.verdicts = [running.result(profile.names) for running in evaluator.results]
            dataset.violations = evaluator.violations()
            dataset.great_expectations = validation_result(dataset.contract or "", evaluator.results)
        dataset.columns = profile.columns()

    def _refuse_if_empty(self, name: str, is_blank: bool) -> None:
        if self.terms and not self.terms.allow_empty and self.terms.count != 0:
            raise Refused("empty", "has zero records" + (": the file is empty" if is_blank else ""))
        if not self.terms and is_blank and not name.lower().removesuffix(".gz").endswith(_LINE_SUFFIXES):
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
