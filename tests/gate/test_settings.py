import pytest

from dagqa.config.loading import load_settings
from dagqa.errors import UsageError
from tests.support.projects import write_project


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("selct = []", "unknown key `tool.dagqa.selct`. Did you mean `select`?"),
        ('fail_on = "warning"', "Did you mean `fail-on`?"),
        ("zzz = 1", "The keys here are: airflow-version,"),
        ('dag."a.b".volatil = []', 'unknown key `tool.dagqa.dag."a.b".volatil`. Did you mean `volatile`?'),
        ('data = [{files = "x", notnull = []}]', "`tool.dagqa.data[0].notnull`. Did you mean `not-null`?"),
        ('dags = "dags"', "`tool.dagqa.dags`: Expected a list, got a string."),
        ('fail-on = "never"', "`tool.dagqa.fail-on` is 'never', but must be one of: error, warning."),
        ("limits.task-seconds = 0", "`tool.dagqa.limits.task-seconds`: Expected a number > 0"),
        ('dag.a.logical-date = "soon"', "`tool.dagqa.dag.a`: logical-date must be a date"),
        ('policy.dag-id-pattern = "("', "`tool.dagqa.policy`: dag-id-pattern is not a regular expression"),
        ('data = [{files = "x", between.stats.views.min = 0}]', 'needs quotes: "stats.views".'),
        ("dags = [", "cannot be read"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(tmp_path, table, expected):
    write_project(tmp_path, {"pyproject.toml": f"[tool.dagqa]\n{table}\n"})
    with pytest.raises(UsageError) as error:
        load_settings(tmp_path)
    assert "pyproject.toml" in str(error.value)
    assert expected in str(error.value)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("dagqa.toml", b'dags = ["x"]\n'),
        ("dagqa.toml", b'\xef\xbb\xbfdags = [\r\n"x"]\r\n\r\n'),
        ("dagqa.toml", b'[tool.dagqa]\ndags = ["x"]\n'),
        ("pyproject.toml", b'\xef\xbb\xbf[project]\r\nname = "a"\r\n[tool.dagqa]\r\ndags = ["x"]\r\n'),
    ],
)
def test_settings_are_found_from_a_subfolder_however_they_were_saved(tmp_path, name, content):
    write_project(tmp_path, {name: content, "sub/pyproject.toml": "[project]"})
    root, settings, file = load_settings(tmp_path / "sub")
    assert (root, settings.dags, file) == (tmp_path, ["x"], name)


def test_utf16_is_refused_by_name(tmp_path):
    write_project(tmp_path, {"dagqa.toml": "dags = []".encode("utf-16")})
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        load_settings(tmp_path)


def test_the_search_stops_at_the_top_of_the_repository(tmp_path):
    write_project(tmp_path, {"dagqa.toml": 'dags = ["x"]'})
    inner = write_project(tmp_path / "inner", {"dags/a.py": ""})
    root, settings, file = load_settings(inner / "dags")
    assert (root, settings.dags, file) == (inner, [], None)
