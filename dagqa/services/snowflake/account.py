"""The tables of the Snowflake stand-in as state that can be compared and rolled back, and how clients reach it."""

import os
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from dagqa.config.settings import Snowflake
from dagqa.errors import UsageError
from dagqa.facts.runs import Item, Obstacle
from dagqa.inputs import Database, SqlFailed
from dagqa.phrases import shortened
from dagqa.records.tables import Rows
from dagqa.rerun.state import Event, Statement, Version, Versions
from dagqa.services import Fields, Service, ServiceContext, seed_files, table_in, version_of
from dagqa.services.hosting import PythonServer, bypass_proxies, unmet
from dagqa.services.ledger import Ledger
from dagqa.services.snowflake import REQUIREMENTS
from dagqa.services.snowflake.syntax import CHANGE, INVALID_IDENTIFIER, NOT_FOUND, SQL, SYNTAX_ERROR

_ITEM = Item("Snowflake", "database")
_PLACE = ("database", "schema", "warehouse", "role")
# What a client may choose. All else is about reaching Snowflake and signing in.
_KEPT = (*_PLACE, "autocommit", "paramstyle", "numpy", "arrow_number_to_decimal", "converter_class")
_SIGN_IN = {"account": "dagqa", "user": "dagqa", "password": "dagqa-stand-in"}
_LONGEST_REASON = 200


class Snapshot(NamedTuple):
    """What the server held at one moment, and the number by which it can go back to that."""

    number: int
    tables: dict[str, Rows]


Capture = Snapshot | None
"""None is as the seed made it."""


