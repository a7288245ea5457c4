"""Has the workers load DAG files. A lost worker becomes a failure of its file."""

from collections.abc import Callable, Iterator, Sequence

from dagqa.facts.parsing import Failure, FileFacts
from dagqa.findings import Place
from dagqa.pool import Lost, Order, Pool
from dagqa.worker.job import Call, Step


def import_airflow(pool: Pool) -> None:
    pool.interpreter.call("dagqa.worker.parsing:warm_up")


def observe(pool: Pool, paths: Sequence[str], on_done: Callable[[], None]) -> Iterator[FileFacts]:
    project = pool.project
    import_airflow(pool)
    step = Step("parsing", project.settings.limits.parse_seconds)
    orders = [
        Order(Call("dagqa.worker.parsing:observe_file", path), project.files[path], step, reads_only=True)
        for path in paths
    ]
    for path, result in zip(paths, pool.run_all(orders, on_done), strict=True):
        if isinstance(result, Lost):
            failure = Failure(result.kind, "", f"Parsing {result.what}.", result.trace or (Place(path, 1),))
            yield FileFacts(path, observed=True, failures=[failure])
        else:
            yield result
