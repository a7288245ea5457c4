"""Keeps what running each DAG showed, until a path that its system calls named, or the environment, changes."""

import io
import os
import pickle
import uuid
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from dagqa.cache import Cache
from dagqa.cache.files import CacheFolder
from dagqa.cache.inputs import Fingerprints, Input, digest_of, inputs_of_reads, is_whole
from dagqa.facts.runs import Proof
from dagqa.project import Project
from dagqa.worker.job import ProofRequest

_MOST_OUTPUT_BYTES = 8 * 2**20
_KEPT_SECONDS = 2 * 24 * 3600  # An entry holds only on the day on which it was made.


class _Entry(NamedTuple):
    key: str
    fingerprints: dict[Input, object]
    proof: bytes
    """Pickled, with the content of its outputs in place of their copies' paths."""


class RunCache:
    """The proofs of one project, each in a file of its own."""

    def __init__(self, project: Project, loads: Cache) -> None:
        self._project, self._loads = project, loads.loads()
        self._fingerprints = Fingerprints(project.root)
        self._key = loads.project_key
        self._folder = CacheFolder("runs", project.root)

    def proofs(self, requests: Collection[ProofRequest], outbox: Path) -> dict[ProofRequest, Proof]:
        """Return those whose inputs have not changed. The copies of their outputs are put in `outbox`."""
        found = {}
        for request in requests:
            entry = self._folder.read(self._name(request))
            if entry and entry.key == self._key_of(request) and self._fingerprints.match(entry.fingerprints):
                found[request] = _Unpacker(entry.proof, outbox).load()
        self._fingerprints.clear()  # A file may be saved again before a task reads it.
        return found

    def add(self, proofs: dict[ProofRequest, Proof], outbox: Path) -> None:
        """Keep those whose inputs are all known, and have not changed meanwhile."""
        # A file whose load is not cached may read the clock, and so choose another run each time.
        unsteady = {Input("file", path) for path in self._project.files if path not in self._loads}
        for request, proof in proofs.items():
            if proof.crash or not proof.reads or not is_whole(proof.reads):
                continue
            inputs = inputs_of_reads(self._project, proof.reads)
            if inputs.isdisjoint(unsteady) and (fingerprints := self._fingerprints.settled(inputs)):
                packer = _Packer(packed := io.BytesIO(), outbox)
                packer.dump(proof)
                if packer.fits:
                    self._folder.write(
                        _Entry(self._key_of(request), fingerprints, packed.getvalue()), self._name(request)
                    )
        self._folder.forget_old(_KEPT_SECONDS)

    def _name(self, request: ProofRequest) -> object:
        return request.path, request.dag_id, request.repeat, request.past_faults

    def _key_of(self, request: ProofRequest) -> str:
        source = self._loads[request.path].source if request.path in self._loads else None
        return digest_of(
            self._key, request, self._project.deployment_of(request.path).dags, source and source.depends_on
        )


class _Packer(pickle.Pickler):
    """Takes along each file of the outbox that a proof names."""

    def __init__(self, file: io.BytesIO, outbox: Path) -> None:
        super().__init__(file)
        self._outbox, self._room = f"{outbox}/", _MOST_OUTPUT_BYTES
        self.fits = True

    def persistent_id(self, value: object) -> bytes | None:
        if not (isinstance(value, str) and value.startswith(self._outbox)):
            return None
        self._room -= os.path.getsize(value) if os.path.isfile(value) else _MOST_OUTPUT_BYTES + 1
        self.fits = self._room >= 0
        return Path(value).read_bytes() if self.fits else None


class _Unpacker(pickle.Unpickler):
    def __init__(self, packed: bytes, outbox: Path) -> None:
        super().__init__(io.BytesIO(packed))
        self._outbox = outbox

    def persistent_load(self, content: bytes) -> str:
        (copy := self._outbox / uuid.uuid4().hex).write_bytes(content)
        return str(copy)
