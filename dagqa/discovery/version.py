"""Which Airflow a project is written for, from its own files."""

import re
from collections.abc import Iterable
from pathlib import Path

from dagqa.errors import UsageError
from dagqa.source.files import read_text

Version = tuple[int, ...]

_NUMBER = r"([23](?:\.\d+){0,2})"
_PACKAGE = r"""(?<![\w-])apache[-_]airflow(?:[-_]core)?(?:\[[^\]]*\])?["']?\s*"""
_PINS = (
    rf'name = "apache-airflow"\s+version = "{_NUMBER}',
    rf"""{_PACKAGE}(?:\(?===?|=\s*(?:\{{[^}}]*?version\s*=\s*)?["']=*)\s*{_NUMBER}""",
    rf"apache/airflow:(?:slim-)?{_NUMBER}",
    rf"airflow/constraints-{_NUMBER}",
    rf"""\bAIRFLOW_VERSION\s*[=: ]\s*["']?{_NUMBER}""",
    r"/runtime:(3\.\d+)-\d",
    r"composer-[\d.]+-airflow-([23]\.\d+)",
)
_RANGES = (
    rf"""{_PACKAGE}(?:\(?~=|=\s*(?:\{{[^}}]*?version\s*=\s*)?["'][~^]=?)\s*([23])""",
    rf"""{_PACKAGE}(?:=\s*["'])?\(?>=?\s*(3)""",
    rf"""{_PACKAGE}(?:=\s*["'])?\(?>=?\s*(2)[\d.]*\s*,\s*<=?\s*(?:2|3(?:\.0)*(?![\d.]))""",
)
_ASTRO_RUNTIME = {11: (2, 9), 12: (2, 10), 13: (2, 11)}
_DOCKERFILES = ("[Dd]ockerfile*", "*.[Dd]ockerfile", "Containerfile")
_FILES = (
    *_DOCKERFILES,
    *("requirements*.txt", "requirements/*.txt", "pyproject.toml", "Pipfile", "setup.*", "*.lock", "constraints*.txt"),
    *(f"{folder}/{name}" for folder in ("docker", "docker/*") for name in _DOCKERFILES),
    ".env",
)

_ONLY_IN_3 = re.compile(rb"\nfrom airflow\.sdk\b|\nimport airflow\.sdk\b")
_ONLY_IN_2 = re.compile(
    rb"\nfrom airflow\.(?:contrib|operators\.dummy|operators\.\w+_operator |sensors\.\w+_sensor |hooks\.\w+_hook )"
    rb"|\nfrom airflow\.utils\.dates import days_ago"
)
_OLD_KEYWORD = re.compile(rb"schedule_interval=|provide_context=")


def parse_version(text: str) -> Version:
    if not re.fullmatch(_NUMBER, text.strip()):
        raise UsageError(f'airflow-version is {text!r}. Give a version of Airflow 2 or 3, such as "2.10" or "3".')
    return tuple(map(int, text.split(".")))


def installed_version() -> Version | None:
    from importlib.metadata import distributions

    numbers = (re.match(_NUMBER, each.version) for each in distributions(name="apache-airflow"))
    return next((parse_version(number[0]) for number in numbers if number), None)


def declared_version(folders: Iterable[Path], images: list[str]) -> Version | None:
    """What the nearest requirements file, lock file or image tag says."""
    for folder in folders:
        texts = [read_text(path) for name in _FILES for path in sorted(folder.glob(name))]
        text = re.sub(r"(?m)(?:^|\s)#.*", "", "\n".join([*texts, *images]))
        if "airflow" not in text.lower() and "runtime:" not in text:
            continue
        if match := re.search(r"astro-runtime:(\d+)\.", text):
            return _ASTRO_RUNTIME.get(int(match[1]), (2,))
        for pattern in _PINS + _RANGES:
            if match := re.search(pattern, text, re.IGNORECASE):
                return parse_version(match[1])
    return None


def version_by_imports(sources: Iterable[bytes]) -> Version | None:
    """The major version that most files need. A few stragglers are the ones at fault."""
    old = new = 0
    for source in sources:
        if _ONLY_IN_3.search(source := b"\n" + source):
            new += 1
        elif _ONLY_IN_2.search(source) or _OLD_KEYWORD.search(source):
            old += 1
    return None if old == new else (2,) if old > new else (3,)
