"""The tallies of a dataset, in the shape of Great Expectations' own ExpectationSuiteValidationResult."""

from collections.abc import Sequence
from typing import Any

from dagqa.data import gx
from dagqa.data.showing import as_strict_json, brief
from dagqa.data.tally import Tally


def validation_result(suite_name: str, tallies: Sequence[Tally]) -> dict[str, Any]:
    met = sum(tally.passed for tally in tallies)
    result = {
        "success": met == len(tallies),
        "suite_name": suite_name,
        "results": [_expectation_result(tally) for tally in tallies],
        "statistics": {
            "evaluated_expectations": len(tallies),
            "successful_expectations": met,
            "unsuccessful_expectations": len(tallies) - met,
            "success_percent": _percent(met, len(tallies)),
        },
        "suite_parameters": {},
        "meta": {"great_expectations_version": gx.version()},
    }
    return dict(as_strict_json(result))


def _expectation_result(tally: Tally) -> dict[str, Any]:
    expectation = tally.expectation
    cause = f"No record has the column {tally.absent}." if tally.absent else tally.exception
    return {
        "success": tally.passed,
        "expectation_config": {"type": expectation.type, "kwargs": expectation.kwargs, "meta": expectation.meta},
        "result": _counts(tally) if tally.counts else tally.observed,
        "meta": {},
        "exception_info": {"raised_exception": bool(cause), "exception_message": cause, "exception_traceback": None},
    }


def _counts(tally: Tally) -> dict[str, Any]:
    records, unexpected = tally.counts["element_count"], tally.counts["unexpected_count"]
    return {
        **tally.counts,
        "missing_percent": _percent(tally.counts["missing_count"], records),
        "unexpected_percent": _percent(unexpected, tally.considered),
        "unexpected_percent_total": _percent(unexpected, records),
        "unexpected_percent_nonmissing": _percent(unexpected, tally.considered),
        "partial_unexpected_list": list(map(brief, tally.offenders.values())),
        "partial_unexpected_index_list": list(tally.offenders),
    }


def _percent(part: int, whole: int) -> float | None:
    return part / whole * 100 if whole else None
