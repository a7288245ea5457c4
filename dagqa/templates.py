"""Takes a template apart with Jinja's own lexer, without rendering it. Jinja is imported only for a text with tags."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from dagqa.facts.source import UNKNOWN_PART, VARYING_PART
from dagqa.nondeterminism import nondeterminism_of

_KINDS = {"variable": "expression", "block": "statement", "comment": "comment", "raw": "raw"}
# The shapes of the tokens that lead one step further into a value, each with the position of the step's name.
_STEPS = {(".", "name", "(", "string", ")"): 3, ("[", "string", "]"): 1, (".", "name"): 1}
_MACROS = {"datetime": "datetime.datetime", "random": "random.random"}


class Token(NamedTuple):
    shape: str
    """An operator's own text. For any other token, Jinja's type: `name`, `string`, `integer` or `float`."""
    text: str
    start: int
    """Its offset in the part."""


class Part(NamedTuple):
    kind: str
    """`text`, `expression` for `{{ }}`, `statement` for `{% %}`, `comment`, or `raw` for a whole raw block."""
    text: str
    """As it is written, with its delimiters."""
    line: int
    tokens: tuple[Token, ...] = ()
    """What an expression or a statement holds, without whitespace."""

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(token.text for token in self.tokens)


class Reference(NamedTuple):
    """A name in a template with the attributes and keys that are taken from it. Keywords such as `if` count too."""

    path: tuple[str, ...]
    """`var.value.a`, `var.value['a']` and `var.value.get('a')` all give `("var", "value", "a")`."""
    spellings: tuple[str, ...]
    """How it is written, up to each step of the path."""
    part: Part
    following: tuple[Token, ...]
    """The rest of the part."""

    @property
    def is_alone(self) -> bool:
        return not self.following and self.part.text.startswith(self.spellings[-1], self.part.tokens[0].start)

    def arguments(self) -> dict[int | str, Any] | None:
        """Return the arguments by position or keyword, with None for one that is not a literal. None unless called."""
        import jinja2

        depths = accumulate((token.shape == "(") - (token.shape == ")") for token in self.following)
        last = next((token for token, depth in zip(self.following, depths, strict=True) if not depth), None)
        if last is None or last.shape != ")":
            return None
        try:
            tree = environment().parse(f"{{{{ f{self.part.text[self.following[0].start : last.start]}) }}}}")
        except (jinja2.TemplateSyntaxError, RecursionError):
            return None
        call = tree.find(jinja2.nodes.Call)
        given = [*enumerate(call.args), *((keyword.key, keyword.value) for keyword in call.kwargs)]
        return {key: _literal(node) for key, node in given}


def _literal(node: Any) -> Any:
    from jinja2 import nodes

    if isinstance(node, nodes.List | nodes.Tuple):
        return [_literal(item) for item in node.items]
    return node.value if isinstance(node, nodes.Const) else None


@cache
def environment() -> Any:
    """Return a Jinja environment with the syntax that Airflow's has by default."""
    import jinja2

    return jinja2.Environment(extensions=["jinja2.ext.do"])


def has_tags(text: str) -> bool:
    return "{{" in text or "{%" in text or "{#" in text


@lru_cache(maxsize=4096)
def split(template: str) -> tuple[Part, ...]:
    """Split a template into parts that add up to it, but for `\\r`. From a syntax error on, the rest is text."""
    if not has_tags(template):
        return (Part("text", template, 1),)
    from jinja2 import TemplateSyntaxError

    source = template.replace("\r\n", "\n").replace("\r", "\n")
    parts: list[Part] = []
    tokens: list[Token] = []
    done = opened = position = 0
    line = 1
    with suppress(TemplateSyntaxError):
        for _, kind, value in environment().lex(source):
            start = source.index(value, position)  # The lexer drops the whitespace before `{{-`.
            position = start + len(value)
            tag, _, edge = kind.partition("_")
            if edge == "begin":
                opened, tokens = start, []
            elif edge == "end":
                before, text = source[done:opened], source[opened:position].rstrip()
                parts += [Part("text", before, line)] if before else []
                parts.append(Part(_KINDS[tag], text, line + before.count("\n"), tuple(tokens)))
                done, line = opened + len(text), parts[-1].line + text.count("\n")
            elif kind not in ("whitespace", "data", "comment"):
                tokens.append(Token(value if kind == "operator" else kind, value, start - opened))
    return (*parts, Part("text", source[done:], line)) if source[done:] else tuple(parts)


@lru_cache(maxsize=4096)
def references(template: str) -> tuple[Reference, ...]:
    """Return every name that the template's expressions and statements use, in order."""
    return tuple(reference for part in split(template) for reference in _references_in(part))


def _references_in(part: Part) -> Iterator[Reference]:
    tokens, shapes = part.tokens, tuple(token.shape for token in part.tokens)
    for index, first in enumerate(tokens):
        if first.shape != "name" or shapes[index - 1 : index] == (".",):
            continue
        path, spellings, at = [first.text], [first.text], index + 1
        while step := next((each for each in _STEPS if _is_step(each, shapes[at : at + 5], tokens[at : at + 2])), None):
            path.append(tokens[at + _STEPS[step]].text.strip("'\""))
            at += len(step)
            spellings.append(part.text[first.start : tokens[at - 1].start] + tokens[at - 1].text)
        yield Reference(tuple(path), tuple(spellings), part, tokens[at:])


def _is_step(step: tuple[str, ...], shapes: tuple[str, ...], tokens: tuple[Token, ...]) -> bool:
    return shapes[: len(step)] == step and ("(" not in step or tokens[1].text == "get")


def varying_call(template: str) -> str | None:
    """Return the first call of a macro that reads the clock or draws by chance, such as `macros.datetime.now()`."""
    for found in references(template) if "macros" in template else ():
        if found.path[0] == "macros" and found.path[1:] and (given := found.arguments()) is not None:
            name = ".".join([_MACROS.get(found.path[1], found.path[1]), *found.path[2:]])
            if nondeterminism_of(name, len(given)):
                return f"{found.spellings[-1]}()"
    return None


def mask_expressions(template: str) -> str:
    """Put a marker in place of each expression, and drop statements and comments. Lines keep their numbers."""
    return "".join(map(_masked, split(template)))


def _masked(part: Part) -> str:
    if part.kind == "text":
        return part.text
    if part.kind == "raw":
        return part.text.partition("%}")[2].rpartition("{%")[0]
    marker = "" if part.kind != "expression" else VARYING_PART if varying_call(part.text) else UNKNOWN_PART
    return marker + "\n" * part.text.count("\n")
