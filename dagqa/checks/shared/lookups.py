"""How templates ask for Variables."""

import re
from collections.abc import Iterable

from dagqa.checks.shared.templates import TaskTemplate

_KEY = r"""(?:\.(?!get\b)(?P<dotted>\w+)|\[['"](?P<indexed>[^'"]+)['"]\]|\.get\(['"](?P<got>[^'"]+)['"]\))"""
_LOOKUP = re.compile(rf"\bvar\.(?:value|json){_KEY}")
_INTO_TEXT = re.compile(rf"""\bvar\.value{_KEY}(?:\.(?P<part>[A-Za-z_]\w*)|\[['"](?P<item>[^'"]+)['"]\])""")
_AS_NUMBER = re.compile(rf"\bvar\.value{_KEY}\s*(?:[-+/]|[<>]=?)\s*\d")
_NO_ACCESSOR = re.compile(r"(?<=\{\{)\s*var\.(?!value\b|json\b|get\b)(?P<part>\w+)")
_OWN_VAR = re.compile(r"\b(for|set|macro)\b[^%]*\bvar\b")


def key_of(found: re.Match[str]) -> str:
    return found["dotted"] or found["indexed"] or found["got"]


def required_keys(each: TaskTemplate) -> Iterable[re.Match[str]]:
    """The lookups that have no default."""
    return _LOOKUP.finditer(each.code)


def parts_of_text(each: TaskTemplate) -> Iterable[re.Match[str]]:
    """`var.value.KEY.part`, where the part is not a method of text."""
    return (found for found in _INTO_TEXT.finditer(each.code) if not hasattr(str, found["part"] or "-"))


def texts_as_numbers(each: TaskTemplate) -> Iterable[re.Match[str]]:
    return _AS_NUMBER.finditer(each.code)


def missing_accessors(each: TaskTemplate) -> Iterable[re.Match[str]]:
    """`var.KEY`, unless the template has a `var` of its own."""
    return () if "var." not in each.code or _OWN_VAR.search(each.template.text) else _NO_ACCESSOR.finditer(each.code)
