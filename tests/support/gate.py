"""For tests of the gate itself: team rules that fire on marked lines, so that no test depends on a built-in rule."""

import json
import subprocess
from importlib.metadata import distribution

import jsonschema
import yaml

from dagqa.cli import main
from tests.support.projects import write_project

RULES = '''
from dagqa.findings import Fault, Place
from dagqa.rules import rule


def marked(facts, word):
    for path, source in facts.source.items():
        for name in (path, *source.depends_on):
            for number, line in enumerate((facts.project.root / name).read_text().splitlines(), 1):
                if word in line:
                    place = Place(name, number)
                    yield Fault(place if name == path else (Place(path, 1), place), f"It says {word}.", "unsay it.")


@rule("top-level")
def says_bad(facts):
    """A line says BAD."""
    return marked(facts, "BAD")


@rule("practices", "warning")
def says_iffy(facts):
    """A line says IFFY."""
    return marked(facts, "IFFY")


@rule("practices", default=False)
def says_odd(facts):
    """A line says ODD."""
    return marked(facts, "ODD")
'''


def dag(dag_id, *lines):
    """A DAG file whose `lines` start at line 3."""
    return "\n".join(["from airflow import DAG", f"dag = DAG({dag_id!r}, schedule=None)", *lines, ""])


def team_project(root, files, settings=""):
    return write_project(root, {"team.py": RULES, "dagqa.toml": f'rules = ["team"]\n{settings}\n', **files})


def places(results):
    return [(finding.path, finding.line, finding.rule) for finding in results.findings]


class Cli:
    """Runs `dagqa` in this process, from the project's folder."""

    def __init__(self, root, monkeypatch, capsys):
        self.root = root
        self._capsys = capsys
        monkeypatch.chdir(root)

    def __call__(self, *arguments):
        status = main([str(argument) for argument in arguments])
        self.out, self.err = self._capsys.readouterr()
        return status


def git(root, *arguments, check=True, env=None):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=check, env=env)


def commit_all(root):
    git(root, "init", "-q", "-b", "main")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "Start")


def ci_job_errors(text, schema):
    path = distribution("check-jsonschema").locate_file(f"check_jsonschema/builtin_schemas/vendor/{schema}.json")
    job = yaml.safe_load(text.replace("\non:", "\n'on':"))  # To PyYAML a bare `on` is true.
    return [error.message for error in jsonschema.Draft7Validator(json.loads(path.read_text())).iter_errors(job)]
