"""Writes video records like those of an API export, the same as a table, and a suite that they meet."""

import json
import random
from pathlib import Path

import numpy
import pyarrow
import pyarrow.csv
import pyarrow.parquet

WORDS = ["airflow", "pipeline", "café", "tutorial", "schedule", "backfill", "warehouse", "python", "quality"]
NOT_NULL = ("video_id", "title", "duration_s", "views")
RANGES = {"duration_s": (1, 43_200), "like_ratio": (0, 1), "views": (0, 10**11), "likes": (0, None)}


def write_records(path: Path, count: int) -> None:
    """One JSON array, 580 bytes a record. The judged fields are flat, because the peer cannot reach nested ones."""
    chance = random.Random(0)
    texts = [" ".join(chance.choices(WORDS, k=30)) for _ in range(1000)]
    with path.open("w", encoding="utf-8") as out:
        for number in range(count):
            views = int(chance.lognormvariate(8, 2))
            ratio = round(chance.random() / 5, 4)
            record = {
                "video_id": f"v{number:010d}",
                "title": chance.choice(texts)[:48],
                "description": chance.choice(texts),
                "published_at": f"2025-{chance.randint(1, 12):02d}-{chance.randint(1, 28):02d}T14:00:00Z",
                "duration_s": chance.randint(1, 7200),
                "views": views,
                "likes": int(views * ratio),
                "like_ratio": ratio,
                "channel": {"id": f"c{number % 500:05d}", "country": "FR"},
                "tags": chance.sample(WORDS, 4),
            }
            out.write((",\n" if number else "[\n") + json.dumps(record, ensure_ascii=False))
        out.write("\n]\n" if count else "[]\n")


def write_table(path: Path, count: int) -> None:
    """CSV of about 110 bytes a row, or Parquet. The peer holds it all in memory, so it has no long texts."""
    chance, size = numpy.random.default_rng(0), min(count, 1_000_000)
    titles = pyarrow.array(" ".join(chance.choice(WORDS, 5)) for _ in range(50_000))

    def rows(first: int) -> pyarrow.Table:
        views, ratio = chance.lognormal(8, 2, size).astype(int), (chance.random(size) / 5).round(4)
        return pyarrow.table(
            {
                "video_id": [f"v{number:010d}" for number in range(first, first + size)],
                "title": titles.take(chance.integers(0, len(titles), size)),
                "published_at": numpy.datetime64("2025-01-01T00:00:00") + chance.integers(0, 365 * 86_400, size),
                "duration_s": chance.integers(1, 7200, size),
                "views": views,
                "likes": (views * ratio).astype(int),
                "like_ratio": ratio,
                "channel_id": pyarrow.array(f"c{n:05d}" for n in range(500)).take(chance.integers(0, 500, size)),
                "country": pyarrow.array(["FR", "DE", "US"]).take(chance.integers(0, 3, size)),
            }
        )

    table = rows(0)
    with (pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter)(path, table.schema) as out:
        for first in range(0, count, size):
            out.write_table(rows(first) if first else table)


def write_suite(path: Path) -> None:
    nulls = [{"type": "expect_column_values_to_not_be_null", "kwargs": {"column": name}} for name in NOT_NULL]
    ranges = [
        {"type": "expect_column_values_to_be_between", "kwargs": {"column": name, "min_value": low, "max_value": high}}
        for name, (low, high) in RANGES.items()
    ]
    path.write_text(json.dumps({"name": "videos", "expectations": nulls + ranges}, indent=2))
