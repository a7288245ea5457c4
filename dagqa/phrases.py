"""Small pieces of the sentences that users read."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import timedelta

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Control characters spelt out, so that they cannot steer a terminal or break XML. Newlines and tabs stay."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], shown: int = 5) -> str:
    """`a, b, c and 7 more`. Unlike `listed`, it keeps repeats and has no "and" in a short list."""
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def timedelta_arguments(length: timedelta) -> str:
    """`days=1, hours=2`, as one would write it."""
    size, sign = abs(length), -1 if length < timedelta(0) else 1
    parts = {
        "days": size.days,
        "hours": size.seconds // 3600,
        "minutes": size.seconds // 60 % 60,
        "seconds": size.seconds % 60,
    }
    return ", ".join(f"{unit}={sign * number}" for unit, number in parts.items() if number) or "0"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def listed(names: Iterable[str], most: int = 4) -> str:
    """`a, b and c`, cut short when there are many."""
    words = list(dict.fromkeys(names))
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def program_of(command: str) -> str:
    """What a message calls a command line. The variables that are set before the program may hold secrets."""
    rest = re.sub(r"""^(?:\s*(?:export\s+)?\w+=(?:"[^"]*"|'[^']*'|\S)*(?:\s*&&)?)*""", "", command)
    return next(iter(rest.split()), "").rpartition("/")[2]


def is_misspelling(key: str, other: str) -> bool:
    """Tell whether a record's key is a slip for another.

    Keys that differ in their numbers, as dates do, or by a prefix, as "paid" and "unpaid" do, are other data.
    """
    from difflib import SequenceMatcher

    if re.findall(r"\d", key) != re.findall(r"\d", other) or abs(len(key) - len(other)) > 1:
        return False
    is_reordered = sorted(key) == sorted(other)
    return is_reordered or SequenceMatcher(None, key.casefold(), other.casefold()).ratio() > 0.85


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that was probably meant: one spelt much the same, else one with the same last dotted part."""
    from difflib import get_close_matches

    def folded(text: str) -> str:
        return text.casefold().replace("_", "-")

    others = {folded(other): other for other in sorted(known) if other != name}
    last_part = folded(name).rpartition(".")[2]
    close = get_close_matches(folded(name), others, n=1, cutoff=0.66)
    close += [other for other in others if other.rpartition(".")[2] == last_part]
    return others[close[0]] if close else None


def did_you_mean(name: str, known: Iterable[str], quote: str = "") -> str:
    """A sentence to add to a message, or nothing."""
    meant = nearest(name, known)
    return f" Did you mean {quote}{meant}{quote}?" if meant else ""


def suggestion(name: str, names: Iterable[str]) -> str:
    """A remark to put before a message's full stop, or nothing."""
    meant = nearest(name, names)
    return f" (did you mean {encodable(meant)}?)" if meant else ""


def encodable(text: str) -> str:
    """Spell out half a surrogate pair, which JSON can hold and no report can."""
    return text.encode(errors="backslashreplace").decode()


def toml_key(name: str) -> str:
    """Return a name as a key of a TOML table, in quotes if it needs them."""
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)
