"""Templated text, as far as it can be known without rendering it."""

import re

from dagqa.facts.source import HOLE, VARYING

CLOCK_MACRO = re.compile(r"macros\.(?:datetime\.(?:now|utcnow|today)|time\.time|uuid\.uuid[14]|random)\(")
_JINJA = re.compile(r"\{\{(?:(?!\{\{).)*?\}\}|\{([%#])(?:(?!\{[%#]).)*?\1\}", re.DOTALL)


def with_holes(template: str) -> str:
    """Each expression becomes a hole, and tags are dropped. Lines keep their numbers."""

    def fill(match: re.Match[str]) -> str:
        hole = "" if match[1] else VARYING if CLOCK_MACRO.search(match[0]) else HOLE
        return hole + "\n" * match[0].count("\n")

    return _JINJA.sub(fill, template) if "{" in template else template
