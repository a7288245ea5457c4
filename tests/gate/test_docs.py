import re
from pathlib import Path

import msgspec
import pytest

from dagqa.config.loading import load_settings
from dagqa.config.settings import DagSettings, Limits, Policy, Settings
from tests.support.gate import ci_job_errors, dag, places
from tests.support.projects import lint, write_project

REPOSITORY = Path(__file__).parents[2]
DOCS = REPOSITORY / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)


def test_every_setting_is_documented_and_the_example_loads(tmp_path):
    text = (DOCS / "configuration.md").read_text()
    keys = {
        field.encode_name
        for table in (Settings, Limits, Policy, DagSettings)
        for field in msgspec.structs.fields(table)
    }
    assert {key for key in keys if not re.search(rf"`{key}[`.]", text)} == set()
    write_project(tmp_path, {"pyproject.toml": blocks("configuration.md", "toml")[0]})
    assert load_settings(tmp_path)[1].require_verified == ["orders"]


def test_the_team_rule_works(tmp_path):
    files = {
        "team_rules.py": blocks("contributing.md", "python")[0],
        "pyproject.toml": blocks("contributing.md", "toml")[0],
    }
    described = dag("b").replace("None", "None, description='Orders.'")
    results = lint(tmp_path, {**files, "dags/a.py": dag("a"), "dags/b.py": described})
    assert places(results) == [("dags/a.py", 2, "dag-without-description")]


@pytest.mark.parametrize(
    ("text", "schema"),
    [
        (blocks("ci.md", "yaml")[1], "github-workflows"),
        (blocks("ci.md", "yaml")[2], "gitlab-ci"),
        ((REPOSITORY / ".github/workflows/ci.yml").read_text(), "github-workflows"),
    ],
    ids=["github", "gitlab", "our own"],
)
def test_ci_jobs_meet_their_schemas(text, schema):
    assert ci_job_errors(text, schema) == []


@pytest.mark.parametrize("page", [REPOSITORY / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
