"""A CI job for the project, ready to paste."""

import json
import re
import shlex
import sys
from importlib.metadata import distribution
from string import Template

from dagqa.project import Project

JOBS = {
    "github": """\
# Save as .github/workflows/dagqa.yml
name: dagqa
on: [push, pull_request]
permissions:
  contents: read
jobs:
  dagqa:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "$python"
      - run: |
          $install
          $check --report dagqa.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: dagqa
          path: dagqa.html
""",
    "gitlab": """\
# Add to .gitlab-ci.yml
dagqa:
  image: python:$python
  script:
    - |
      $install
      $check --report dagqa.xml --report gl-code-quality-report.json
  artifacts:
    when: always
    reports:
      junit: dagqa.xml
      codequality: gl-code-quality-report.json
""",
}
UNKNOWN_SOURCE = "git+URL_OF_DAGQA"


def ci_job(host: str, project: Project, folder: str) -> str:
    source = _source()
    packages = [source]
    deployment = project.deployments[0]
    requirements = [path for path in (deployment.home, project.root) if (path / "requirements.txt").is_file()]
    if requirements and requirements[0].is_relative_to(project.root):
        within = project.name_of(requirements[0] / "requirements.txt")
        packages += ["-r", within if folder == "." else f"{folder}/{within}"]
    if version := deployment.airflow_version:
        packages.append(f"apache-airflow=={'.'.join(map(str, version))}{'.*' * (len(version) < 3)}")
    job = Template(JOBS[host]).substitute(
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        install=shlex.join(["pip", "install", *packages]),
        check=shlex.join(["dagqa", "check", *(() if folder == "." else ("--project", folder))]),
    )
    if source == UNKNOWN_SOURCE:
        job += "# Replace URL_OF_DAGQA with the address of dagqa's repository.\n"
    return job


def _source() -> str:
    """Where this dagqa came from, if another machine can get it there too."""
    origin = json.loads(distribution("dagqa").read_text("direct_url.json") or "{}")
    url = re.sub(r"^(https?://)[^/]*@", r"\1", origin.get("url", "file:"))
    if url.startswith("file:"):
        return UNKNOWN_SOURCE
    return f"git+{url}@{origin['vcs_info']['commit_id']}" if "vcs_info" in origin else url
