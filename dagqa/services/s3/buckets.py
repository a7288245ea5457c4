"""The objects of the S3 stand-in, as state that can be compared and rolled back."""

import importlib.util
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from pathlib import Path
from typing import Any

from dagqa.config.settings import S3
from dagqa.errors import UsageError
from dagqa.facts.runs import Item, Obstacle
from dagqa.records.formats import read_file
from dagqa.rerun.state import Event, Version, Versions
from dagqa.services import Fields, Service, ServiceContext, inheritable, start_server, stop_server
from dagqa.services.s3.ledger import SCHEME, Entry, Ledger

_KEY = "dagqa-stand-in"
_REGION = "us-east-1"
_KEEPS_FOLDER = {".gitkeep", ".keep", ".DS_Store"}

Capture = dict[str, Entry]


class Buckets(Service):
    """The server's process starts at once, but loads moto only when a first client connects."""

    def __init__(self, context: ServiceContext) -> None:
        settings = context.project.settings.s3 or S3()
        self._context = context
        self._folder = context.folder / "s3"
        self._folder.mkdir(exist_ok=True)
        self._seed = dict(_seed(context.project.root, settings))
        self._ledger = Ledger(self._folder)
        self._ledger.write(self._seed)
        self._ledger.touched.clear()
        environment = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "TMPDIR"))}
        if context.clock:
            environment |= context.clock.follower_environment(self._folder, str(self._folder))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            descriptor = inheritable(listener.fileno())
        command = [sys.executable, "-BP", "-m", f"{__package__}.server", str(descriptor), str(self._folder)]
        silent = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        self._server = start_server(command, environment, "KILL", pass_fds=[descriptor], **silent)
        os.close(descriptor)

    def connection(self, conn_id: str, own: Fields) -> Fields | None:
        if _is_mocked():
            return None
        own_s3 = own["extra"].get("service_config", {}).get("s3", {})  # It may name a default bucket.
        extra = {"region_name": _REGION, "service_config": {"s3": own_s3 | {"endpoint_url": self.url}}}
        return {"conn_type": "aws", "login": _KEY, "password": _KEY, "extra": extra}

    def redirect(self, environment: MutableMapping[str, str]) -> None:
        if _is_mocked():
            return
        for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"):
            environment.pop(name, None)
        environment.update(
            AWS_ENDPOINT_URL_S3=self.url,
            AWS_ACCESS_KEY_ID=_KEY,
            AWS_SECRET_ACCESS_KEY=_KEY,
            AWS_DEFAULT_REGION=_REGION,
            AWS_EC2_METADATA_DISABLED="true",
            AWS_CONFIG_FILE=os.devnull,
            AWS_SHARED_CREDENTIALS_FILE=os.devnull,
            no_proxy=f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}".strip(","),
        )

    def intercept(self, client: str, original: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Only a client of S3 needs moto. One for another server that speaks S3, such as MinIO, comes here too."""
        if client.endswith("create_client") and "s3" in (options.get("service_name"), *arguments[1:2]):
            if not all(map(importlib.util.find_spec, ("moto", "flask", "flask_cors"))):
                raise self._context.block("needs the S3 stand-in", "Install it: `pip install 'dagqa[s3]'`.")
            if (url := options.get("endpoint_url")) and not (_is_mocked() or self._context.is_tests_own(url)):
                options["endpoint_url"] = self.url
        return original(*arguments, **options)

    def lacked(self, error: BaseException) -> Obstacle | None:
        response = getattr(error, "response", None) if hasattr(error, "operation_name") else None
        if not isinstance(response, dict) or response.get("Error", {}).get("Code") not in ("NoSuchKey", "404"):
            return None
        self._ledger.catch_up()
        return Obstacle(
            f"needs {self._ledger.last_missed or 'an object'}, which S3 was not seeded with",
            'Put it in a folder that has a folder for each bucket, and name that as `seed = "..."` under '
            "[tool.dagqa.s3].",
            setting="" if self._context.project.settings.s3 else 's3.seed = "FOLDER_OF_BUCKETS"',
        )

    def close(self) -> None:
        stop_server(self._server)

    def stamps(self) -> dict[Item, Entry | None]:
        """Of what has changed since the seed, however large that is."""
        self._ledger.catch_up()
        objects = (name for name in self._ledger.touched if name.removeprefix(SCHEME).partition("/")[2])
        return {Item(name, "object"): self._ledger.entries.get(name) for name in objects}

    def capture(self) -> Capture:
        self._ledger.catch_up()
        return dict(self._ledger.entries)

    def restore(self, captured: Capture) -> None:
        self._ledger.write({name: captured.get(name) for name, _ in captured.items() ^ self.capture().items()})

    def versions(self, captured: Capture) -> Versions:
        return {
            Item(name, "object"): self._version(name, Path(entry.file))
            for name, entry in captured.items()
            if entry.file
        }

    def events(self) -> list[Event]:
        self._ledger.catch_up()
        read, self._ledger.read = self._ledger.read, []
        return [("read", Item(name, "object")) for name in read]

    def _version(self, name: str, file: Path) -> Version:
        return Version(str(file), partial(read_file, name.rpartition("/")[2], file, self._folder), file)

    def written(self, captured: Capture) -> Iterator[tuple[str, Path]]:
        changed = ((name, entry) for name, entry in captured.items() if entry != self._seed.get(name))
        return ((name, Path(entry.file)) for name, entry in changed if entry.file)


def _is_mocked() -> bool:
    """Whether a test's own `mock_aws` answers."""
    return bool(getattr(getattr(sys.modules.get("moto.core.models"), "botocore_stubber", None), "enabled", False))


def _seed(root: Path, settings: S3) -> Iterator[tuple[str, Entry]]:
    folders: list[Path] = []
    if settings.seed:
        if not (root / settings.seed).is_dir():
            raise UsageError(f"The S3 seed {settings.seed} is not a folder.")
        folders = sorted(filter(Path.is_dir, (root / settings.seed).iterdir()))
    for bucket in (*settings.buckets, *(folder.name for folder in folders)):
        if not 3 <= len(bucket) <= 63 or "/" in bucket:
            raise UsageError(f"{bucket!r} cannot be an S3 bucket: a name has 3 to 63 characters and no slash.")
        yield f"{SCHEME}{bucket}/", Entry()
    for folder in folders:
        for file in sorted(folder.rglob("*")):
            if file.is_file() and file.name not in _KEEPS_FOLDER:
                yield SCHEME + file.relative_to(folder.parent).as_posix(), Entry(str(file))
