"""Answers requests from a recording. vcrpy intercepts each client library; this decides what it is told."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import yaml
from vcr.cassette import Cassette
from vcr.filters import decode_response
from vcr.record_mode import RecordMode
from vcr.serialize import deserialize
from vcr.serializers import yamlserializer

from dagqa.config.settings import Settings
from dagqa.errors import UsageError
from dagqa.facts.runs import Item
from dagqa.project import Project
from dagqa.rerun.state import StateBackend, Versions
from dagqa.sandbox.addresses import is_local
from dagqa.services.http.matching import RequestKey, nearest

Response = dict[str, Any]
"""In vcrpy's form."""


class Recording:
    """The recorded responses, by request."""

    def __init__(self, settings: Settings, dag_id: str) -> None:
        self.volatile = [*settings.volatile, *settings.of_dag(dag_id).volatile]
        self.origins: set[str] = set()
        self._responses: dict[object, list[Response]] = defaultdict(list)
        self._requests: list[RequestKey] = []
        self._patterns: list[RequestKey] = []

    @classmethod
    def of(cls, project: Project, dag_id: str, name: str) -> "Recording":
        recording = cls(project.settings, dag_id)
        try:
            for request, response in _exchanges((project.root / name).read_text(encoding="utf-8-sig")):
                recording.add(RequestKey.of(request, recording.volatile), response)
        except FileNotFoundError:
            raise UsageError(f"The recording {name} does not exist. Make it with `dagqa record {dag_id}`.") from None
        except (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
            why = " ".join(f"{type(error).__name__}: {error}".split())
            raise UsageError(f"{name} is not a vcrpy recording ({why}). Run `dagqa record {dag_id}`.") from None
        return recording

    def add(self, asked: RequestKey, response: Response) -> None:
        if asked.key not in self._responses:
            self._requests.append(asked)
            if asked.is_pattern:
                self._patterns.append(asked)
        self._responses[asked.key].append(response)
        self.origins.add(asked.origin)

    def responses_to(self, asked: RequestKey) -> list[Response]:
        if exact := self._responses.get(asked.key):
            return exact
        return next((self._responses[other.key] for other in self._patterns if other.answers(asked)), [])

    def hint(self, asked: RequestKey) -> str:
        return nearest(self._requests, asked).contrast(asked) if self._requests else "It is empty."


@lru_cache(8)
def _exchanges(text: str) -> list[tuple[Any, Response]]:
    requests, responses, *_ = deserialize(text, yamlserializer)
    return list(zip(requests, map(decode_response, responses), strict=True))


class Replay(StateBackend):
    """Plays a recording. A request that is in it several times gets its answers in order, and then the last again.

    It holds no state of the DAG's, but how far it has played is rolled back with the rest.
    """

    def __init__(
        self,
        recording: Recording,
        dag_id: str,
        block: Callable[[str, str], BaseException],
        on_request: Callable[[RequestKey, Any], object] = lambda *_: None,
    ) -> None:
        self.recording = recording
        self._dag_id = dag_id
        self._block = block
        self._on_request = on_request
        self._played: Counter[object] = Counter()

    @contextmanager
    def intercepting(self) -> Iterator[None]:
        replay = self

        class Intercepted(Cassette):  # type: ignore[misc]
            def _load(self) -> None:
                pass

            def append(self, request: Any, response: Response) -> None:
                pass

            def filter_request(self, request: Any) -> Any:
                return request if replay.handles(request) else None

            def can_play_response_for(self, request: Any) -> bool:
                return replay.handles(request)

            def play_response(self, request: Any) -> Response:
                return replay.answer(request)

            def find_requests_with_most_matches(self, request: Any) -> list[Any]:
                return [(request, [], [])]  # How the stub for aiohttp follows a redirect.

        with Intercepted.use(path="", record_mode=RecordMode.NONE):
            yield

    def rewind(self) -> None:
        self._played.clear()

    def handles(self, request: Any) -> bool:
        """A server on loopback that the recording does not know is a stand-in, or the task's own."""
        return (
            not is_local(urlsplit(request.uri).hostname or "")
            or RequestKey.of(request).origin in self.recording.origins
        )

    def answer(self, request: Any) -> Response:
        asked = RequestKey.of(request, self.recording.volatile)
        responses = self.recording.responses_to(asked)
        if not responses:
            remedy = f"{self.recording.hint(asked)} Run `dagqa record {self._dag_id}`."
            raise self._block(f"sent {asked}, which is not in the recording", remedy)
        self._on_request(asked, request)
        self._played[asked.key] += 1
        return copy.deepcopy(responses[min(self._played[asked.key], len(responses)) - 1])

    def stamps(self) -> dict[Item, int]:
        return {}

    def capture(self) -> Counter[object]:
        return self._played.copy()

    def restore(self, captured: Counter[object]) -> None:
        self._played = captured.copy()

    def versions(self, captured: Counter[object]) -> Versions:
        return {}
