"""Templates taken apart without rendering, and the list of calls that vary."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagqa.facts.source import UNKNOWN_PART, VARYING_PART
from dagqa.nondeterminism import nondeterminism_of
from dagqa.templates import mask_expressions, references, split, varying_call

PIECES = ["{{", "}}", "{{-", "-}}", "{%", "%}", "{#", "#}", "{% raw %}", "{%- endraw -%}", "ds", ".", "get", "'", "}"]


@given(st.lists(st.sampled_from([*PIECES, " ", "\n", "(", ")", "[", "]", "'a'", "macros"])).map("".join))
def test_the_parts_add_up_to_any_template(template):
    parts = split(template)
    assert "".join(part.text for part in parts) == template
    for index, part in enumerate(parts):
        assert part.line == 1 + sum(earlier.text.count("\n") for earlier in parts[:index])
        assert all(part.text.startswith(token.text, token.start) for token in part.tokens)
    assert all(isinstance(found.arguments(), dict | None) for found in references(template))
    assert mask_expressions(template).count("\n") == template.count("\n")


def test_braces_in_a_string_a_comment_or_a_raw_block_end_nothing():
    template = "a {{ f('}}', {'k': {'j': 1}}) }}{# {{ b }} #}{% raw %}{{ c }}{% endraw %}{% if d -%}\n{{ e"
    assert [part.kind for part in split(template)] == ["text", "expression", "comment", "raw", "statement", "text"]
    assert mask_expressions(template) == f"a {UNKNOWN_PART}{{{{ c }}}}\n{{{{ e"


def test_a_reference_has_one_path_however_it_is_spelt():
    found = references("{{ var.value.a }} {{ var['value'].get('a') }} {{ 'var.value.b' }}")
    assert [(each.path, each.is_alone) for each in found] == [(("var", "value", "a"), True)] * 2
    assert found[1].spellings == ("var", "var['value']", "var['value'].get('a')")


def test_only_literal_arguments_are_known():
    pull, *_ = references("{{ ti.xcom_pull(['a', 'b' ~ c], key=f(')'), default=1) | upper }}")
    assert pull.arguments() == {0: ["a", None], "key": None, "default": 1}


def test_a_macro_varies_only_when_it_is_called():
    assert varying_call("{{ macros.datetime.now().year }}") == "macros.datetime.now()"
    assert mask_expressions("{{ macros.uuid.uuid4() }}") == VARYING_PART
    assert varying_call("macros.random() {{ 'macros.random()' }} {{ macros.time.strftime('%F', at) }}") is None


@pytest.mark.parametrize(
    ("name", "arguments", "kind"),
    [
        ("datetime.datetime.now", 1, "clock"),
        ("time.strftime", 1, "clock"),
        ("time.strftime", 2, None),
        ("numpy.random.default_rng", 0, "random"),
        ("numpy.random.default_rng", 1, None),
        ("random.seed", 1, None),
        ("secrets.compare_digest", 2, None),
        ("shop.calendar.today", 0, None),
    ],
)
def test_a_call_varies_by_its_qualified_name(name, arguments, kind):
    assert nondeterminism_of(name, arguments) == kind
