"""The findings that a team has accepted for now."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path

import msgspec
from msgspec import Struct

from dagqa.errors import UsageError
from dagqa.facts.runs import GREW, general_name
from dagqa.findings import CHECKS, Finding, file_holding
from dagqa.phrases import some
from dagqa.results import KnownFinding, Mode
from dagqa.secrets import mask_code

VERSION = 2


class Baseline(Struct, forbid_unknown_fields=True):
    version: int
    findings: list[KnownFinding]


class _Match(IntEnum):
    """How much an entry has in common with a finding on the same code."""

    NONE = 0
    CODE = 1
    TASK = 2
    MESSAGE = 3


def read_baseline(path: Path) -> list[KnownFinding]:
    if not path.exists():
        return []
    try:
        baseline = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Baseline)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is not a baseline: {error}. `dagqa baseline` writes it afresh.") from None
    if not 1 <= baseline.version <= VERSION:
        raise UsageError(f"{path} has version {baseline.version}, and this dagqa reads 1 to {VERSION}. Upgrade dagqa.")
    return baseline.findings


def entries_for(runs: dict[Mode, list[Finding]], kept: Iterable[KnownFinding] = ()) -> list[KnownFinding]:
    """One entry for each finding, however many kinds of run saw it."""
    entries = list(kept)
    for mode, findings in runs.items():
        earlier = _by_code(entries)
        for finding in findings:
            entry = _entry(finding, mode)
            twins = (old for old in earlier[_code(entry)] if mode not in old.seen_by and _same_task(old, entry))
            if twin := next(twins, None):
                twin.seen_by.append(mode)
                twin.files = sorted({*twin.files, *entry.files})
            else:
                entries.append(entry)
    return sorted(entries, key=_identity)


def without(entries: list[KnownFinding], mended: list[KnownFinding], mode: Mode) -> list[KnownFinding]:
    """Without the entries that this kind of run no longer sees, unless the other kind still does."""
    gone = Counter(map(_identity, mended))
    kept = []
    for entry in entries:
        seen_by = entry.seen_by
        if mode in seen_by and gone[_identity(entry)] > 0:
            gone[_identity(entry)] -= 1
            seen_by = [other for other in seen_by if other != mode]
        if seen_by:
            kept.append(msgspec.structs.replace(entry, seen_by=seen_by))
    return kept


def render_baseline(entries: list[KnownFinding]) -> str:
    return msgspec.json.format(msgspec.json.encode(Baseline(VERSION, entries))).decode() + "\n"


def split(
    findings: list[Finding], entries: list[KnownFinding], mode: Mode
) -> tuple[list[Finding], list[Finding], list[KnownFinding]]:
    """The new findings, the known ones, and the entries that no finding matched. An entry excuses one finding."""
    unmatched = _by_code(entries)
    new, known = findings, []
    # Closest matches first, so that of two findings on like lines the one that is really new is reported.
    for closeness in (_Match.MESSAGE, _Match.TASK, _Match.CODE):
        waiting, new = new, []
        for finding in waiting:
            seen = _entry(finding, mode)
            candidates = unmatched[_code(seen)]
            index = next((i for i, old in enumerate(candidates) if _closeness(old, seen, finding) >= closeness), None)
            if index is None:
                new.append(finding)
            else:
                known.append(finding)
                del candidates[index]
    return (
        [_with_news(finding, unmatched, mode) for finding in new],
        known,
        [entry for group in unmatched.values() for entry in group],
    )


def is_about(entry: KnownFinding, finding: Finding) -> bool:
    """Tell whether a new finding holds some of what an entry accepted, which is then not mended."""
    is_same_task = (entry.dag_id, entry.task_id) == (finding.dag_id, finding.task_id)
    return is_same_task and not set(entry.state).isdisjoint(finding.state)


def _closeness(old: KnownFinding, seen: KnownFinding, finding: Finding) -> _Match:
    if CHECKS[finding.check].breaks_file and not set(seen.files) <= set(old.files):
        return _Match.NONE  # One more file is broken by it.
    if _uncovered(old, seen):
        return _Match.NONE
    if _same_task(old, seen):
        return _Match.MESSAGE if old.message == seen.message else _Match.TASK
    # The source alone may not tell a DAG's id, so the other kind of run may have recorded it with another.
    return _Match.NONE if seen.seen_by[0] in old.seen_by else _Match.CODE


def _uncovered(old: KnownFinding, seen: KnownFinding) -> list[str]:
    """Return the state of a finding that an entry does not cover."""
    if old.state:
        return [name for name in seen.state if name not in old.state and name + GREW not in old.state]
    # Version 1 has only a message. It names one thing, and what else differed then went unrecorded.
    named = [name for name in seen.state if general_name(name).removesuffix(GREW) in general_name(old.message)]
    if any(name.endswith(GREW) for name in named):
        return []
    return [name for name in seen.state if not named or name.endswith(GREW)]


def _with_news(finding: Finding, unmatched: dict[tuple[str, str, str], list[KnownFinding]], mode: Mode) -> Finding:
    """Say what is new about a finding whose line the baseline knows."""
    seen = _entry(finding, mode)
    old = next((old for old in unmatched.get(_code(seen), ()) if _same_task(old, seen)), None)
    news = [f"New since the baseline: {some(names)}."] if old and (names := _uncovered(old, seen)) else []
    return msgspec.structs.replace(finding, detail=(*finding.detail, *news))


def _entry(finding: Finding, mode: Mode) -> KnownFinding:
    code = " ".join(finding.code.split())
    files = sorted({place.path for place in finding.via} - {finding.path})
    return KnownFinding(
        finding.path,
        finding.rule,
        code,
        finding.message,
        [mode],
        finding.dag_id,
        finding.task_id,
        files,
        sorted(finding.state),
    )


def _code(entry: KnownFinding) -> tuple[str, str, str]:
    # A formatter changes quotes, spaces and trailing commas, and another release of dagqa may have masked less.
    # It may also have recorded no code for a file in an archive.
    code = mask_code(entry.code).partition(" # ")[0] if file_holding(entry.path) == entry.path else ""
    return entry.path, entry.rule, "".join(code.replace("'", '"').split()).rstrip(",")


def _identity(entry: KnownFinding) -> tuple[str, ...]:
    return *_code(entry), entry.dag_id or "", entry.task_id or "", entry.message


def _same_task(one: KnownFinding, other: KnownFinding) -> bool:
    return (one.dag_id, one.task_id) == (other.dag_id, other.task_id)


def _by_code(entries: Iterable[KnownFinding]) -> dict[tuple[str, str, str], list[KnownFinding]]:
    grouped = defaultdict(list)
    for entry in entries:
        grouped[_code(entry)].append(entry)
    return grouped
