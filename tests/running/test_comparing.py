import gzip
from collections import Counter
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagqa.facts.runs import Item
from dagqa.records.formats import read_file
from dagqa.records.tables import Rows
from dagqa.rerun import comparison
from dagqa.rerun.comparison import Comparison, holds_wall_clock
from dagqa.rerun.exclusions import Exclusions
from dagqa.rerun.state import Version

tables = st.lists(st.fixed_dictionaries({"id": st.integers(0, 3), "name": st.sampled_from(["a", "b", None])}))


def table(digest, rows, **options):
    return Version(digest, lambda: {"": Rows("row", lambda: rows, **options)})


def kinds(tmp_path, name, *contents):
    versions = []
    for number, content in enumerate(contents):
        (file := tmp_path / str(number)).write_bytes(content)
        versions.append(Version(str(number), lambda file=file: read_file(name, file, tmp_path)))
    return [difference.kind for difference in Comparison().between(Item(name), *versions)]


@given(tables, tables)
def test_tables_differ_exactly_when_their_bags_do(old, new):
    same = Counter((row["id"], row["name"]) for row in old) == Counter((row["id"], row["name"]) for row in new)
    assert (not list(Comparison().between(Item("t"), table("1", old), table("2", new)))) == same


@given(tables, st.data())
def test_a_volatile_field_and_the_order_never_matter(rows, data):
    changed = [row | {"name": "other"} for row in data.draw(st.permutations(rows))]
    assert not list(Comparison(Exclusions(["name"])).between(Item("t"), table("1", rows), table("2", changed)))


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("a.json", b'{"a": 1, "b": [1]}', b'\xef\xbb\xbf{\r\n"b": [1.0], "a": 1}', []),
        ("a.json", b"[1, 2]", b"[2, 1]", ["reordered"]),
        ("a.json", b'{"a": 1}', b'{"a": true}', ["changed"]),
        ("a.json", b'{"a": 1}', b'{"a": "1"}', ["changed"]),
        ("a.json", b"[1, 2]", b"[1, ", ["changed"]),
        ("a.json.gz", gzip.compress(b"[1]", mtime=1), gzip.compress(b"[ 1 ]", mtime=2), []),
        ("a.CSV", b"id;n\n1;a\n2;b\n", b'id;n\r\n2;"b"\r\n1;a\r\n', []),
        ("a.csv", b"1,a\n", b"1,a\n1,a\n", ["grew"]),
        ("a.txt", b"a\nb\n", b"b\na\n", ["reordered"]),
        ("a.bin", b"\0a", b"\0b", ["changed"]),
    ],
)
def test_files_compare_by_content(tmp_path, name, old, new, expected):
    assert kinds(tmp_path, name, old, new) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2025-01-02T00:01:23.5", True),
        ("2025-01-02 05:31:23", True),
        ("2025-01-02T01:01:23+01:00", True),
        (1735776083500, True),
        ("2025-01-02", False),
        ("2025-01-02T00:00:00+00:00", False),
        ("2025-01-03T00:01:23", False),
        (83, False),
        (None, False),
    ],
)
def test_only_the_time_of_a_run_is_the_wall_clock(value, expected):
    start = datetime(2025, 1, 2, 0, 1, 23, tzinfo=UTC).timestamp()
    assert holds_wall_clock(value, [(start, start + 1)]) == expected


def test_the_work_grows_in_step_with_rows_that_each_have_their_own_key(monkeypatch):
    encoded = []
    monkeypatch.setattr(comparison, "_text", lambda value: encoded.append(value) or repr(value).replace("'", '"'))
    old, new = ([{f"key{n}": {"at": moment}} for n in range(500)] for moment in ("then", "now"))
    (found,) = Comparison(None, "now".__eq__).between(Item("t"), table("1", old), table("2", new))
    assert (found.kind, len(found.fields)) == ("wall-clock", 500)
    assert len(encoded) < 5 * 500


def test_an_append_is_explained_from_one_reading_and_its_first_rows():
    read = Counter()

    def counted(size):
        rows = Rows("row", lambda: (read.update([size]) or {"id": str(n % 1000)} for n in range(size)))
        return Version(str(size), lambda: {"": rows})

    twice = Comparison()
    for _ in range(2):
        (found,) = twice.between(Item("t"), counted(1000), counted(2000))
    assert (found.kind, found.diff[-1], read) == ("grew", "+ … and 997 more", {1000: 1000, 2000: 2006})
