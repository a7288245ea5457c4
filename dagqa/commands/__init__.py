"""One module for each subcommand, with `add_arguments(parser)` and `run(arguments)`. Its docstring is its help.

Here are the options that they and the pytest plugin share. pytest imports this on every run: keep it light.
"""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dagqa.options import Options


def add_shared_options(add: Callable[..., object], prefix: str, runs_tasks: bool = True) -> None:
    """Add the options of a check. Their `prefix` is `--` for dagqa's commands, and `--dagqa-` for pytest."""
    lists: dict[str, Any] = {"action": "extend", "type": names, "default": [], "metavar": "NAMES"}
    add(f"{prefix}select", **lists, help="run only these checks or rules, comma-separated")
    add(f"{prefix}ignore", **lists, help="leave out these checks or rules")
    add(
        f"{prefix}report",
        action="append",
        default=[],
        metavar="FILE",
        help="write a report; repeatable. The name gives the format: .json, .html, .md, .xml (JUnit), .sarif, "
        "gl-code-quality-report.json",
    )
    add(f"{prefix}changed-since", metavar="REF", help="check only what changes since this git ref can have affected")
    add(f"{prefix}no-cache", action="store_true", help="neither read nor write the cache")
    if runs_tasks:
        add(f"{prefix}explore", type=count, default=0, metavar="N", help="also try N generated stories for each DAG")


def options_from(values: Mapping[str, Any], files: frozenset[str] | None, prefix: str = "") -> Options:
    from dagqa.options import Options

    return Options(
        files=files,
        select=tuple(values[f"{prefix}select"]),
        ignore=tuple(values[f"{prefix}ignore"]),
        cache=not values[f"{prefix}no_cache"],
        explore=values.get(f"{prefix}explore", 0),
        under_pytest=bool(prefix),
    )


def names(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def add_project_option(parser: ArgumentParser) -> None:
    parser.add_argument("--project", type=_folder, default=".", metavar="DIR", help="the project, if not this folder's")


def add_run_options(parser: ArgumentParser) -> None:
    parser.add_argument("--date", type=_moment, help="the logical date: 2025-03-01, or 2025-03-01T06:00")
    parser.add_argument(
        "--param",
        action="append",
        type=_pair,
        default=[],
        metavar="NAME=VALUE",
        help="a Param or a key of conf; repeatable. The value is read as JSON, unless the Param holds text",
    )


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a date, such as 2025-03-01 or 2025-03-01T06:00") from None


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError("write it as NAME=VALUE")
    return name, value


def _folder(text: str) -> Path:
    from dagqa.errors import UsageError

    if not Path(text).is_dir():
        raise UsageError(f"--project names {text}, which is not a folder.")
    return Path(text).resolve()
