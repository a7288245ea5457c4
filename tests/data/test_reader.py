import gzip
import io
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagqa.config.contracts import Layout
from dagqa.records import Refused, json_scanner, values_of
from dagqa.records.formats import open_records
from dagqa.records.json import JsonReader

RECORDS = [{"id": n, "name": f'é}}, {{"id": {n}', "parts": [{"id": 0}, {"id": 1}]} for n in range(40)]
LINES = "\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS)
ARRAY = json.dumps(RECORDS, ensure_ascii=False)
WINDOWS = [7, 300, json_scanner.WINDOW]


def read(content, window=json_scanner.WINDOW, records=None, columns=(), lenient=False):
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(content if isinstance(content, bytes) else content.encode())
        layout = Layout(records=records)
        with open_records("a.json", Path(file.name), layout, columns, any_json=lenient, window=window) as reader:
            return list(reader)


def refusal(content, **options):
    with pytest.raises(Refused) as caught:
        read(content, **options)
    return caught.value


FORMS = {
    "array": ARRAY,
    "indented": json.dumps(RECORDS, indent=2),
    "compact": json.dumps(RECORDS, separators=(",", ":")),
    "lines": LINES,
    "crlf and blank lines": "\r\n \r\n" + LINES.replace("\n", "\r\n\r\n") + "\r\n",
    "cr": LINES.replace("\n", "\r"),
    "indented values in a row": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "envelope": json.dumps({"regions": ["FR"], "errors": [], "items": RECORDS, "page": {"links": [{"to": 1}]}}),
    "nested envelope": json.dumps({"took": 3, "hits": {"total": 40, "hits": RECORDS}}),
    "gzip": gzip.compress(LINES.encode()),
    "gzip of utf-16": gzip.compress(ARRAY.encode("utf-16")),
    **{encoding: ARRAY.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
}


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_records(form, window):
    assert read(FORMS[form], window) == RECORDS


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text('a}{,"\\\n\ud800é', max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner, max_size=2),
    max_leaves=5,
)
arrays = st.lists(st.dictionaries(st.sampled_from("ab"), values), max_size=8)


@settings(max_examples=60)
@given(arrays, st.integers(1, 80), st.sampled_from([None, 1]))
def test_an_array_is_read_as_json_reads_it(records, window, indent):
    assert read(json.dumps(records, indent=indent), window) == records


@settings(max_examples=150)
@given(arrays, st.integers(1, 80), st.integers(1, 200), st.sampled_from(["", ",", "}", '"', "0", "\t", "\\"]))
def test_a_damaged_array_is_refused_exactly_when_json_refuses_it(records, window, at, text):
    whole = json.dumps(records)
    at = 1 + at % (len(whole) - 1)
    damaged = whole[:at] + text + whole[at + 1 :]
    try:
        expected = json.loads(damaged)
    except ValueError:
        assert refusal(damaged, window=window).kind == "malformed"
    else:
        assert read(damaged, window) == expected


@pytest.mark.parametrize("fault", ['"a\tb"', '"\\x"', "01", "1.", "[1,]", "tru"])
def test_a_fault_in_a_field_that_is_not_kept_is_still_found(fault):
    rows = ['{"id": 1, "other": 0}'] * 50
    rows[30] = f'{{"id": 1, "other": {fault}}}'
    reader = JsonReader(io.BytesIO(("[" + ",\n".join(rows) + "]").encode()), window=200)
    with pytest.raises(Refused, match="line 31,"):
        for _ in reader.batches():
            reader.keep_only(["id"])


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[{"a": 1},\n {"a": 2},\n]', "at line 3, column 1: a comma comes before the closing ']'"),
        ('[{"a": 1}\n {"a": 2}]', "at line 2, column 2: expecting ',' or ']'"),
        ('[{"a": 1},\n {"a": "unfinis', "truncated: it ends at line 2, column 16"),
        ('[{"a": 1}, {"a": 2}', "truncated"),
        ('{"items": [{"a": 1}]', "truncated"),
        ('{"a": 1}\n{"a": 2}\n{a: 3}\n{"a": 4}\n', "at line 3, column 2"),
        ('{"a": 1}\n{"a": 2}{"a": 3}\n{"a": 4}\n', "at line 2, column 9: more text follows"),
        ('[{"a": 1}]\n[{"a": 1}]', "at line 2, column 1: more text follows the array"),
        ("<html>502</html>", "at line 1, column 1: expecting value (this looks like HTML or XML)"),
        (str([{"a": 1}]), "no single quotes"),
        ('[{"a": "é"}]'.encode("latin-1"), "not UTF-8"),
        (gzip.compress(ARRAY.encode())[:-20], "truncated or damaged gzip"),
    ],
)
def test_malformed_text_is_refused_with_its_place(content, cause, window):
    refused = refusal(content, window=window)
    assert refused.kind == "malformed"
    assert cause in str(refused)


def test_two_lists_must_be_told_apart():
    content = json.dumps({"items": [{"id": 1}], "related": [{"id": 2}]})
    assert "items, related" in str(refusal(content, columns=["id"]))
    assert read(content, records="related") == [{"id": 2}]
    assert read(content, records=".") == read(content, lenient=True) == [json.loads(content)]
    assert "did you mean related?" in str(refusal(content, records="relatd"))


def test_the_columns_tell_a_single_record_from_an_envelope():
    video = {"id": 1, "title": "a", "thumbnails": [{"url": "u"}], "tags": []}
    assert read(json.dumps(video), columns=["id", "title"]) == [video]
    assert read(json.dumps(video), columns=["url"]) == [{"url": "u"}]
    assert read('{"id": "request-1", "items": [{"id": 5}]}', columns=["id"]) == [{"id": 5}]
    assert read('{"total": 0, "items": []}', columns=["id"]) == []


def test_each_line_may_be_a_page():
    assert read('{"data": {"rows": [{"n": 1}]}}\n{"data": {"rows": [{"n": 2}]}}', records="data.rows") == [
        {"n": 1},
        {"n": 2},
    ]


@pytest.mark.parametrize(
    "content",
    ["[" * 100_000, '{"a":' * 100_000, '[{"a": 1}, {"a": "' + "x" * 3_000_000 + '"}]', '[{"a": ' + "9" * 5000 + "}]"],
    ids=["lists", "objects", "string", "digits"],
)
def test_input_past_the_limits_is_refused(content, monkeypatch):
    monkeypatch.setattr(json_scanner, "MAX_RECORD", 2**20)
    assert refusal(content).kind == "too-large"


def test_an_envelope_may_be_larger_than_a_record(monkeypatch):
    monkeypatch.setattr(json_scanner, "MAX_RECORD", 1000)
    assert read(FORMS["nested envelope"], window=100) == RECORDS


def test_a_dotted_name_reaches_nested_fields_and_keys_with_dots():
    records = [{"a": {"b": 1}}, {"a.b": 2}, {"a": None}, {"a": 5}, {}]
    assert values_of(records, "a.b") == [1, 2, None, None, None]
