"""SARIF 2.1.0, for code scanning."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from dagqa.findings import Finding
from dagqa.reports.json import dumps
from dagqa.reports.wording import plain_explanation, unverified
from dagqa.results import Results

SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


def render(results: Results) -> str:
    examples = {finding.rule: finding for finding in results.findings}
    indexes = {name: index for index, name in enumerate(examples)}
    notices = [f"Not verified: {', '.join(paths)}: {reason}" for reason, paths in unverified(results).items()]
    run = {
        "tool": {
            "driver": {
                "name": "dagqa",
                "version": version("dagqa"),
                "rules": [_rule(finding, results.manuals.get(name) or name) for name, finding in examples.items()],
            }
        },
        "invocations": [
            {
                "executionSuccessful": not results.crashed,
                "toolExecutionNotifications": [
                    {"level": "note", "message": _message(text)} for text in (*results.notes, *notices)
                ],
            }
        ],
        "results": [
            {
                "ruleId": finding.rule,
                "ruleIndex": indexes[finding.rule],
                "level": "error" if results.fails(finding) else "warning",
                "message": _message(plain_explanation(finding)),
                "locations": [_location(results, finding.path, finding.line)],
                "relatedLocations": [
                    {"id": number, **_location(results, place.path, place.line)}
                    for number, place in enumerate(finding.via, 1)
                ],
                "partialFingerprints": {"dagqa/v1": fingerprint},
            }
            for finding, fingerprint in with_fingerprints(results)
        ],
    }
    return dumps({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(finding: Finding, manual: str) -> dict[str, Any]:
    summary = manual.partition("\n")[0]
    return {
        "id": finding.rule,
        "shortDescription": {"text": summary},
        "fullDescription": {"text": " ".join(manual.partition("\nBad:")[0].split())},
        "help": {"text": manual, "markdown": manual},
        "properties": {"tags": [finding.check]},
    }


def _message(text: str) -> dict[str, str]:
    """In a SARIF message `[text](target)` is a link and `{0}` a placeholder."""
    text = re.sub(r"\[([^\[\]]*)\](?=\()", r"\\[\1\\]", text)
    return {"text": text.replace("{", "{{").replace("}", "}}")}


def _location(results: Results, path: str, line: int) -> dict[str, Any]:
    uri = quote(os.fsencode(results.in_repository(path)))
    artifact = {"uri": f"file://{uri}"} if uri.startswith("/") else {"uri": uri, "uriBaseId": "%SRCROOT%"}
    return {"physicalLocation": {"artifactLocation": artifact, "region": {"startLine": max(line, 1)}}}


def with_fingerprints(results: Results) -> Iterator[tuple[Finding, str]]:
    """Name each finding in a way that survives moved lines. No two names are equal: GitLab would merge them."""
    seen: Counter[object] = Counter()
    for finding in results.findings:
        path = results.in_repository(finding.path)
        identity = (finding.rule, path, "".join(finding.code.split()), finding.dag_id, finding.task_id)
        seen[identity] += 1
        yield finding, hashlib.sha256(ascii((identity, seen[identity])).encode()).hexdigest()[:32]
