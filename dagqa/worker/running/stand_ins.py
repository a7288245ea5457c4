"""Gives a lab the stubs, servers and recording that the settings ask for."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from dagqa.errors import UsageError
from dagqa.worker.patching import patched
from dagqa.worker.running.records import CannotRun
from dagqa.worker.stand_ins.services import Site, open_services
from dagqa.worker.stand_ins.stubs import choose_stubs, stubbing

if TYPE_CHECKING:
    from dagqa.worker.running.lab import Lab


@contextmanager
def stand_ins(lab: "Lab") -> Iterator[None]:
    lab.preparations.append(
        lambda dag: stubbing(dag, choose_stubs(dag, lab.settings.stubs, lab.project.settings.stubs), lab.stubbed.add)
    )
    try:
        with ExitStack() as stack:
            _serve(lab, stack)
            if lab.settings.http:
                _replay(lab, lab.settings.http, stack)
            yield
    except UsageError as mistake:
        raise CannotRun(str(mistake)) from None


def _serve(lab: "Lab", stack: ExitStack) -> None:
    @contextmanager
    def starting() -> Iterator[None]:
        lab.used_server = True
        # A server is no child of the task's.
        with lab.obstacles.starting_stand_in(), patched([(lab.shells, "processes", [])]):
            yield

    site = Site(lab.project, lab.job.workspace.private, lab.job.outbox, lab.clock, starting)
    lab.store.services = stack.enter_context(open_services(site))
    lab.holders += lab.store.services
    for service in lab.store.services:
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

    replay = Replay(Recording.of(lab.project, lab.dag_id, name), lab.dag_id, lab.obstacles.block, note)
    stack.enter_context(replay.intercepting())
    lab.holders.append(replay)
    lab.preparations.append(from_the_start)
