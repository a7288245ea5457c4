"""Serves the JSON API of Cloud Storage."""

import base64
import hashlib
import json
import re
from email.parser import BytesParser
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote

import google_crc32c

from dagqa.services.gcs.objects import SCHEME, Objects
from dagqa.services.gcs.rest import GONE, Api, ApiError, Request, Resource, Response, Unsupported, merged, page, serve
from dagqa.services.ledger import Entry, Ledger

_BUCKET = "/storage/v1/b/{}"
_OBJECT = _BUCKET + "/o/{}"
_GLOB = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]", "{": "(?:", ",": "|", "}": ")"}


class Server(Api):
    """The JSON API. A bucket that a task uses without making it is taken to exist, as it must in production."""

    def __init__(self, folder: Path) -> None:
        ledger = Ledger(folder)
        self._objects = Objects(ledger)
        routes = {
            "GET /storage/v1/b": self._list_buckets,
            "POST /storage/v1/b": self._insert_bucket,
            f"(?:GET|PATCH|PUT) {_BUCKET}": self._bucket,
            f"DELETE {_BUCKET}": self._delete_bucket,
            f"GET {_BUCKET}/o": self._list,
            f"(?:POST|PUT) /upload{_BUCKET}/o": self._insert,
            f"GET (?:/download)?{_OBJECT}": self._get,
            f"(?:PATCH|PUT) {_OBJECT}": self._patch,
            f"DELETE {_OBJECT}": self._delete,
            f"POST {_OBJECT}/compose": self._compose,
            f"POST {_OBJECT}/(copy|rewrite)To/b/{{}}/o/{{}}": self._copy,
            f"POST {_OBJECT}/moveTo/o/{{}}": self._move,
            "POST /batch/storage/v1": self._batch,
        }
        super().__init__(ledger, routes)  # type: ignore[arg-type]

    def _list_buckets(self, request: Request) -> Resource:
        names = {name.split("/")[2] for name, entry in self._ledger.entries.items() if entry != GONE}
        return {"items": [{"name": name} for name in sorted(names) if name.startswith(request.query.get("prefix", ""))]}

    def _insert_bucket(self, request: Request) -> Resource:
        name = _address(request.json()["name"])
        if self._ledger.entries.get(name, GONE) != GONE:
            raise ApiError("Your previous request to create the named bucket succeeded.", 409, "conflict")
        self._ledger.write({name: Entry(metadata=(("resource", json.dumps(request.json())),))})
        return request.json()

    def _bucket(self, request: Request, bucket: str) -> Resource:
        entry = self._existing(bucket)
        usual = {"kind": "storage#bucket", "id": bucket, "name": bucket, "location": "US", "metageneration": "1"}
        resource = merged(usual | json.loads(dict(entry.metadata).get("resource", "{}")), request.json())
        if request.method != "GET":
            self._ledger.write({_address(bucket): Entry(metadata=(("resource", json.dumps(resource)),))})
        return resource

    def _delete_bucket(self, request: Request, bucket: str) -> None:
        self._existing(bucket)
        if self._objects.names(_address(bucket)):
            raise ApiError("The bucket you tried to delete is not empty.", 409, "conflict")
        self._objects.remove(_address(bucket))

    def _existing(self, bucket: str) -> Entry:
        if (entry := self._ledger.entries.get(_address(bucket), Entry())) == GONE:
            raise ApiError("The specified bucket does not exist.", 404, "notFound")
        return entry

    def _list(self, request: Request, bucket: str) -> Resource:
        self._existing(bucket)
        asked = request.query
        prefix, delimiter = asked.get("prefix", ""), asked.get("delimiter")
        glob = re.compile(_glob_pattern(asked.get("matchGlob", "**")), re.DOTALL)
        found: dict[str, bool] = {}  # True for a prefix.
        for name in (each.removeprefix(_address(bucket)) for each in self._objects.names(_address(bucket, prefix))):
            if glob.fullmatch(name) and asked.get("startOffset", "") <= name < asked.get("endOffset", f"{name}~"):
                folder, delimited, _ = name[len(prefix) :].partition(delimiter) if delimiter else (name, "", "")
                found[prefix + folder + delimited if delimited else name] = bool(delimited)
        shown, token = page([*found], request)
        items = [self._resource(bucket, name, request) for name in shown if not found[name]]
        listing = {"items": items, "prefixes": [*filter(found.get, shown)], "nextPageToken": token}
        return {"kind": "storage#objects"} | {key: value for key, value in listing.items() if value}

    def _insert(self, request: Request, bucket: str) -> Resource | Response:
        def finish(metadata: Resource, content: bytes) -> Resource:
            encoding = {"contentEncoding": request.query.get("contentEncoding")}
            return self._write(
                request, bucket, request.query.get("name") or metadata["name"], content, encoding | metadata
            )

        return self.upload(request, finish)

    def _get(self, request: Request, bucket: str, name: str) -> Resource | Response:
        self._check(request, bucket, name, must_exist=True)
        resource = self._resource(bucket, name, request)
        if request.query.get("alt") != "media":
            return resource
        content = self._objects.read(_address(bucket, name))
        headers: Resource = {"Content-Type": resource["contentType"], "X-Goog-Generation": resource["generation"]}
        headers["X-Goog-Hash"] = f"crc32c={resource['crc32c']},md5={resource['md5Hash']}"
        if encoding := resource.get("contentEncoding"):
            headers["Content-Encoding"] = headers["X-Goog-Stored-Content-Encoding"] = encoding
            return Response(200, content, headers)
        if not (asked := re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", ""))):
            return Response(200, content, headers)
        first, last = asked.groups()
        start = int(first) if first else max(len(content) - int(last), 0)
        if not (part := content[start : int(last) + 1 if first and last else None]):
            return Response(416, headers={"Content-Range": f"bytes */{len(content)}"})
        return Response(206, part, headers | {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(content)}"})

    def _patch(self, request: Request, bucket: str, name: str) -> Resource:
        self._check(request, bucket, name, must_exist=True)
        entry = self._objects.get(_address(bucket, name))
        old = self._objects.metadata(entry)
        counted = {"metageneration": str(int(old["metageneration"]) + 1)}
        self._objects.update(_address(bucket, name), entry, merged(old, request.json()) | counted)
        return self._resource(bucket, name, request)

    def _delete(self, request: Request, bucket: str, name: str) -> None:
        self._check(request, bucket, name, must_exist=True)
        self._objects.remove(_address(bucket, name))

    def _compose(self, request: Request, bucket: str, name: str) -> Resource:
        sources = request.json()["sourceObjects"]
        if len(sources) > 32:
            raise ApiError(f"The number of source components provided ({len(sources)}) exceeds the maximum (32)")
        if request.json().get("deleteSourceObjects"):
            raise Unsupported("deleteSourceObjects")
        content = b"".join(self._objects.read(_address(bucket, source["name"])) for source in sources)
        return self._write(request, bucket, name, content, request.json().get("destination") or {})

    def _copy(self, request: Request, bucket: str, name: str, verb: str, to_bucket: str, to_name: str) -> Resource:
        self._check(request, bucket, name, must_exist=True, side="Source")
        metadata = self._objects.metadata(self._objects.get(_address(bucket, name))) | request.json()
        copy = self._write(request, to_bucket, to_name, self._objects.read(_address(bucket, name)), metadata)
        progress = {"totalBytesRewritten": copy["size"], "objectSize": copy["size"], "done": True}
        return progress | {"resource": copy} if verb == "rewrite" else copy

    def _move(self, request: Request, bucket: str, name: str, to_name: str) -> Resource:
        moved = self._copy(request, bucket, name, "copy", bucket, to_name)
        self._objects.remove(_address(bucket, name))
        return moved

    def _batch(self, request: Request) -> Response:
        parts = []
        for headers, content in request.parts():
            line, _, rest = content.partition(b"\n")
            inner, (method, target, _) = BytesParser().parsebytes(rest), line.decode().split()
            answer = self.answer(Request.of(method, target, inner, str(inner.get_payload()).strip().encode()))
            lines = ["--batch", "Content-Type: application/http", f"Content-ID: {headers['Content-ID']}", ""]
            lines += [f"HTTP/1.1 {answer.status} {HTTPStatus(answer.status).phrase}", "Content-Type: application/json"]
            parts.append("\r\n".join([*lines, "", answer.body.decode(), ""]))
        body = "".join([*parts, "--batch--\r\n"]).encode()
        return Response(200, body, {"Content-Type": "multipart/mixed; boundary=batch"})

    def _write(self, request: Request, bucket: str, name: str, content: bytes, metadata: Resource) -> Resource:
        self._check(request, bucket, name, must_exist=False)
        self._objects.write(_address(bucket, name), content, metadata)
        return self._resource(bucket, name, request)

    def _check(self, request: Request, bucket: str, name: str, *, must_exist: bool, side: str = "") -> None:
        """Hold a request to its preconditions. An object that is not there has generation 0."""
        self._existing(bucket)
        entry = (self._objects.get if must_exist else self._objects.find)(_address(bucket, name))
        actual = self._objects.metadata(entry) if entry else {}
        wanted = request.query.get("sourceGeneration" if side else "generation")
        if must_exist and wanted not in (None, actual["generation"]):
            raise ApiError(f"No such object: {bucket}/{name}", 404, "notFound")
        for counter in ("Generation", "Metageneration"):
            value = actual.get(counter.lower(), "0")
            if request.query.get(f"if{side}{counter}Match", value) != value:
                raise ApiError("At least one of the pre-conditions you specified did not hold.", 412, "conditionNotMet")
            if request.query.get(f"if{side}{counter}NotMatch") == value:
                raise ApiError("Not Modified", 304, "notModified")

    def _resource(self, bucket: str, name: str, request: Request) -> Resource:
        entry = self._objects.get(_address(bucket, name))
        content, metadata = Path(entry.file).read_bytes(), self._objects.metadata(entry)
        link = f"http://{request.headers['Host']}/download/storage/v1/b/{bucket}/o/{quote(name, safe='')}?alt=media"
        digests = {"md5Hash": hashlib.md5(content).digest(), "crc32c": google_crc32c.value(content).to_bytes(4)}
        derived = {key: base64.b64encode(digest).decode() for key, digest in digests.items()}
        derived |= {"kind": "storage#object", "bucket": bucket, "name": name, "size": str(len(content))}
        derived |= {"id": f"{bucket}/{name}/{metadata['generation']}", "etag": derived["md5Hash"], "mediaLink": link}
        return {"storageClass": "STANDARD"} | metadata | derived


def _address(bucket: str, name: str = "") -> str:
    return f"{SCHEME}{bucket}/{name}"


def _glob_pattern(glob: str) -> str:
    def translate(found: re.Match[str]) -> str:
        piece, in_braces = found[0], glob.count("{", 0, found.start()) > glob.count("}", 0, found.start())
        if piece.startswith("[") and len(piece) > 1:
            return piece.replace("[!", "[^")
        return _GLOB[piece] if piece in _GLOB and (piece != "," or in_braces) else re.escape(piece[-1])

    return re.sub(r"\*\*/?|\[[^]]+]|\\.|.", translate, glob, flags=re.DOTALL)


def main(listener: int, folder: str) -> None:
    serve(listener, Server(Path(folder)))
