"""What is wrong with a dataset, in words. Findings and the exception of `validate` both use them."""

from collections.abc import Iterator
from dataclasses import dataclass

from dagqa.facts.data import Dataset, Kind, Refusal, Verdict
from dagqa.phrases import count

_OFFENDERS = 5
_FIXES: dict[Kind | Refusal, str] = {
    "null": "fill or drop these records before writing them, or allow a share of nulls with `mostly`.",
    "range": "correct or drop these records before writing them, or widen the contract's range.",
    "duplicate": "remove the duplicates before writing; look for overlapping pages or a join that multiplies rows.",
    "choice": "correct these records, or add their values to the contract.",
    "count": "check the source and its paging, or change the contract's count.",
    "column": "correct the name in the contract, or write the column. A nested field is spelt `parent.child`.",
    "other": "correct the data, or relax the expectation.",
    "crash": "give the expectation a column whose values it can judge, or take it out of the suite.",
    "malformed": "write it in one piece with json.dump, or one json.dumps to a line, in UTF-8.",
    "empty": "find out why nothing was written, or set `allow-empty` if that is normal.",
    "ambiguous": 'name the list of objects with `records`, such as "data.items", or "." for the object itself.',
    "too-large": "write smaller, flatter records, as an array or as JSON Lines.",
    "unreadable": "check the path and its permissions.",
    "contract": "correct the suite. Nothing is validated with it until then.",
}


@dataclass(frozen=True)
class Problem:
    kind: Kind | Refusal
    message: str
    detail: tuple[str, ...] = ()
    warns: bool = False

    @property
    def fix(self) -> str:
        return _FIXES[self.kind]

    def __str__(self) -> str:
        return "\n".join([self.message, *(f"  {line}" for line in self.detail), f"Fix: {self.fix}"])


def problems(dataset: Dataset) -> Iterator[Problem]:
    if dataset.refusal:
        yield Problem(dataset.refusal, f"{dataset.error}.", warns=dataset.passed)
    said = set()
    for verdict in dataset.verdicts:
        if not verdict.success and (sentence := _sentence(verdict)) not in said:
            said.add(sentence)
            yield Problem(verdict.kind, f"{dataset.path}: {sentence}.", _offenders(verdict), verdict.warns)


def _sentence(verdict: Verdict) -> str:
    if verdict.kind == "column":
        return str(verdict.observed)
    if verdict.kind == "crash":
        on = f" on {verdict.column}" if verdict.column else ""
        return f"Great Expectations could not judge {verdict.expectation}{on}: {str(verdict.observed).rstrip('.')}"
    if verdict.kind == "count":
        return f"the number of records is {verdict.observed}, not {verdict.asks}"
    if verdict.unexpected is None:
        observed = f"; the observed value is {verdict.observed}" if verdict.observed else ""
        return f"{verdict.column or 'the table'} fails {verdict.asks}{observed}"
    faults = {"null": f"is {verdict.asks.removeprefix('not ')}", "other": f"fails {verdict.asks}"}
    fault = faults.get(verdict.kind, f"is not {verdict.asks}")
    tolerated = 0 if verdict.mostly is None else 1 - verdict.mostly
    allowance = f" ({round(tolerated * 100, 6):g}% are tolerated)" if tolerated else ""
    records = count(verdict.considered or 0, "record")
    return f"{verdict.column} {fault} in {verdict.unexpected:,} of {records}{allowance}"


def _offenders(verdict: Verdict) -> tuple[str, ...]:
    first = verdict.offenders[:_OFFENDERS]
    if not first or verdict.kind == "crash":
        return ()
    left = (verdict.unexpected or 0) - len(first)
    more = f"and {left:,} more" if left > 0 else ""
    if verdict.kind == "null":
        numbers = ", ".join(str(offender.record) for offender in first)
        return (f"{'records' if len(first) > 1 else 'record'} {numbers} {more}".rstrip(),)
    lines = [f"record {each.record}: {each.value}" + (f" ({each.cause})" if each.cause else "") for each in first]
    return (*lines, more) if more else tuple(lines)
