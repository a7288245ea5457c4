"""GitLab's Code Quality report."""

from dagqa.reports.json import dumps
from dagqa.reports.sarif import with_fingerprints
from dagqa.results import Results


def render(results: Results) -> str:
    return dumps(
        [
            {
                "description": f"{finding.message} Fix: {finding.fix}",
                "check_name": finding.rule,
                "fingerprint": fingerprint,
                "severity": "major" if results.fails(finding) else "minor",
                "location": {"path": results.in_repository(finding.path), "lines": {"begin": finding.line}},
            }
            for finding, fingerprint in with_fingerprints(results)
        ]
    )
