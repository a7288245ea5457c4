"""Names for findings that stay the same when lines move, so that a code host can tell old from new."""

import hashlib
from collections import Counter
from collections.abc import Iterator

from dagqa.findings import Finding
from dagqa.results import Results


def with_fingerprints(results: Results) -> Iterator[tuple[Finding, str]]:
    """No two are equal: GitLab would merge them."""
    seen: Counter[object] = Counter()
    for finding in results.findings:
        path = results.in_repository(finding.path)
        identity = (finding.rule, path, "".join(finding.code.split()), finding.dag_id, finding.task_id)
        seen[identity] += 1
        yield finding, hashlib.sha256(ascii((identity, seen[identity])).encode()).hexdigest()[:32]
