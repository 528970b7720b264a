"""A small S3 server on loopback that fails on the requests that it is told to."""

import hashlib
import io
import re
import socket
import struct
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape, unescape

ERRORS = {
    "503": (503, "SlowDown"),
    "403": (403, "AccessDenied"),
    "timeout": (400, "RequestTimeout"),
    "200 with an error": (200, "InternalError"),
}


@dataclass
class Fault:
    request: str
    """put, create, part, complete, head, get, list, delete or delete-many, as a pattern."""
    failure: str
    """One of ERRORS, or: reset, short body, lost answer, ignored."""
    times: float = 1
    key: str = ""
    skip: int = 0
    delay: float = 0
    hits: int = 0


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _chunks(self, read_line, read):
        parts = []
        while size := int(read_line().split(b";")[0], 16):
            parts.append(read(size))
            read_line()
        while read_line().strip():
            pass
        return b"".join(parts)

    def _body(self):
        if "chunked" in self.headers.get("Transfer-Encoding", ""):
            body = self._chunks(self.rfile.readline, self.rfile.read)
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if body and "aws-chunked" in self.headers.get("Content-Encoding", ""):
            inner = io.BytesIO(body)
            return self._chunks(inner.readline, inner.read)
        return body

    def _kind(self, key, query):
        return {
            "PUT": "part" if "partNumber" in query else "put",
            "POST": "create" if "uploads" in query else "complete" if "uploadId" in query else "delete-many",
            "GET": "get" if key else "list",
        }.get(self.command, self.command.lower())

    def _send(self, status, body=b"", headers=None, cut=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection |= cut

    def _reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        self.connection.close()

    def _handle(self):
        address, body = urlsplit(self.path), self._body()
        key, query = unquote(address.path)[1:].partition("/")[2], dict(parse_qsl(address.query, True))
        kind = self._kind(key, query)
        failure = self.server.failure_for(kind, key or query.get("prefix", ""))
        if failure in ERRORS:
            return self._send(*_error(*ERRORS[failure]))
        if failure == "reset":
            return self._reset()
        if failure == "ignored":
            return self._send(200, _xml("CompleteMultipartUploadResult", '<ETag>"0"</ETag>') * (kind == "complete"))
        with self.server.lock:
            answer = self.server.answer(kind, key, query, body, self.headers)
        return self._reset() if failure == "lost answer" else self._send(*answer, cut=failure == "short body")

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = _handle


def _xml(tag, content):
    return f'<?xml version="1.0" encoding="UTF-8"?><{tag}>{content}</{tag}>'.encode()


def _error(status, code):
    return status, _xml("Error", f"<Code>{code}</Code><Message>The test says so.</Message>")


def _etag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


class FaultyS3(ThreadingHTTPServer):
    """One bucket, of any name. `stored` lists every version that any object has had."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.times, self.uploads, self.stored, self.faults = {}, {}, {}, [], []
        self.lock = threading.Lock()

    def handle_error(self, *_):
        pass  # a client that hangs up

    def fail(self, *how, **more):
        self.faults.append(Fault(*how, **more))
        return self.faults[-1]

    def failure_for(self, kind, key):
        for fault in self.faults:
            if re.fullmatch(fault.request, kind) and re.search(fault.key, key) and fault.hits < fault.times:
                fault.skip -= 1
                if fault.skip < 0:
                    fault.hits += 1
                    time.sleep(fault.delay)
                    return fault.failure
        return None

    def store(self, key, content):
        self.objects[key], self.times[key] = content, time.time()
        self.stored.append((key, content))

    def answer(self, kind, key, query, body, headers):
        if kind == "put":
            self.store(key, body)
            return 200, b"", {"ETag": _etag(body)}
        if kind == "create":
            self.uploads[name := uuid.uuid4().hex] = {}
            return 200, _xml("InitiateMultipartUploadResult", f"<UploadId>{name}</UploadId>")
        if kind in ("part", "complete"):
            return self._multipart(kind, key, query, body)
        if kind == "list":
            return 200, self._listing(query.get("prefix", ""), query.get("delimiter"))
        if kind.startswith("delete"):
            for name in [key] if key else re.findall("<Key>(.*?)</Key>", body.decode()):
                self.objects.pop(unescape(name), None)
            return (204, b"") if key else (200, _xml("DeleteResult", ""))
        if key not in self.objects:
            return _error(404, "NoSuchKey") if key else (200, b"")
        content, described = self.objects[key], {"Last-Modified": formatdate(self.times[key], usegmt=True)}
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", headers.get("Range", "")):
            return 206, content[int(span[1]) : int(span[2]) + 1], described
        return 200, content, described

    def _multipart(self, kind, key, query, body):
        if (parts := self.uploads.get(query["uploadId"])) is None:
            return _error(404, "NoSuchUpload")
        if kind == "part":
            parts[int(query["partNumber"])] = body
            return 200, b"", {"ETag": _etag(body)}
        with suppress(KeyError):
            self.store(key, b"".join(parts[int(n)] for n in re.findall(r"<PartNumber>(\d+)<", body.decode())))
            del self.uploads[query["uploadId"]]
            return 200, _xml("CompleteMultipartUploadResult", '<ETag>"0"</ETag>')
        return _error(400, "InvalidPart")

    def _listing(self, prefix, delimiter):
        entries = {}
        for key in sorted(key for key in self.objects if key.startswith(prefix)):
            name, deeper, _ = key.removeprefix(prefix).partition(delimiter or "\0")
            if deeper:
                entries[name + "/"] = f"<CommonPrefixes><Prefix>{escape(prefix + name)}/</Prefix></CommonPrefixes>"
            else:
                when = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(self.times[key]))
                fields = f"<Key>{escape(key)}</Key><Size>{len(self.objects[key])}</Size>"
                entries[name] = f"<Contents>{fields}<LastModified>{when}</LastModified></Contents>"
        head = f"<KeyCount>{len(entries)}</KeyCount><IsTruncated>false</IsTruncated>"
        return _xml("ListBucketResult", head + "".join(entries.values()))