class Account(Service):
    """The Snowflake stand-in. Its server loads fakesnow, and runs the seed, when a client first connects."""

    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._settings = context.project.settings.snowflake or Snowflake()
        self._folder = context.folder / "snowflake"
        self._folder.mkdir(exist_ok=True)
        self._ledger = Ledger(self._folder)
        self._ledger.take_notes()
        self._server = PythonServer(context, f"{__package__}.server", self._folder)
        self.url = self._server.url
        self._owner = os.getpid()
        self._seeded: Capture = None
        self._failure: str | None = None
        self._current: Capture = None
        """The snapshot that the server is known to equal."""
        self._changes = 0
        self._events: list[Event] = []
        self._unsupported: str | None = None

    def connection(self, conn_id: str, own: Fields) -> Fields:
        given = {name.removeprefix("extra__snowflake__"): value for name, value in own["extra"].items()}
        extra = {name: given[name] for name in (*_PLACE, "session_parameters") if name in given}
        login = {"login": _SIGN_IN["user"], "password": _SIGN_IN["password"]}
        return {"conn_type": "snowflake", "schema": own.get("schema"), "extra": extra | {"account": "dagqa"}, **login}

    def redirect(self, environment: MutableMapping[str, str]) -> None:
        environment.update(SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true", **bypass_proxies())

    def intercept(self, client: str, original: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        if client.endswith("detect_platforms"):  # It would ask each cloud's metadata server where it runs.
            return []
        if self._context.is_tests_own(options.get("host")):
            return original(*arguments, **options)
        if not self._seeded:
            with self._context.starting():
                self._seed(options.get("database"), options.get("schema"))
        given = {name.upper(): value for name, value in (options.get("session_parameters") or {}).items()}
        return original(
            arguments[0],
            **{name: options[name] for name in _KEPT if name in options},
            **_SIGN_IN,
            protocol="http",
            host="127.0.0.1",
            port=urlsplit(self.url).port,
            session_parameters=given | {"DAGQA_PROCESS": os.getpid()},
            platform_detection_timeout_seconds=0.0,
        )

    def take_obstacle(self, *, failed: bool) -> Obstacle | None:
        self._take_notes()
        what, self._unsupported = self._unsupported, None
        return Obstacle(f"sent what the Snowflake stand-in cannot run ({what})") if what else None

    def lacked(self, error: BaseException) -> Obstacle | None:
        if (code := _code_of(error)) not in (NOT_FOUND, INVALID_IDENTIFIER):
            return None
        missing = getattr(error, "raw_msg", "").partition(": ")[2].rstrip(".")
        if code == INVALID_IDENTIFIER:
            return Obstacle(f"sent Snowflake an {missing}", "Mend the name, or the seed if that is wrong.")
        from dagqa.inputs.drafts import offer_draft

        draft = offer_draft(getattr(error, "query", None) or "", "snowflake", [*missing.split("'"), ""][1])
        return Obstacle(
            f"needs what Snowflake was not seeded with: {missing}{draft}",
            "Add it to a seed: SQL files under [tool.dagqa.snowflake], or a folder of buckets under [tool.dagqa.s3].",
            setting="" if self._settings.seeds else 'snowflake.seed = "SCHEMA_AND_ROWS.sql"',
        )

    def database(self, item: Item) -> Database | None:
        return Database("snowflake", self._execute) if item == _ITEM else None

    def _execute(self, sql: str) -> Any:
        if "failure" in (answer := self._order("run", sql=sql)):
            raise SqlFailed(answer["failure"])
        return answer["rows"]

    def is_invalid_sql(self, error: BaseException) -> bool:
        return _code_of(error) == SYNTAX_ERROR

    def close(self) -> None:
        self._server.close()

    def stamps(self) -> dict[Item, int]:
        self._take_notes()
        return {_ITEM: self._changes} if self._changes else {}

    def events(self) -> list[Event]:
        self._take_notes()
        events, self._events = self._events, []
        return events

    def capture(self) -> Capture:
        self._take_notes()
        if self._seeded and not self._current:
            self._current = self._snapshot(self._order("capture"))
        return self._current

    def restore(self, captured: Capture) -> None:
        self._take_notes()
        if (wanted := captured or self._seeded) and wanted is not self._current:
            self._order("restore", number=wanted.number)
            self._current = wanted

    def versions(self, captured: Capture) -> Versions:
        return {_ITEM: version_of(captured.tables)} if captured else {}

    def initial(self, item: Item) -> Version | None:
        return version_of(self._seeded.tables) if self._seeded and item == _ITEM else None

    def tables(self, captured: Capture) -> Iterator[tuple[tuple[str, str], Rows]]:
        return (((_ITEM.name, name), rows) for name, rows in (captured.tables if captured else {}).items())

    def _seed(self, database: str | None, schema: str | None) -> None:
        """What failed once is not tried again."""
        if missing := unmet(REQUIREMENTS):
            raise UsageError(f"The Snowflake stand-in needs {missing[0]}. Run `dagqa install-servers`.")
        if os.getpid() != self._owner:
            raise UsageError("A child process was the first to connect to Snowflake. Connect in the task beforehand.")
        if not self._failure:
            root = self._context.project.root
            files = seed_files(root, self._settings.seeds)
            scripts = {os.path.relpath(file, root): file.read_text("utf-8-sig", "replace") for file in files}
            answer = self._order("seed", scripts=scripts, database=database, schema=schema)
            self._ledger.take_notes()
            self._failure = answer.get("failure")
        if self._failure:
            raise UsageError(f"The Snowflake seed failed: {self._failure}")
        self._seeded = self._current = self._snapshot(answer)

    def _order(self, order: str, **body: Any) -> Fields:
        answer = self._server.ask(order, **body)
        if not answer["success"]:
            raise UsageError(f"The Snowflake stand-in could not {order} its tables: {answer['message']}")
        return dict(answer["data"])

    def _snapshot(self, answer: Fields) -> Snapshot:
        tables = {
            name: table_in(self._folder / digest, numbered) for name, (digest, numbered) in answer["tables"].items()
        }
        return Snapshot(answer["number"], tables)

    def _take_notes(self) -> None:
        for subject, kind in self._ledger.take_notes():
            if kind == SQL:
                self._events.append(Statement(_ITEM, "snowflake", subject))
            elif kind == CHANGE:
                self._changes, self._current = self._changes + 1, None
            else:
                self._unsupported = self._unsupported or shortened(subject, _LONGEST_REASON)


def _code_of(error: BaseException) -> int | None:
    return getattr(error, "errno", None) if type(error).__module__.startswith("snowflake.") else None
