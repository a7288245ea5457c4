"""Looks up the Airflow that a DAG file is meant for: its release, and the project's settings for it."""

from dagqa.facts import Facts
from dagqa.source.versions import Traits, traits_of


def traits(facts: Facts, path: str) -> Traits:
    return traits_of(facts.airflow_version(path))


def setting(facts: Facts, path: str, name: str) -> str | None:
    """Return the Airflow setting `name`, which is written SECTION__KEY."""
    return facts.project.deployment_of(path).env.get(f"AIRFLOW__{name}")


def number_setting(facts: Facts, path: str, name: str, default: int) -> int:
    text = setting(facts, path, name) or ""
    return int(text) if text.isdecimal() else default


def boolean_setting(facts: Facts, path: str, name: str, default: bool | None) -> bool | None:
    text = setting(facts, path, name)
    return default if text is None else text.strip().lower() in ("true", "t", "1")
