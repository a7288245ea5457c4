"""Records string operations that parsing applies to a template, and that are meant for the text it renders to."""

from typing import Any

from dagqa.facts.source import TextOperation
from dagqa.source.python.machine import Machine
from dagqa.templates import split

_CHANGE_CASE = {"upper", "lower", "title", "capitalize", "casefold", "swapcase"}
_CUT = {"split", "rsplit", "partition", "rpartition"}
_REMOVE = {"replace", "removeprefix", "removesuffix", "strip", "lstrip", "rstrip"}
_PAD = {"zfill", "ljust", "rjust"}
_OF_PATHS = {"basename", "dirname", "splitext"}
_DATES = ("ds", "ts")


def note_operation(machine: Machine, text: Any, name: str, arguments: list[Any], result: Any) -> None:
    """`name` is that of a method or of a function of `os.path`, or `slice`."""
    if machine.task or machine.muted or not isinstance(text, str) or "{{" not in text:
        return
    given = arguments[0] if arguments and isinstance(arguments[0], str) else ""
    parts = split(text)
    if "{" in given or "}" in given or all(part.kind != "expression" for part in parts):
        return  # The code knows that it has a template.
    if len(parts) > 1:
        dated = any(part.words in [(date,) for date in _DATES] for part in parts)
        is_mistaken = name == "replace" and given == "-" and result == text and dated
    elif name == "slice":
        is_mistaken = result != text and str(result).strip() != text.strip("{} ")
    elif name in _REMOVE:
        is_mistaken = bool(given.strip()) and result == text  # One that changes it fills in a part of the template.
    else:
        is_mistaken = name in _CHANGE_CASE | _CUT | _PAD | _OF_PATHS
    if is_mistaken:
        pieces = result if isinstance(result, list | tuple) else [result]
        broken = tuple(piece for piece in pieces if isinstance(piece, str) and piece != text and "{{" in piece)
        shown = ":".join("" if end is None else str(end) for end in arguments) if name == "slice" else None
        shown = shown or ", ".join(map(repr, arguments))
        machine.notes.text_operations[TextOperation(text, name, shown, machine.trace, broken)] = None
