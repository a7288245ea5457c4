"""Services and tasks that are stood in for, so that a DAG that needs them can be verified."""

import os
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
            if lab.project.settings.postgres or lab.project.settings.s3:
                _serve(lab, stack)
            if lab.settings.http:
                _replay(lab, lab.settings.http, stack)
            yield
    except UsageError as mistake:
        raise CannotRun(str(mistake)) from None


def _serve(lab: "Lab", stack: ExitStack) -> None:
    from dagqa.worker.stand_ins.services import ServedStore, Site, open_services

    @contextmanager
    def starting() -> Iterator[None]:
        """What a server tries as it starts is not the task's doing, but its failure stops the task."""
        if refused := lab.job.workspace.refusals():
            lab.listener.block(f"tried to {refused[0]}")
        try:
            yield
        except UsageError as failure:
            raise lab.listener.block("needs a stand-in", str(failure)) from None
        finally:
            lab.listener.used_sql = True
            lab.job.workspace.refusals()

    site = Site(lab.project, lab.job.workspace.private, lab.job.outbox, lab.clock, starting)
    services = stack.enter_context(open_services(site))
    lab.holders += services
    lab.store = ServedStore(**vars(lab.store), services=services)
    for service in services:
        service.redirect(os.environ)
        service.redirect(lab.project.deployment_of(lab.path).env)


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

    replay = Replay(Recording.of(lab.project, lab.dag_id, name), lab.dag_id, lab.listener.block, note)
    stack.enter_context(replay.intercepting())
    lab.holders.append(replay)
    lab.preparations.append(from_the_start)
