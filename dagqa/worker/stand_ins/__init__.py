"""Services and tasks that are stood in for, so that a DAG that needs them can be verified."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from dagqa.errors import UsageError

if TYPE_CHECKING:
    from dagqa.worker.running.lab import Lab


@contextmanager
def stand_ins(lab: "Lab") -> Iterator[None]:
    """Start what the settings ask for, and add it to the lab's holders, Connections and preparations."""
    from dagqa.worker.running.records import CannotRun
    from dagqa.worker.stand_ins.stubs import choose_stubs, stubbing

    lab.preparations.append(
        lambda dag: stubbing(dag, choose_stubs(dag, lab.settings.stubs, lab.project.settings.stubs), lab.stubbed.add)
    )
    try:
        with ExitStack() as stack:
            if lab.settings.http:
                _replay(lab, lab.settings.http, stack)
            yield
    except UsageError as mistake:
        raise CannotRun(str(mistake)) from None


def _replay(lab: "Lab", name: str, stack: ExitStack) -> None:
    from dagqa.worker.stand_ins.http.matching import Asked
    from dagqa.worker.stand_ins.http.posts import has_effect, idempotency_key
    from dagqa.worker.stand_ins.http.replay import Recording, Replay

    def note(asked: Asked, request: Any) -> None:
        if has_effect(asked):
            lab.listener.note_post(asked.origin + asked.path, idempotency_key(asked, request))

    @contextmanager
    def from_the_start(dag: Any) -> Iterator[None]:
        replay.rewind()
        yield

    recording = Recording([*lab.project.settings.volatile, *lab.settings.volatile])
    replay = Replay(recording.read(lab.project.root, name, lab.dag_id), lab.dag_id, lab.listener.block, note)
    stack.enter_context(replay.intercepting())
    lab.holders.append(replay)
    lab.preparations.append(from_the_start)
