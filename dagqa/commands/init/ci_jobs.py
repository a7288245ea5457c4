"""A CI job for the project, ready to paste."""

import json
import re
import shlex
import sys
from importlib.metadata import distribution, distributions
from pathlib import Path
from string import Template
from urllib.parse import unquote, urlsplit

from dagqa.commands.git import origin_of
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


def ci_job(host: str, project: Project, top: Path) -> str:
    """`top` is the top of the repository, where the job runs."""
    source, remark = _source_of_dagqa(top)
    packages = [source]
    deployment = project.deployments[0]
    requirements = [path for path in (deployment.home, project.root) if (path / "requirements.txt").is_file()]
    if requirements and requirements[0].is_relative_to(project.root):
        packages += ["-r", (requirements[0] / "requirements.txt").relative_to(top).as_posix()]
    airflow = _airflow_version(deployment.airflow_version or ())
    packages += [f"apache-airflow=={'.'.join(map(str, airflow))}{'.*' * (len(airflow) < 3)}"] if airflow else []
    # Airflow runs on Python 3.13 from 3.1 on.
    python = min(sys.version_info[:2], (3, 12)) if () < airflow < (3, 1) else sys.version_info[:2]
    folder = project.root.relative_to(top).as_posix()
    job = Template(JOBS[host]).substitute(
        python=".".join(map(str, python)),
        install=shlex.join(["pip", "install", *packages]),
        check=shlex.join(["dagqa", "check", *(() if folder == "." else ("--project", folder))]),
    )
    return f"{job}# {remark}\n" if remark else job


def _airflow_version(declared: tuple[int, ...]) -> tuple[int, ...]:
    """The project's own. The installed one fills in what the project leaves open."""
    for found in distributions(name="apache-airflow"):
        installed = tuple(map(int, re.findall(r"\d+", found.version)[:3]))
        return installed if installed[: len(declared)] == declared else declared
    return declared


def _source_of_dagqa(top: Path) -> tuple[str, str | None]:
    """What pip needs to install this dagqa again, and a remark if a CI runner may not reach that."""
    installed = distribution("dagqa")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if not origin:
        return f"dagqa=={installed.version}", "Point pip at the package index that you installed dagqa from."
    url, commit = origin["url"], origin.get("vcs_info", {}).get("commit_id")
    if url.startswith("file:"):
        path = Path(unquote(urlsplit(url).path))
        if path.is_relative_to(top) and not commit:
            return f"./{path.relative_to(top).as_posix()}", None
        if not (clone := origin_of(path)):
            source = f"git+{url}@{commit}" if commit else str(path)
            return source, "dagqa was installed from this machine. Put it where the job can reach it, and name that."
        url, commit = clone[0], commit or clone[1]
    source = f"git+{_without_credentials(url)}@{commit}" if commit else _without_credentials(url)
    return f"{source}#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else source, None


def _without_credentials(url: str) -> str:
    """The user of an SSH address, usually `git`, is no credential. Over HTTP a token may stand in its place."""
    parts = urlsplit(url)
    user = f"{parts.username}@" if parts.scheme == "ssh" and parts.username else ""
    return f"{parts.scheme}://{user}{parts.netloc.rpartition('@')[2]}{parts.path}"
