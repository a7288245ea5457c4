"""The objects of a stand-in for object storage, as state that can be compared and rolled back."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from dagqa.config.settings import Buckets
from dagqa.errors import UsageError
from dagqa.facts.runs import Item, Obstacle
from dagqa.records.formats import read_file
from dagqa.rerun.state import Event, Version, Versions
from dagqa.services import Service, ServiceContext
from dagqa.services.hosting import PythonServer
from dagqa.services.ledger import MISSING, Entry, Ledger, Note

_KEEPS_FOLDER = {".gitkeep", ".keep", ".DS_Store"}

Capture = dict[str, Entry]


class ObjectStore(Service):
    """A stand-in with buckets. Its ledger names an object `scheme://bucket/key`, and a bucket `scheme://bucket/`."""

    def __init__(self, context: ServiceContext, name: str, scheme: str) -> None:
        """`name` is that of its package, and of its table in the settings."""
        self._context, self._name = context, name
        self._settings: Buckets | None = getattr(context.project.settings, name)
        self.folder = context.folder / name
        self.folder.mkdir(exist_ok=True)
        self._seed = dict(_seed(context.project.root, self._settings or Buckets(), name.upper(), scheme))
        self.ledger = Ledger(self.folder)
        self.ledger.catch_up()
        self.ledger.restore(self._seed)
        self.ledger.touched.clear()
        self._events: list[Event] = []
        self._last_missed = ""
        self._server = PythonServer(context, f"{__package__}.{name}.server", self.folder)
        self.url = self._server.url

    def close(self) -> None:
        self._server.close()

    def stamps(self) -> dict[Item, Entry | None]:
        """Of what has changed since the seed, however large that is."""
        self.ledger.catch_up()
        objects = (name for name in self.ledger.touched if name.split("/", 3)[3])
        return {Item(name, "object"): self.ledger.entries.get(name) for name in objects}

    def capture(self) -> Capture:
        return self.ledger.capture()

    def restore(self, captured: Capture) -> None:
        self.ledger.restore(captured)

    def versions(self, captured: Capture) -> Versions:
        files = ((name, Path(entry.file)) for name, entry in captured.items() if entry.file)
        return {
            Item(name, "object"): Version(
                str(file), partial(read_file, name.rpartition("/")[2], file, self.folder), file
            )
            for name, file in files
        }

    def events(self) -> list[Event]:
        self._take_notes()
        events, self._events = self._events, []
        return events

    def written(self, captured: Capture) -> Iterator[tuple[str, Path]]:
        changed = ((name, entry) for name, entry in captured.items() if entry != self._seed.get(name))
        return ((name, Path(entry.file)) for name, entry in changed if entry.file)

    def _take_notes(self) -> None:
        for note in self.ledger.take_notes():
            self._take_note(note)

    def _take_note(self, note: Note) -> None:
        if note.kind == MISSING:
            self._last_missed = note.subject
        elif note.kind == "read":
            self._events.append(("read", Item(note.subject, "object")))

    def _not_seeded(self) -> Obstacle:
        self._take_notes()
        return Obstacle(
            f"needs {self._last_missed or 'an object'}, which {self._name.upper()} was not seeded with",
            'Put it in a folder that has a folder for each bucket, and name that as `seed = "..."` under '
            f"[tool.dagqa.{self._name}].",
            setting="" if self._settings else f'{self._name}.seed = "FOLDER_OF_BUCKETS"',
        )


def _seed(root: Path, settings: Buckets, service: str, scheme: str) -> Iterator[tuple[str, Entry]]:
    folders: list[Path] = []
    if settings.seed:
        if not (root / settings.seed).is_dir():
            raise UsageError(f"The {service} seed {settings.seed} is not a folder.")
        folders = sorted(filter(Path.is_dir, (root / settings.seed).iterdir()))
    for bucket in (*settings.buckets, *(folder.name for folder in folders)):
        if not 3 <= len(bucket) <= 63 or "/" in bucket:
            raise UsageError(f"{bucket!r} cannot be a bucket of {service}: a name has 3 to 63 characters and no slash.")
        yield f"{scheme}{bucket}/", Entry()
    for folder in folders:
        for file in sorted(folder.rglob("*")):
            if file.is_file() and file.name not in _KEEPS_FOLDER:
                yield scheme + file.relative_to(folder.parent).as_posix(), Entry(str(file))
