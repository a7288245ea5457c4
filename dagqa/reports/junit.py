"""JUnit XML, with a case for each file and check."""

from xml.etree import ElementTree

from dagqa.findings import Finding
from dagqa.phrases import one_line
from dagqa.reports.terminal import Style, format_findings
from dagqa.reports.wording import skip_message
from dagqa.results import Outcome, Results


def render(results: Results) -> str:
    by_item = results.by_item()
    cases = {
        (file.path, check): (outcome, by_item.get((file.path, check), []))
        for file in results.files
        for check, outcome in file.checks.items()
    }
    for dataset in results.data if results.mode == "data" else ():
        key = (dataset.file or dataset.path, "data")
        if dataset.suite or key not in cases:  # The finding about a faulty suite is a case of its own.
            cases[key] = (Outcome("not-verified", dataset.error) if dataset.suite else Outcome("passed"), [])
    for finding in by_item.get(None, []):
        cases.setdefault((finding.path, finding.check), (Outcome("passed"), []))[1].append(finding)

    root = ElementTree.Element("testsuites", name="dagqa")
    suite = ElementTree.SubElement(root, "testsuite", name="dagqa", tests=str(len(cases)), errors="0", time="0")
    suite.extend([_case(results, path, check, *case) for (path, check), case in cases.items()])
    suite.set("failures", str(len(suite.findall("testcase/failure"))))
    suite.set("skipped", str(len(suite.findall("testcase/skipped"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _case(results: Results, path: str, check: str, outcome: Outcome, findings: list[Finding]) -> ElementTree.Element:
    file = one_line(results.in_repository(path))
    case = ElementTree.Element("testcase", classname=one_line(path), name=check, file=file, time="0")
    text = format_findings(findings, Style(), in_full=True)
    if failing := [finding for finding in findings if results.fails(finding)]:
        ElementTree.SubElement(case, "failure", message=one_line(failing[0].message), type=failing[0].rule).text = text
        return case
    if outcome.status == "not-verified":
        ElementTree.SubElement(case, "skipped", message=skip_message(outcome))
    if findings:
        ElementTree.SubElement(case, "system-out").text = text
    return case
