"""What each trigger rule makes of its upstream instances' states. Tests hold this equal to Airflow's scheduler."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Decision = Literal["run", "wait", "skipped", "upstream_failed"]


@dataclass(frozen=True)
class Upstream:
    """Counts of instances. An unfinished one is in `total` alone."""

    total: int
    success: int
    skipped: int
    failed: int
    upstream_failed: int

    @classmethod
    def of(cls, states: Counter[str | None]) -> "Upstream":
        return cls(states.total(), *(states[name] for name in ("success", "skipped", "failed", "upstream_failed")))

    @property
    def broken(self) -> int:
        return self.failed + self.upstream_failed

    @property
    def done(self) -> bool:
        return self.success + self.skipped + self.broken == self.total


def _first(*cases: tuple[object, Decision]) -> Decision:
    return next((decision for holds, decision in cases if holds), "wait")


def all_success(up: Upstream) -> Decision:
    return _first((up.broken, "upstream_failed"), (up.skipped, "skipped"), (up.done, "run"))


def all_done_setup_success(up: Upstream, setups: Upstream) -> Decision:
    if not up.done:
        return "wait"
    return _first(
        (setups.success or not setups.total, "run"),
        (setups.skipped == setups.total, "skipped"),
        (True, "upstream_failed"),
    )


RULES: dict[str, Callable[[Upstream], Decision]] = {
    "always": lambda up: "run",
    "all_success": all_success,
    "all_failed": lambda up: _first((up.success or up.skipped, "skipped"), (up.done, "run")),
    "all_done": lambda up: _first((up.done, "run")),
    "all_skipped": lambda up: _first((up.success or up.broken, "skipped"), (up.done, "run")),
    "one_success": lambda up: _first(
        (up.success, "run"), (up.skipped == up.total, "skipped"), (up.done, "upstream_failed")
    ),
    "one_failed": lambda up: _first((up.broken, "run"), (up.done, "skipped")),
    "one_done": lambda up: _first((up.success or up.failed, "run"), (up.done, "skipped")),
    "none_failed": lambda up: _first((up.broken, "upstream_failed"), (up.done, "run")),
    "none_skipped": lambda up: _first((up.skipped, "skipped"), (up.done, "run")),
    "none_failed_min_one_success": lambda up: _first(
        (up.broken, "upstream_failed"), (up.skipped == up.total, "skipped"), (up.done, "run")
    ),
    "all_done_min_one_success": lambda up: _first(
        (up.skipped, "skipped"), (up.done and up.success, "run"), (up.done, "upstream_failed")
    ),
}
