"""The parts of a template's text."""

import re

from dagqa.source.versions import CONTEXT_NAMES

CONTEXT_NAME = "|".join(sorted(CONTEXT_NAMES))
CONTEXT_EXPRESSION = re.compile(rf"\{{\{{-?\s*\(?(?:{CONTEXT_NAME})\b[^{{}}]*\}}\}}")
"""An expression that starts with a name of Airflow's, and so is surely meant for Airflow."""
_VERBATIM = re.compile(r"\{%-?\s*raw\s*-?%\}.*?\{%-?\s*endraw\s*-?%\}|\{#.*?#\}", re.DOTALL)
_EXPRESSION = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)


def without_verbatim(text: str) -> str:
    return _VERBATIM.sub("", text)


def expressions(text: str) -> str:
    """Only what Jinja evaluates."""
    return "\n".join(_EXPRESSION.findall(without_verbatim(text)))
